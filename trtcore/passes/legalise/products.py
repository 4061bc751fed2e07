"""Matmuls and linear layers."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Value, bounds
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.passes.precision.resolution import MOST_COORDINATES
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS

rules = Rules()


@rules.on(ops.Linear)
def linear(b: Builder, op: ops.Linear, x: Value, weight: Value, bias: Value | None = None) -> Value:
    result = b.matmul(x, weight, transpose_b=True)
    return result if bias is None else b.add(result, bias)


@rules.on(ops.MatMul)
def matmul_by_summing(b: Builder, op: ops.MatMul, x: Value, y: Value) -> Replacement:
    """TensorRT has no integer matmul. An outer product, or a transform of points, is so kept from TF32's rounding."""
    is_exact = x.dtype is DType.FLOAT32 and x.rank < LIMITS.rank and not rounding_of(y)
    if x.dtype.is_float and bounds(x.shape[-2 if op.transpose_a else -1])[1] > (MOST_COORDINATES if is_exact else 1):
        return None
    left = b.move_axis(x, -1, -2) if op.transpose_a else x
    right = b.move_axis(y, -1, -2) if op.transpose_b else y
    if left.shape[-1] == 1:
        return b.multiply(left, right)
    return b.reduce("sum", b.multiply(b.unsqueeze(left, -1), b.unsqueeze(right, -3)), -2)
