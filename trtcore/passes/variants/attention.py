"""Short attention as half-precision products, which TensorRT fuses with fewer copies than its own attention layer."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value, resolve
from trtcore.passes.legalise.attention import has_fused_kernel
from trtcore.passes.rewrite.masks import always_leaves_a_key, known_visibility, narrowest

# Beyond this, the layer gains more by skipping what a mask hides.
_MOST_KEYS = 256


def spell_out_attention(graph: Graph) -> Graph:
    return _Speller().run(graph) if any(isinstance(node.op, ops.Attention) for node in graph.nodes) else graph


class _Speller(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Attention) or node.op.causal or not all(x.type.is_static for x in operands):
            return None
        b, (query, key, value, *masks) = self.b, operands
        if not has_fused_kernel(query, key, value) or key.shape[1] != query.shape[1]:
            return None
        mask = b.with_rank(narrowest(b, masks[0]), 4) if masks else None
        if resolve(key.shape[2], {}) > _MOST_KEYS or (mask is not None and mask.dtype is not DType.BOOL):
            return None
        if mask is not None and not always_leaves_a_key(b, node):
            if mask.shape[2] != 1:
                return None
            # With no key to see, a query must give zeros: it sees them all, and their values are zeros.
            sees_any = b.reduce("any", mask, -1, keepdim=True)
            mask, value = b.logical_or(mask, b.logical_not(sees_any)), b.where(sees_any, value, 0)
        scores = b.matmul(query if node.op.scale == 1 else b.multiply(query, node.op.scale), key, transpose_b=True)
        if mask is not None and ((visible := known_visibility(b, mask)) is None or not visible.all()):
            scores = b.add(scores, b.where(mask, b.constant(0, query.dtype), -math.inf))
        return b.matmul(b.softmax(scores), value)
