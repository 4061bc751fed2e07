"""Tells TensorRT which of an engine's inputs and outputs are channels last. It copies them if it sees a transpose."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Graph, Value
from trtcore.passes.rewrite.transposes import TransposeMerger
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.simplify.dead_code import remove_dead_code

_TO_LAST, _FROM_LAST = ops.Transpose((0, 2, 3, 1)), ops.Transpose((0, 3, 1, 2))
_VECTOR = 8  # TensorRT's format pads the channels to a multiple of this


def with_images_in_place(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph with channels as the second axis of those ports, whose bytes stay as they were; and their names."""
    uses, copier = Uses(graph), Rewriter(TransposeMerger())
    taken = [_fits(x) and any(each and each.op == _FROM_LAST for each in uses.readers(x)) for x in graph.inputs]
    given = [_fits(y) and y.producer is not None and y.producer.op == _TO_LAST for y in graph.outputs]
    if not any(taken + given):
        return graph, ()
    b, inputs = copier.b, []
    for port, x, is_image in zip(graph.signature.inputs, graph.inputs, taken, strict=True):
        new = b.input(port.name, [x.shape[axis] for axis in _FROM_LAST.permutation] if is_image else x.shape, x.dtype)
        inputs.append(b.emit(_TO_LAST, new) if is_image else new)
    outputs = zip(copier.inline(graph.body, *inputs), given, strict=True)
    moved = b.finish([b.emit(_FROM_LAST, y) if is_image else y for y, is_image in outputs], graph.signature)
    ports = zip((*graph.signature.inputs, *graph.signature.outputs), taken + given, strict=True)
    return remove_dead_code(moved), tuple(port.name for port, is_image in ports if is_image)


def _fits(x: Value) -> bool:
    return x.rank == 4 and x.dtype.is_half and isinstance(x.shape[3], int) and x.shape[3] % _VECTOR == 0
