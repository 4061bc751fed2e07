"""Elementwise functions that are several of the IR's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from trtcore.sdk import Builder, DType, Operand, UnsupportedFormError, Value, complex_numbers, constant_of
from trtcore_torch.converters.elementwise import in_float32, promoted
from trtcore_torch.converters.registry import converters


@converters.register("aten.signbit")
def signbit(b: Builder, x: Value) -> Value:
    return complex_numbers.is_negative(b, x)


@converters.register("aten.copysign")
def copysign(b: Builder, x: Value, sign: Operand) -> Value:
    return complex_numbers.with_sign(b, b.unary("abs", b.as_float(promoted(b, x, sign)[0])), b.tensor(sign))


@converters.register("aten.atan2")
def atan2(b: Builder, y: Value, x: Value) -> Value:
    return in_float32(b, functools.partial(complex_numbers.atan2, b), y, x)


@converters.register("aten.hypot")
def hypot(b: Builder, x: Value, y: Value) -> Value:
    return in_float32(b, functools.partial(complex_numbers.hypot, b), x, y)


@converters.register("aten.exp2")
def exp2(b: Builder, x: Value) -> Value:
    return b.power(2.0, b.as_float(x))


@converters.register("aten.round.decimals")
def round_to_decimals(b: Builder, x: Value, *, decimals: int) -> Value:
    scale, unscale = (b.multiply, b.divide) if decimals >= 0 else (b.divide, b.multiply)
    power = 10.0 ** abs(decimals)
    return in_float32(b, lambda wide: unscale(b.unary("round", scale(wide, power)), power), x)


def _extreme_ignoring_nan(method: Any, b: Builder, x: Value, y: Value) -> Value:
    x, y = promoted(b, x, y)
    return b.where(b.not_equal(x, x), y, b.where(b.not_equal(y, y), x, method(b, x, y)))


converters.register("aten.fmin")(functools.partial(_extreme_ignoring_nan, Builder.minimum))
converters.register("aten.fmax")(functools.partial(_extreme_ignoring_nan, Builder.maximum))


def _shift(is_left: bool, b: Builder, x: Operand, places: Operand) -> Value:
    """A shift by less than 0 or by the whole width leaves only the sign, as in torch."""
    x, places = b.promote(*promoted(b, x, places))
    width, wide = 8 * x.dtype.itemsize, b.cast(x, DType.INT64)
    fits = b.logical_and(b.greater(places, -1), b.less(places, width))
    powers = b.constant([1 << bit for bit in range(63)] + [-(1 << 63)], DType.INT64)
    count = b.cast(b.where(fits, places, 0), DType.INT64)
    if is_left:
        return b.cast(b.where(fits, b.multiply(wide, b.gather(powers, count)), 0), x.dtype)
    shifted = b.floor_divide(wide, b.gather(powers, b.minimum(count, 62)))
    return b.cast(b.where(b.logical_and(fits, b.less(count, 63)), shifted, b.where(b.less(wide, 0), -1, 0)), x.dtype)


converters.register("aten.bitwise_left_shift", "aten.__lshift__")(functools.partial(_shift, True))
converters.register("aten.bitwise_right_shift", "aten.__rshift__")(functools.partial(_shift, False))


@converters.register("aten.relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.activation("clip", x, alpha=0, beta=6) if x.dtype.is_float else b.clamp(x, 0, 6)


@converters.register("aten.masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return b.where(mask, b.tensor(value, x.dtype), x)


@converters.register("quantized_decomposed.quantize_per_tensor")
def quantize(
    b: Builder, x: Value, step: Operand, zero_point: Operand, low: int | Value, high: int | Value, dtype: DType
) -> Value:
    return quantize_channels(b, x, step, zero_point, None, low, high, dtype)


@converters.register("quantized_decomposed.quantize_per_channel")
def quantize_channels(
    b: Builder,
    x: Value,
    step: Operand,
    zero_point: Operand,
    axis: int | None,
    low: int | Value,
    high: int | Value,
    dtype: DType,
) -> Value:
    if isinstance(low, Value) or isinstance(high, Value):
        raise UnsupportedFormError("the range of its levels comes from tensors")
    if constant_of(x) is not None:
        # The largest weight lies on a half, where dividing and torch's multiplying can round apart.
        inverse = b.unary("reciprocal", step) if isinstance(step, Value) else 1 / np.asarray(step).item()
        scaled = b.multiply(x if axis is None else b.move_axis(x, axis, -1), inverse)
        x, step = b.unary("round", scaled if axis is None else b.move_axis(scaled, -1, axis)), 1.0
    return b.quantize(x, step, zero_point, axis=axis, dtype=dtype, limits=(low, high))


@converters.register("quantized_decomposed.dequantize_per_tensor")
def dequantize(
    b: Builder, x: Value, step: Operand, zero_point: Operand, *levels: Any, out_dtype: DType | None
) -> Value:
    return b.dequantize(x, step, zero_point, dtype=out_dtype or DType.FLOAT32)


@converters.register("quantized_decomposed.dequantize_per_channel")
def dequantize_channels(
    b: Builder, x: Value, step: Value, zero_point: Value | None, axis: int, *levels: Any, out_dtype: DType | None
) -> Value:
    return b.dequantize(x, step, zero_point or 0, axis=axis, dtype=out_dtype or DType.FLOAT32)
