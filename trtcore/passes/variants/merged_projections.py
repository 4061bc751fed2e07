"""Self-attention's three projections as one, whose heads one kernel moves into place where there were three."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, resolve
from trtcore.passes.fuse.projections import Readers
from trtcore.passes.legalise.attention import has_fused_kernel
from trtcore.passes.simplify.dead_code import remove_dead_code

_MOST_TOKENS = 1024  # with more, the three kernels overlap, and are the faster


def merge_projections(graph: Graph) -> Graph:
    has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
    return remove_dead_code(_Merger(graph).run(graph)) if has_attention else graph


class _Merger(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._readers = Readers(graph)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Attention):
            return None
        b, query = self.b, operands[0]
        layers = [layer for each in node.operands[:3] if (layer := self._readers.projection(each))]
        if len(layers) < 3 or not (query.type.is_static and query.dtype.is_half):
            return None
        if any(each.shape != query.shape for each in operands[1:3]) or not has_fused_kernel(*operands[:3]):
            return None
        batch, heads, length, size = query.shape
        arrays = [[each for each in map(ops.constant_of, layer.operands[1:]) if each is not None] for layer in layers]
        is_constant = all(len(found) == len(layer.operands) - 1 for found, layer in zip(arrays, layers, strict=True))
        if resolve(batch * length, {}) > _MOST_TOKENS or not is_constant:
            return None
        # With no bias, TensorRT merges them itself, and moves nothing.
        if len({layer.operands[0] for layer in layers}) > 1 or all(len(each) == 1 for each in arrays):
            return None
        zeros = np.zeros(resolve(heads * size, {}), query.dtype.numpy)
        weight, bias = (np.concatenate([(*each, zeros)[index] for each in arrays]) for index in (0, 1))
        with b.at(layers[0].location):
            merged = b.linear(self._new[layers[0].operands[0]], weight, bias)
        all_heads = b.transpose(b.reshape(merged, (batch, length, 3 * heads, size)), (0, 2, 1, 3))
        return b.emit(node.op, *b.split(all_heads, [heads] * 3, 1), *operands[3:])
