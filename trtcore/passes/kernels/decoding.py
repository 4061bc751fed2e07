"""The kernels of a model that generates: for layers whose weights are shared, and for its caches."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement
from trtcore.ir import Graph, Node, Value, product
from trtcore.kernels import cache_write, decode_attention, gemv
from trtcore.kernels.activations import IDENTITY
from trtcore.kernels.expressions import is_indexable
from trtcore.kernels.unpack import unpack
from trtcore.passes.kernels import idioms
from trtcore.passes.kernels.choosing import Chooser
from trtcore.passes.kernels.dense import DensePlacer
from trtcore.passes.kernels.idioms import Dense
from trtcore.passes.rewrite.masks import narrowest

_READS_ONCE = "its time is that of reading its weights"
_FOR_MANY_ROWS = "a matmul of many rows needs its weight in float16"
_IN_PLACE = "it changes only the new tokens"
_READS_THE_FILLED = "it reads only the keys that the mask shows"


class DecodePlacer(DensePlacer):
    """It adds nothing to a graph that has no shared weights."""

    def __init__(self, graph: Graph, chooser: Chooser) -> None:
        super().__init__(graph, chooser)
        self.decodes = any(ops.is_shared(node.results[0]) for node in graph.nodes) and chooser.allows_decoding()
        self.overlaps = any(each.is_gemv for each in self.layers.values())
        self._attending = {node for node in graph.nodes if self.decodes and decode_attention.is_supported(node)}
        self._writes = set(filter(cache_write.is_supported, self._updates_in_place(graph))) if self.decodes else set()
        # Keys and values are written by one kernel, just before the attention that first reads them.
        self._writing_first = {node for node in graph.nodes if self._is_first_to_read_writes(node)}
        self._writes -= {x.producer for node in self._writing_first for x in node.operands[1:3]}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if self.decodes and _moves_nothing(node):
            return self.b.reshape(operands[0], node.results[0].shape)
        if node in self._writes:
            return cache_write.cache_write(self.b, [cache_write.Write(*operands)], [], _IN_PLACE)
        if node in self._attending and isinstance(node.op, ops.Attention):
            return self._attention_of_one_query(node.op, *self.after_writes(node, operands))
        if node in self._writing_first:
            return self.copy(node, self.after_writes(node, operands))
        if isinstance(node.op, ops.Linear) and node not in self.layers and self.decodes:
            return self.copy(node, [operands[0], self.matrix(operands[1], operands[0]), *operands[2:]])
        return super().replace(node, operands)

    def matrix(self, weight: Value, x: Value) -> Value:
        op = weight.producer and weight.producer.op
        return unpack(self.b, op, x, _FOR_MANY_ROWS) if isinstance(op, ops.PackedWeight) else weight

    def _matmul(self, layers: list[Dense]) -> None:
        first = layers[0]
        if not first.is_gemv:
            super()._matmul(layers)
            return
        x = self.b.reshape(self._input(first), first.x.shape)
        activation, result = idioms.activation_after(idioms.after_reshapes(first.result, self.uses), self.uses)
        results = [result] if len(layers) == 1 else [each.result for each in layers]
        # A later layer's weight may have no new value yet.
        weights = (each.node.operands[1].producer for each in layers)
        parts = [
            (self.b.emit(x.op), np.asarray(each.bias)) for x, each in zip(filter(None, weights), layers, strict=True)
        ]
        made = gemv.gemv(self.b, x, parts, activation if len(layers) == 1 else IDENTITY, _READS_ONCE)
        self.made |= zip(results, made, strict=True)

    def _updates_in_place(self, graph: Graph) -> Iterator[Node]:
        """The nodes that make the new contents of an input which nothing else reads."""
        for index, new in zip(graph.signature.updates, graph.outputs[len(graph.signature.result_ports) :], strict=True):
            is_private = self.uses.is_sole(graph.inputs[index]) and graph.outputs.count(new) == 1
            if is_private and new.producer is not None and new.producer.operands[:1] == (graph.inputs[index],):
                yield new.producer

    def _is_first_to_read_writes(self, node: Node) -> bool:
        caches = {*node.operands[1:3]} if isinstance(node.op, ops.Attention) else set()
        return len(caches) == 2 and all(x.producer in self._writes and self.uses.readers(x)[0] is node for x in caches)

    def after_writes(self, attention: Node, operands: list[Value]) -> list[Value]:
        """Its operands, once the kernel that writes its caches has been made."""
        if attention not in self._writing_first:
            return operands
        query, caches = operands[0], attention.operands[1:3]
        writes = [cache_write.Write(*map(self._new.__getitem__, x.producer.operands)) for x in caches if x.producer]
        key, value, *made = cache_write.cache_write(self.b, writes, [query] * is_indexable(query), _IN_PLACE)
        self._new |= zip(caches, (key, value), strict=True)
        return [*(made or [query]), key, value, *operands[3:]]

    def _attention_of_one_query(
        self, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        if mask is not None:
            mask = self.b.with_rank(narrowest(self.b, mask), 4)
            mask = self.b.broadcast_to(mask, (*mask.shape[:3], key.shape[2]))
        return decode_attention.decode_attention(self.b, op, query, key, value, mask, _READS_THE_FILLED)


def _moves_nothing(node: Node) -> bool:
    """With one token, many a layer is a reshape, which needs no engine."""
    if isinstance(node.op, ops.Transpose):
        moved = [axis for axis in node.op.permutation if node.operands[0].shape[axis] != 1]
        return moved == sorted(moved)
    return isinstance(node.op, ops.Gather) and node.operands[0].shape[node.op.axis] == 1 == product(
        node.operands[1].shape
    )
