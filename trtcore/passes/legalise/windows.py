"""Convolution and pooling."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Value, provably_at_most, size_max
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.passes.rewrite.idioms import in_float32, per_channel
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS, Workaround

rules = Rules()
Weighted = ops.Conv | ops.ConvTranspose
_LONGEST_STRIDE = 8


@rules.on(ops.Conv, ops.ConvTranspose, ops.Pool)
def one_axis_as_two(b: Builder, op: Weighted | ops.Pool, x: Value, *parameters: Value) -> Replacement:
    if x.rank != 3:
        return None
    geometry: dict[str, Any] = {
        "strides": (*op.strides, 1),
        "padding": (*op.padding, (0, 0)),
        "dilations": (*op.dilations, 1),
    }
    if isinstance(op, ops.Pool):
        geometry["window"] = (*op.window, 1)
    operands = [b.unsqueeze(operand, 3) if operand.rank == 3 else operand for operand in (x, *parameters)]
    return b.squeeze(b.emit(dataclasses.replace(op, **geometry), *operands), 3)


@rules.on(P(Weighted, "x", "weight", "bias"))
def computed_bias(b: Builder, op: Weighted, x: Value, weight: Value, bias: Value) -> Replacement:
    if all(ops.constant_of(value) is not None for value in (weight, bias)):
        return None
    return b.add(b.emit(op, x, weight), per_channel(b, bias, x.rank))


@rules.on(ops.Conv)
def dynamic_conv_padding(b: Builder, op: ops.Conv, x: Value, *parameters: Value) -> Replacement:
    return b.emit(_unpadded(op), b.pad(x, op.padding), *parameters) if op.is_symbolic else None


@rules.on(ops.Conv)
def long_strides(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Replacement:
    """TensorRT's kernels for four channels or more are wrong at a stride of 16, so the taps become channels."""
    if max(op.strides) <= _LONGEST_STRIDE or provably_at_most(x.shape[1], 3) or not Workaround.LONG_STRIDES.is_needed:
        return None
    index = op.strides.index(max(op.strides))
    axis, stride, dilation = index + 2, op.strides[index], op.dilations[index]
    count, window = op.infer(b.guards, x.type, weight.type).shape[axis], weight.shape[axis]
    x = b.pad(x, [op.padding[index]] + [(0, 0)] * (x.rank - axis - 1))
    if (window, dilation) == (stride, 1):
        taps = b.reshape(b.narrow(x, axis, 0, count * window), (*x.shape[:axis], count, window, *x.shape[axis + 1 :]))
    else:
        starts = b.unsqueeze(b.multiply(b.iota(count), stride), 1)
        taps = b.gather(x, b.add(starts, b.multiply(b.iota(window), dilation)), axis)
    x, weight = (b.flatten(b.move_axis(each, axis + 1, 2), 1, 2) for each in (taps, b.unsqueeze(weight, axis)))
    geometry: dict[str, Any] = {
        name: (*getattr(op, name)[:index], plain, *getattr(op, name)[index + 1 :])
        for name, plain in (("strides", 1), ("dilations", 1), ("padding", (0, 0)))
    }
    return b.emit(dataclasses.replace(op, **geometry), x, weight, *bias)


@rules.on(ops.Conv)
def quantised_pixel(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Replacement:
    """TensorRT generates a kernel for a convolution of so few numbers, and in fp8 that crashes the process."""
    if rounding_of(x) is None or not Workaround.QUANTISED_PIXELS.is_needed or op.groups != 1:
        return None
    shape = op.infer(b.guards, x.type, weight.type).shape
    if not provably_at_most(x.type.element_count, 4) or {shape[0], *shape[2:], *x.shape[2:], *weight.shape[2:]} != {1}:
        return None
    result = b.reshape(b.reduce("sum", b.multiply(x, weight), 1), shape)
    return b.add(result, per_channel(b, bias[0], x.rank)) if bias else result


@rules.on(ops.ConvTranspose)
def conv_transpose(b: Builder, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value) -> Replacement:
    if x.dtype is DType.BFLOAT16:
        return in_float32(b, op, x, weight, *bias)
    if max(op.dilations) > 1 and max(op.strides) > 1:
        return b.emit(
            dataclasses.replace(op, dilations=(1,) * len(op.dilations)), x, _dilated(b, weight, op.dilations), *bias
        )
    if not op.is_symbolic and all(provably_at_most(0, amount) for pair in op.padding for amount in pair):
        return None
    result = b.pad(b.emit(_unpadded(op), x, weight), [(-before, -after) for before, after in op.padding])
    return b.add(result, per_channel(b, bias[0], x.rank)) if bias else result


def _dilated(b: Builder, weight: Value, dilations: tuple[int, ...]) -> Value:
    """The kernel with zeros between its taps, since TensorRT cannot both stride and dilate."""
    for axis, dilation in enumerate(dilations, 2):
        span = (weight.shape[axis] - 1) * dilation + 1
        gaps = [(0, dilation - 1)] + [(0, 0)] * (weight.rank - axis - 1)
        weight = b.narrow(b.flatten(b.pad(b.unsqueeze(weight, axis + 1), gaps), axis, axis + 1), axis, 0, span)
    return weight


@rules.on(ops.Pool)
def pool(b: Builder, op: ops.Pool, x: Value) -> Replacement:
    if math.prod(op.window) > LIMITS.pool_window:
        raise UnsupportedFormError(f"TensorRT pools windows of at most {LIMITS.pool_window} elements")
    if max(op.dilations) > 1:
        return _dilated_max_pool(b, op, x)
    is_native = not op.is_symbolic and all(
        provably_at_most(size_max(before, after), size - 1) and (before == after or op.kind == "max_pool")
        for (before, after), size in zip(op.padding, op.window, strict=True)
    )
    if op.kind == "average_pool" and not op.counts_padding and (Workaround.MERGED_POOLS.is_needed or not is_native):
        # TensorRT merges two pools that differ only in whether padding counts, so it always counts.
        counting = dataclasses.replace(op, counts_padding=True)
        if all(pair == (0, 0) for pair in op.padding):
            return b.emit(counting, x)
        return b.divide(b.emit(counting, x), b.emit(counting, b.full((1, 1, *x.shape[2:]), 1, x.dtype)))
    if is_native:
        return None
    return b.emit(_unpadded(op), b.pad(x, op.padding, value=-math.inf if op.kind == "max_pool" else 0))


def _dilated_max_pool(b: Builder, op: ops.Pool, x: Value) -> Value:
    if op.kind != "max_pool":
        raise UnsupportedFormError("average pooling cannot be dilated")
    shape = op.infer(b.guards, x.type).shape
    x = b.pad(x, op.padding, value=-math.inf)
    for axis, (size, stride, dilation) in enumerate(zip(op.window, op.strides, op.dilations, strict=True), 2):
        taps = [b.narrow(x, axis, tap * dilation, shape[axis], stride) for tap in range(size)]
        x = functools.reduce(b.maximum, taps)
    return x


def _unpadded(op: Weighted | ops.Pool) -> Weighted | ops.Pool:
    return dataclasses.replace(op, padding=((0, 0),) * len(op.padding))
