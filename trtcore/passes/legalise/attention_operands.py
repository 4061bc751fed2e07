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
    x, axis, is_run, is_subdivided = node.operands[0], node.op.axis, node.op.step == 1, False
    while (move := x.producer) is not None and isinstance(move.op, ops.Reshape | ops.Transpose):
        (source,) = move.operands
        if isinstance(move.op, ops.Transpose):
            axis = move.op.permutation[axis]
        else:
            starts = [each for each in range(source.rank) if product(source.shape[:each]) == product(x.shape[:axis])]
            is_run = is_run and bool(starts)
            is_subdivided = is_subdivided or not starts or source.shape[starts[-1]] != x.shape[axis]
            axis = starts[-1] if starts else 0
        if not source.rank:
            return None
        x = source
    if (layer := _projection_of(x)) is None:
        return None
    columns = x.rank - 1 if isinstance(layer.op, ops.MatMul) else 1
    return None if is_run and (axis == columns or not is_subdivided) else x


def _projection_of(x: Value) -> Node | None:
    while (node := x.producer) is not None and isinstance(node.op, ops.Binary | ops.Cast | ops.Reshape):
        if len(varying := [each for each in node.operands if ops.constant_of(each) is None]) != 1:
            return None
        (x,) = varying
    return node if node is not None and isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose) else None


def _shared_heads(node: Node) -> Iterator[Value]:
    for x in node.operands if isinstance(node.op, ops.MatMul) else ():
        while x.producer and isinstance(x.producer.op, ops.Reshape | ops.Transpose | ops.Cast):
            x = x.producer.operands[0]
        if x.producer is not None and isinstance(x.producer.op, ops.Broadcast) and x.dtype.is_float:
            yield x
