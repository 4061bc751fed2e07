"""Matmuls and linear layers."""

from __future__ import annotations

import functools

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Value, bounds
from trtcore.ops.quantisation import LEVELS, Int8MatMul
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.passes.precision.resolution import MOST_COORDINATES
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS

rules = Rules()
_FEWEST_INT8_TERMS = 16
_EXACT_TERMS = 1024  # so many products of int8 sum to at most 2**24, up to which float32 holds every integer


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


@rules.on(Int8MatMul)
def int8_matmul(b: Builder, op: Int8MatMul, x: Value, y: Value) -> Value:
    """With a weight, Q/DQ layers of step 1 select TensorRT's int8 kernel. Levels are exact in TF32 too."""
    weight, longest = ops.constant_of(y) if y.rank == 2 else None, int(bounds(x.shape[-1])[1])
    is_exact = weight is not None and np.abs(weight, dtype=np.int64).sum(0).max(initial=0) <= 128 * _EXACT_TERMS

    def product(*operands: Value) -> Value:
        floats = [b.cast(each, DType.FLOAT32) for each in operands]
        if weight is None or longest < _FEWEST_INT8_TERMS:
            levels = [b.activation("clip", each, alpha=LEVELS["int8"][0], beta=LEVELS["int8"][1]) for each in floats]
        else:
            levels = [b.emit(ops.QuantizeDequantize("int8", np.ones((), np.float32)), each) for each in floats]
        return b.cast(b.matmul(levels[0], levels[1]), DType.INT32)

    if is_exact or longest <= _EXACT_TERMS:
        return product(x, y)
    x, y = b.pad(x, [(0, longest - x.shape[-1])]), b.pad(y, [(0, longest - y.shape[-2]), (0, 0)])
    parts = ((start, start + _EXACT_TERMS) for start in range(0, longest, _EXACT_TERMS))
    return functools.reduce(b.add, (product(b.slice(x, -1, *part), b.slice(y, -2, *part)) for part in parts))
