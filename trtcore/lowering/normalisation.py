"""Group and instance norm."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Value
from trtcore.lowering.network import Network, Tensor, lowers


@lowers(ops.GroupNorm)
def group_norm(net: Network, op: ops.GroupNorm, x: Value, *parameters: Value) -> Tensor:
    scale, bias = (net.reshape(net[each], (1, x.shape[1]) + (1,) * (x.rank - 2)) for each in parameters)
    pixels = (1 << x.rank) - 4
    layer = net.add("normalization_v2", net[x], scale, bias, pixels, epsilon=op.epsilon, num_groups=op.groups)
    return layer.get_output(0)
