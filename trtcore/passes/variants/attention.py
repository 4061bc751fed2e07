"""Short attention as half-precision matmuls, which TensorRT fuses with fewer copies than its own attention layer."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Value
from trtcore.passes.legalise.attention import has_fused_kernel
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.masks import always_leaves_a_key, known_visibility, narrowest
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.variants import profit


def spell_out_attention(graph: Graph, policy: Policy | None = None) -> Graph:
    has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
    return apply_rules(graph, [decomposed_attention], policy=policy, topic="attention") if has_attention else graph


def _is_fused_again(match: Match) -> bool:
    """Only a fused kernel keeps the scores from overflowing."""
    query, key, value = match.node.operands[:3]
    return has_fused_kernel(query, key, value) and key.shape[1] == query.shape[1]


@rule(P(ops.Attention, "query", "key", ..., causal=False), check=_is_fused_again, pays=profit.decomposed_attention)
def decomposed_attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None, *, match: Match
) -> Value | None:
    mask = mask and b.with_rank(narrowest(b, mask), 4)
    if mask is not None and mask.dtype is not DType.BOOL:
        return None
    if mask is not None and not always_leaves_a_key(b, match.node):
        if mask.shape[2] != 1:
            return None
        # With no key to see, a query must give zeros: it sees them all, and their values are zeros.
        sees_any = b.reduce("any", mask, -1, keepdim=True)
        mask, value = b.logical_or(mask, b.logical_not(sees_any)), b.where(sees_any, value, 0)
    scores = b.matmul(query if op.scale == 1 else b.multiply(query, op.scale), key, transpose_b=True)
    if mask is not None and ((visible := known_visibility(b, mask)) is None or not visible.all()):
        scores = b.add(scores, b.where(mask, b.constant(0, query.dtype), -math.inf))
    return b.matmul(b.softmax(scores), value)
