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
    if not any(isinstance(node.op, ops.Softmax | ops.Attention) for node in nodes):
        return graph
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
    """The product's result, if the node is a slice that takes scattered columns of it.

    TensorRT splits such a product into three by its weights, and takes each part for a run of columns.
    """
    if not isinstance(node.op, ops.Slice) or not node.results[0].dtype.is_float:
        return None
    x, axis = node.operands[0], node.op.axis
    while (move := x.producer) is not None and isinstance(move.op, ops.Transpose):
        x, axis = move.operands[0], move.op.permutation[axis]
    before, is_plain = product(x.shape[:axis]), node.op.step == 1
    while x.producer is not None and isinstance(x.producer.op, ops.Reshape | ops.Transpose):
        is_plain = is_plain and isinstance(x.producer.op, ops.Reshape)
        x = x.producer.operands[0]
    if not _is_projected(x):
        return None
    return None if is_plain and any(before == product(x.shape[:each]) for each in range(x.rank)) else x


def _is_projected(x: Value) -> bool:
    while (node := x.producer) is not None and isinstance(node.op, ops.Binary | ops.Cast | ops.Reshape):
        if len(varying := [each for each in node.operands if ops.constant_of(each) is None]) != 1:
            return False
        (x,) = varying
    return node is not None and isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose)


def _shared_heads(node: Node) -> Iterator[Value]:
    for x in node.operands if isinstance(node.op, ops.MatMul) else ():
        while x.producer and isinstance(x.producer.op, ops.Reshape | ops.Transpose | ops.Cast):
            x = x.producer.operands[0]
        if x.producer is not None and isinstance(x.producer.op, ops.Broadcast) and x.dtype.is_float:
            yield x
