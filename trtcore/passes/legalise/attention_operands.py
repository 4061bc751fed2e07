"""Hides from TensorRT the ways of making queries, keys and values that it rewrites wrongly.

It finds attention in products around a softmax too, so this runs on the graph in which all of it is written out.
"""

from __future__ import annotations

from collections.abc import Iterator

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, product
from trtcore.passes.legalise.fences import fenced
from trtcore.target import Workaround


def fence_attention_operands(graph: Graph) -> Graph:
    nodes = list(graph.body.walk())
    hidden: set[Value] = set()
    if Workaround.INTERLEAVED_PROJECTIONS.is_needed:
        hidden.update(filter(None, map(_interleaved_projection, nodes)))
    if Workaround.SHARED_HEADS.is_needed:
        hidden.update(x for node in nodes for x in _shared_heads(node))
    return _Fencer(hidden).run(graph) if hidden else graph


class _Fencer(Rewriter):
    def __init__(self, hidden: set[Value]) -> None:
        super().__init__()
        self._hidden = hidden

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return fenced(self.b, *self.copy(node, operands)) if node.results[0] in self._hidden else None


def _interleaved_projection(node: Node) -> Value | None:
    """A product's result, if the node slices a third out of it that is not its first, middle or last columns.

    TensorRT takes any product that triples its width for attention's, and splits its weights into those three parts.
    """
    if (
        not isinstance(node.op, ops.Slice)
        or 3 * node.results[0].type.element_count != node.operands[0].type.element_count
    ):
        return None
    x, axis = node.operands[0], node.op.axis
    is_plain = node.op.step == 1 and node.op.start in (0, node.op.length, 2 * node.op.length)
    while (move := x.producer) is not None and isinstance(move.op, ops.Reshape | ops.Transpose):
        (source,) = move.operands
        if isinstance(move.op, ops.Transpose):
            axis = move.op.permutation[axis]
        else:
            starts = [each for each in range(source.rank) if product(source.shape[:each]) == product(x.shape[:axis])]
            axis, is_plain = max(starts, default=0), is_plain and bool(starts)
        x = source
    return x if _triples_its_width(x) and not (is_plain and axis == x.rank - 1) else None


def _triples_its_width(x: Value) -> bool:
    while (node := x.producer) is not None and isinstance(node.op, ops.Binary | ops.Cast | ops.Reshape):
        if len(varying := [each for each in node.operands if ops.constant_of(each) is None]) != 1:
            return False
        (x,) = varying
    if node is None or not isinstance(node.op, ops.MatMul) or not x.dtype.is_float:
        return False
    return x.shape[-1] == 3 * node.operands[0].shape[-2 if node.op.transpose_a else -1]


def _shared_heads(node: Node) -> Iterator[Value]:
    for x in node.operands if isinstance(node.op, ops.MatMul) else ():
        while x.producer and isinstance(x.producer.op, ops.Reshape | ops.Transpose | ops.Cast):
            x = x.producer.operands[0]
        if x.producer is not None and isinstance(x.producer.op, ops.Broadcast) and x.dtype.is_float:
            yield x
