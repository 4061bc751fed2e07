"""Attention: as TensorRT's fused layer where that has a kernel, else as matmuls."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.builder.value_ranges import value_range
from trtcore.ir import DType, Value, bounds
from trtcore.passes.rewrite.masks import is_causal, known_visibility
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS

rules = Rules()


@rules.on(P(ops.Attention, "query", "key", "value", "mask"))
def needless_mask(b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value) -> Replacement:
    """A mask that hides nothing, or is the causal one."""
    visible = known_visibility(b, mask)
    if visible is None:
        return None
    if visible.all():
        return b.emit(op, query, key, value)
    if has_fused_kernel(query, key, value) and is_causal(visible, query, key):
        return b.emit(ops.Attention(op.scale, True), query, key, value)
    return None


@rules.on(P(ops.Attention, causal=False))
def grouped_heads_as_queries(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Replacement:
    """A decoding step's one query has no fused kernel, but the heads that share a key head can be its queries."""
    batch, heads, length, size = query.shape
    if length != 1 or not query.dtype.is_half or heads == key.shape[1]:
        return None
    rows = b.reshape(query, (batch, key.shape[1], heads // key.shape[1], size))
    if not has_fused_kernel(rows, key, value):
        return None
    if mask is not None and mask.shape[1] != 1:
        mask = b.reshape(mask, (mask.shape[0], *rows.shape[1:3], mask.shape[3]))
    return b.reshape(b.attention(rows, key, value, mask, scale=op.scale), query.shape)


@rules.on(ops.Attention)
def attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Replacement:
    if not has_fused_kernel(query, key, value):
        return _as_matmuls(b, op, query, key, value, mask)
    if op.causal and mask is not None:
        return b.attention(query, key, value, _causal_mask(b, query, key, mask), scale=op.scale)
    if op.scale != 1:
        return b.attention(b.multiply(query, op.scale), key, value, mask, scale=1, causal=op.causal)
    if mask is not None and mask.dtype is DType.BOOL:
        # TensorRT would convert a bool mask again in every layer.
        return b.emit(op, query, key, value, _additive(b, mask, query.dtype))
    return None


def _as_matmuls(b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None) -> Value:
    """Scores are float32, since no fused kernel keeps them from overflowing."""
    mask = _causal_mask(b, query, key, mask) if op.causal else mask
    batch, heads, length, size = query.shape
    # The query heads that share a key head are rows of one matmul, so that keys and values are read once.
    rows = (batch, key.shape[1], heads // key.shape[1] * length)
    query = b.reshape(b.cast(query, DType.FLOAT32), (*rows, size))
    scores = b.matmul(
        query if op.scale == 1 else b.multiply(query, op.scale), b.cast(key, DType.FLOAT32), transpose_b=True
    )
    scores = b.reshape(scores, (batch, heads, length, key.shape[2]))
    if mask is not None:
        scores = b.where(mask, scores, -math.inf) if mask.dtype is DType.BOOL else b.add(scores, mask)
    weights = b.reshape(b.cast(b.softmax(scores), value.dtype), (*rows, key.shape[2]))
    result = b.reshape(b.matmul(weights, value), (batch, heads, length, value.shape[3]))
    if mask is None or _hides_no_key(mask, key):
        return result
    sees_any = b.reduce("any", mask if mask.dtype is DType.BOOL else b.not_equal(mask, -math.inf), -1, keepdim=True)
    return b.where(sees_any, result, 0)


def _hides_no_key(mask: Value, key: Value) -> bool:
    """Finite penalties leave each query all of its keys."""
    return mask.dtype is DType.FLOAT32 and bounds(key.shape[2])[0] > 0 and value_range(mask)[0] >= mask.dtype.limits[0]


def has_fused_kernel(query: Value, key: Value, value: Value) -> bool:
    fixed_heads = isinstance(query.shape[1], int) and isinstance(key.shape[1], int)
    size = query.shape[3]
    fitting_size = isinstance(size, int) and size in LIMITS.attention_head_sizes and value.shape[3] == size
    # There is no kernel for a single head, or for a single query as in a decoding step.
    return query.dtype.is_half and fixed_heads and fitting_size and 1 not in query.shape[1:3]


def _causal_mask(b: Builder, query: Value, key: Value, mask: Value | None) -> Value:
    visible = b.less_equal(b.iota(key.shape[2], DType.INT32), b.unsqueeze(b.iota(query.shape[2], DType.INT32), 1))
    if mask is None:
        return visible
    return b.logical_and(visible, mask) if mask.dtype is DType.BOOL else b.where(visible, mask, -math.inf)


def _additive(b: Builder, mask: Value, dtype: DType) -> Value:
    return b.where(mask, b.constant(0, dtype), -math.inf)
