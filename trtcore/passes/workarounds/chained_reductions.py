"""A reduction that follows another one reduces a single axis.

TensorRT-RTX fuses the two into one kernel, and on small tensors `(x - x.sum(1, keepdim=True)).sum()` comes out wrong.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Node, Value, product

_REDUCING = ops.Reduce | ops.Softmax | ops.LayerNorm
_KERNELS_OF_THEIR_OWN = ops.Conv | ops.ConvTranspose | ops.MatMul | ops.Attention


class ReductionMerger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._after_reduction: set[Value] = set()

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        follows = not self._after_reduction.isdisjoint(node.operands)
        if isinstance(node.op, _REDUCING) or (follows and not isinstance(node.op, _KERNELS_OF_THEIR_OWN)):
            self._after_reduction.update(node.results)
        if not follows or not isinstance(node.op, ops.Reduce) or len(node.op.axes) == 1:
            return None
        b, (x,), axes = self.b, operands, node.op.axes
        kept = [axis for axis in range(x.rank) if axis not in axes]
        sizes = (product(x.shape[axis] for axis in group) for group in (kept, axes))
        rows = b.reshape(b.transpose(x, [*kept, *axes]), sizes)
        return b.reshape(b.reduce(node.op.kind, rows, 1, keepdim=True), node.results[0].shape)
