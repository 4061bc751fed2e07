"""Matrix products and attention."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Value
from trtcore.passes.legalise.rules import Rules
from trtcore.target import LIMITS

rules = Rules()


@rules.on(ops.Linear)
def linear(b: Builder, op: ops.Linear, x: Value, weight: Value, bias: Value | None = None) -> Value:
    result = b.matmul(x, weight, transpose_b=True)
    return result if bias is None else b.add(result, bias)


@rules.on(ops.MatMul)
def matmul_by_summing(b: Builder, op: ops.MatMul, x: Value, y: Value) -> Replacement:
    """TensorRT has no integer product. An outer product as a multiply is also safe from TF32's rounding."""
    if x.dtype.is_float and x.shape[-2 if op.transpose_a else -1] not in (0, 1):
        return None
    left = b.move_axis(x, -1, -2) if op.transpose_a else x
    right = b.move_axis(y, -1, -2) if op.transpose_b else y
    if left.shape[-1] == 1:
        return b.multiply(left, right)
    return b.reduce("sum", b.multiply(b.unsqueeze(left, -1), b.unsqueeze(right, -3)), -2)


@rules.on(ops.Attention)
def attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Replacement:
    is_fused = _has_fused_kernel(query, key, value)
    if op.causal and (mask is not None or not is_fused):
        visible = b.less_equal(b.iota(key.shape[2], DType.INT32), b.unsqueeze(b.iota(query.shape[2], DType.INT32), 1))
        if mask is not None:
            visible = b.logical_and(visible, mask) if mask.dtype is DType.BOOL else b.where(visible, mask, -math.inf)
        return b.attention(query, key, value, visible, scale=op.scale)
    if op.scale != 1:
        return b.attention(b.multiply(query, op.scale), key, value, mask, scale=1, causal=op.causal)
    if not is_fused:
        return _unfused_attention(b, query, key, value, mask)
    if mask is not None and mask.dtype is DType.BOOL:
        # TensorRT would convert a bool mask again in every layer.
        return b.emit(op, query, key, value, b.where(mask, b.constant(0, query.dtype), -math.inf))
    return None


def _has_fused_kernel(query: Value, key: Value, value: Value) -> bool:
    fixed_heads = isinstance(query.shape[1], int) and isinstance(key.shape[1], int)
    size = query.shape[3]
    fitting_size = isinstance(size, int) and size in LIMITS.attention_head_sizes and value.shape[3] == size
    # There is no kernel for a single head, or for a single query as in a decoding step.
    return query.dtype.is_half and fixed_heads and fitting_size and 1 not in query.shape[1:3]


def _unfused_attention(b: Builder, query: Value, key: Value, value: Value, mask: Value | None) -> Value:
    key, value = (b.repeat(each, query.shape[1] // key.shape[1], 1) for each in (key, value))
    scores = b.matmul(b.cast(query, DType.FLOAT32), b.cast(key, DType.FLOAT32), transpose_b=True)
    if mask is None:
        return b.matmul(b.cast(b.softmax(scores), value.dtype), value)
    is_bool = mask.dtype is DType.BOOL
    sees_any = b.reduce("any", mask if is_bool else b.not_equal(mask, -math.inf), -1, keepdim=True)
    scores = b.where(mask, scores, -math.inf) if is_bool else b.add(scores, mask)
    return b.where(sees_any, b.matmul(b.cast(b.softmax(scores), value.dtype), value), 0)
