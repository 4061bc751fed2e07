"""Takes the biases out of attention's keys and values, each of which costs TensorRT a kernel of its own.

A key's bias adds the same to all of a query's scores, which softmax ignores. A value's passes through the weighted
mean, and so can join the bias of the layer after it.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, Graph, Node, Value
from trtcore.passes.rewrite.masks import always_leaves_a_key
from trtcore.passes.rewrite.patterns import match
from trtcore.passes.simplify.dead_code import remove_dead_code

_HEADS_FIRST = ops.Transpose((0, 2, 1, 3))


def lighten_projections(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Attention) for node in graph.nodes):
        return graph
    graph = remove_dead_code(_Splitter(graph).run(graph))
    return remove_dead_code(_BiasMover(graph).run(graph))


class Readers(defaultdict[Value, list[Node | None]]):
    """The nodes that read each value. None stands for the graph's outputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(list, {each: [None] for each in graph.outputs})
        for node in graph.nodes:
            for value in node.reads():
                self[value].append(node)

    def are_one(self, value: Value) -> bool:
        return len(self[value]) == 1

    def projection(self, heads: Value) -> Node | None:
        """The linear layer of which the heads are a plain split that nothing else reads."""
        if heads.producer is None or heads.producer.op != _HEADS_FIRST or not self.are_one(heads):
            return None
        x = heads.producer.operands[0]
        while x.producer and isinstance(x.producer.op, ops.Reshape) and self.are_one(x):
            x = x.producer.operands[0]
        is_plain = self.are_one(x) and x.shape[-1:] == (heads.shape[1] * heads.shape[3],)
        return x.producer if is_plain and x.producer and isinstance(x.producer.op, ops.Linear) else None


class _Reading(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._readers = Readers(graph)


class _Splitter(_Reading):
    """A product whose result is only ever cut into queries, keys and values becomes one product for each."""

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        whole = node.operands[0] if isinstance(node.op, ops.Slice) and not node.op.is_symbolic else None
        if whole is None or not isinstance(node.op, ops.Slice) or (node.op.axis, node.op.step) != (whole.rank - 1, 1):
            return None
        rows = self._unreshaped(whole)
        if not all(reader and isinstance(reader.op, ops.Slice) for reader in self._readers[whole]):
            return None
        found = match(rows, ("add", ("matmul:layer", "x", "weight"), "bias"), ("linear:layer", "x", "weight", "bias"))
        if found is None or (layer := found["layer"].producer) is None or found["x"].dtype != rows.dtype:
            return None
        weight, bias = _weight_of(layer), ops.constant_of(found["bias"])
        is_private = found["layer"] is rows or self._readers.are_one(found["layer"])
        if weight is None or bias is None or bias.shape != weight.shape[:1] or not is_private:
            return None
        part = slice(node.op.start, node.op.start + node.op.length)
        with self.b.at(layer.location):
            result = self.b.linear(self._new[layer.operands[0]], weight[part], bias[part])
        return self.b.reshape(self.b.cast(result, rows.dtype), node.results[0].shape)

    def _unreshaped(self, x: Value) -> Value:
        source = x.producer.operands[0] if x.producer and isinstance(x.producer.op, ops.Reshape) else x
        return source if source.shape[-1:] == x.shape[-1:] and self._readers.are_one(source) else x


class _BiasMover(_Reading):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._unbiased: set[Node] = set()
        self._inherited: dict[Node, Array] = {}  # what each layer's input now lacks
        for node in (each for each in graph.nodes if isinstance(each.op, ops.Attention)):
            query, key, value = node.operands[:3]
            if keys := self._projection(key):
                self._unbiased.add(keys[0])
            values, after = self._projection(value), self._layer_after(node.results[0])
            if values and after and query.shape[1] == value.shape[1] and always_leaves_a_key(Builder(), node):
                self._unbiased.add(values[0])
                self._inherited[after] = values[1]

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node in self._unbiased:
            return self.b.emit(node.op, *operands[:2])
        if node not in self._inherited or (weight := _weight_of(node)) is None:
            return None
        shift = (weight.astype(np.float32, copy=False) @ self._inherited[node].astype(np.float32)).astype(weight.dtype)
        return self.b.add(self.b.linear(operands[0], weight, *operands[2:]), shift)

    def _projection(self, heads: Value) -> tuple[Node, Array] | None:
        """The layer that the heads come from, and its bias."""
        layer = self._readers.projection(heads)
        if layer is None or len(layer.operands) < 3 or layer in self._inherited:
            return None
        bias = ops.constant_of(layer.operands[2])
        return (layer, bias) if bias is not None and np.isfinite(bias).all() else None

    def _layer_after(self, heads: Value) -> Node | None:
        """The product with constant weights that alone reads the heads, once they are joined."""
        reader = self._readers[heads][0] if self._readers.are_one(heads) else None
        if reader is None or reader.op != _HEADS_FIRST:
            return None
        while reader is not None and self._readers.are_one(x := reader.results[0]):
            reader = self._readers[x][0]
            if reader is not None and not isinstance(reader.op, ops.Reshape):
                is_joined = reader.operands[0] is x and x.shape[-1] == heads.shape[1] * heads.shape[3]
                return reader if is_joined and _weight_of(reader) is not None else None
        return None


def _weight_of(node: Node) -> Array | None:
    """As [outputs, inputs], if the node is a product with a constant matrix."""
    is_product = isinstance(node.op, ops.Linear) or (isinstance(node.op, ops.MatMul) and not node.op.transpose_a)
    weight = ops.constant_of(node.operands[1]) if is_product and node.results[0].dtype.is_float else None
    if weight is None or weight.ndim != 2:
        return None
    return weight.T if node.op == ops.MatMul() else weight
