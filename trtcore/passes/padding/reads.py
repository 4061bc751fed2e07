"""Which sizes from data are read on the host between two engines, in place of being padded."""

from __future__ import annotations

from collections.abc import Collection

from trtcore import ops
from trtcore.cost import DEVICES
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Dim, Graph, Node, Region, dims_in, product, resolve
from trtcore.passes.padding.forms import own_sizes
from trtcore.passes.padding.limits import Limits, finders_in, found_dims
from trtcore.passes.padding.padder import exact_sizes

# A read stalls the GPU, and the engine after it compiles kernels for each new size. An assumed bound is far above
# the usual size, so nearly all the padded work is wasted.
_MOST_SECONDS, _MOST_SECONDS_IF_ASSUMED = 1e-2, 2e-4
_MOST_ELEMENTS = 1 << 28
_DEVICE = DEVICES["H100"]


def dims_to_read(graph: Graph, outside: Collection[Node] = ()) -> set[Dim]:
    """Those that an op needs exactly, and those whose padding costs too much. Nodes `outside` TensorRT need none."""
    outer, finders = set(graph.nodes), finders_in(graph)
    candidates = [dim for dim, node in finders.items() if node in outer and node not in outside]
    if not candidates:
        return set()
    nodes = list(Region(nodes=[x for x in graph.nodes if x not in outside]).walk())
    exact = {dim for node in Region(nodes=list(outside)).walk() for dim in found_dims(node)}
    read = set(dims_in(*(size for node in nodes for size in exact_sizes(node)))).intersection(candidates)
    users = [(node, dims_in(*own_sizes(node))) for node in nodes]
    assumed: set[Dim] = set()
    for dim in candidates:
        limits, op = Limits(graph, read | exact), finders[dim].op
        if dim in read:
            continue
        if (isinstance(op, ops.CountUp) and op.basis == "assumed") or assumed.intersection(dims_in(limits.most[dim])):
            assumed.add(dim)
        most = _MOST_SECONDS_IF_ASSUMED if dim in assumed else _MOST_SECONDS
        if sum(_seconds(node, limits) for node, dims in users if dim in dims and node is not finders[dim]) > most:
            read.add(dim)
            assumed.discard(dim)
    return read


def _seconds(node: Node, limits: Limits) -> float:
    """Of the padded node on a large GPU, at the optimum sizes. It is infinite if a result is too large."""
    try:
        types = [[x.type.with_shape(limits.shape(x.shape)) for x in side] for side in (node.operands, node.results)]
        flops = node.op.cost(*types).flops
    except UnsupportedFormError:
        return float("inf")
    counts = [product(each.shape) for each in types[1]]
    dims = dims_in(flops, *counts)
    optimum = {dim.name: dim.optimum for dim in dims}
    largest = {dim.name: dim.optimum if dim.max is None else int(dim.highest) for dim in dims}
    if any(resolve(each, largest) > _MOST_ELEMENTS for each in counts):
        return float("inf")
    is_fused = isinstance(node.op, ops.Elementwise | ops.Cast | ops.Reshape | ops.Broadcast | ops.Transpose | ops.Slice)
    moved = (
        0
        if is_fused
        else 2 * sum(resolve(n, optimum) * x.dtype.itemsize for n, x in zip(counts, types[1], strict=True))
    )
    return (moved + resolve(flops, optimum) / _DEVICE.flops_per_byte) / (_DEVICE.terabytes_per_second * 1e12)
