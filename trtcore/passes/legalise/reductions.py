"""Reductions, orderings and normalisations."""

from __future__ import annotations

import dataclasses
import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Op, Value, product
from trtcore.passes.rewrite.idioms import along, in_float32, per_channel
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import Workaround

rules = Rules()


@rules.on(ops.Reduce)
def reduce_nothing(b: Builder, op: ops.Reduce, x: Value) -> Replacement:
    if 0 not in x.shape:
        return None
    return b.full(op.infer(b.guards, x.type).shape, {"sum": 0, "prod": 1, "mean": math.nan}[op.kind], x.dtype)


@rules.on(ops.Reduce, ops.CumulativeSum, ops.Normalisation)
def accumulate_in_float32(b: Builder, op: Op, x: Value, *parameters: Value) -> Replacement:
    """TensorRT's group norm does so by itself, and between casts it is not fused with its activation."""
    return (
        in_float32(b, op, x, *parameters) if x.dtype.is_half and op.label not in ("min", "max", "group_norm") else None
    )


@rules.on(ops.Softmax)
def softmax_of_one(b: Builder, op: ops.Softmax, x: Value) -> Replacement:
    """TensorRT's own can give NaN for a finite number, when it is fused."""
    if x.shape[op.axis] != 1 or not Workaround.SOFTMAX_OF_ONE.is_needed:
        return None
    return b.where(b.less(b.unary("abs", x), math.inf), b.constant(1, x.dtype), math.nan)


@rules.on(ops.Softmax, ops.TopK)
def vector_as_matrix(b: Builder, op: ops.Softmax | ops.TopK, x: Value) -> Replacement:
    if x.rank > 1:
        return None
    return [b.squeeze(result, 0) for result in b.emit_all(dataclasses.replace(op, axis=1), [b.unsqueeze(x, 0)])]


@rules.on(ops.ArgExtreme)
def first_extreme_position(b: Builder, op: ops.ArgExtreme, x: Value) -> Value:
    """TensorRT's top-k may give any of several equal elements."""
    length = x.shape[op.axis]
    positions = along(b, b.iota(length, DType.INT32), op.axis, x.rank)

    def first(hits: Value) -> Value:
        return b.reduce("min", b.where(hits, positions, length), op.axis, keepdim=True)

    found = first(b.equal(x, b.reduce(op.kind.removeprefix("arg"), x, op.axis, keepdim=True)))
    if x.dtype.is_float:
        first_nan = first(b.unary("isnan", x))
        found = b.where(b.less(first_nan, length), first_nan, found)
    return b.cast(found, DType.INT64)


@rules.on(ops.BatchNorm)
def batch_norm(
    b: Builder, op: ops.BatchNorm, x: Value, mean: Value, variance: Value, scale: Value, bias: Value
) -> Value:
    factor = b.multiply(scale, b.rsqrt(b.add(variance, op.epsilon)))
    centred = b.subtract(x, per_channel(b, mean, x.rank))
    return b.add(b.multiply(centred, per_channel(b, factor, x.rank)), per_channel(b, bias, x.rank))


@rules.on(ops.RmsNorm)
def rms_norm(b: Builder, op: ops.RmsNorm, x: Value, scale: Value) -> Value:
    mean_square = b.reduce("mean", b.multiply(x, x), range(op.first_axis, x.rank), keepdim=True)
    return b.multiply(b.multiply(x, b.rsqrt(b.add(mean_square, op.epsilon))), scale)


def group_norm(b: Builder, op: ops.GroupNorm, x: Value, scale: Value, bias: Value) -> Value:
    """In primitives. `workarounds/group_norms.py` says where."""
    grouped = b.reshape(x, (x.shape[0], op.groups, product(x.shape[1:]) // op.groups))
    standard = b.reshape(_standardised(b, grouped, 2, op.epsilon), x.shape)
    return b.add(b.multiply(standard, per_channel(b, scale, x.rank)), per_channel(b, bias, x.rank))


@rules.on(ops.LayerNorm)
def layer_norm_of_dynamic_size(b: Builder, op: ops.LayerNorm, x: Value, scale: Value, bias: Value) -> Replacement:
    if scale.type.is_static and op.first_axis > 0:
        return None
    return b.add(b.multiply(_standardised(b, x, op.first_axis, op.epsilon), scale), bias)


def _standardised(b: Builder, x: Value, first_axis: int, epsilon: float) -> Value:
    axes = range(first_axis, x.rank)
    centred = b.subtract(x, b.reduce("mean", x, axes, keepdim=True))
    variance = b.reduce("mean", b.multiply(centred, centred), axes, keepdim=True)
    return b.multiply(centred, b.rsqrt(b.add(variance, epsilon)))
