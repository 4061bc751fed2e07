"""Paddle holds quantised levels in floats, and its scale is the largest value, not the step."""

from __future__ import annotations

import functools
from typing import Any

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value
from trtcore_paddle.converters.common import register


def _step(b: Builder, scale: Value, zero_point: Value | None, qmax: int, is_test: bool) -> Value:
    offsets = None if zero_point is None else b.known_contents(zero_point)
    if not is_test or qmax in (448, 57344):
        raise UnsupportedFormError("it must quantise to integers, and not be training")
    if zero_point is not None and (offsets is None or offsets.any()):
        raise UnsupportedFormError("its zero point must be 0, since Paddle's CPU kernels ignore any other")
    step = b.divide(b.cast(scale, DType.FLOAT32), qmax)
    return step if (known := b.known_contents(step)) is None else b.constant(known)


def _linear(
    quantises: bool,
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *statistics: Any,
    quant_axis: int,
    bit_length: int,
    qmin: int,
    qmax: int,
    round_type: int,
    is_test: bool,
    only_observer: bool,
) -> Value:
    if only_observer:
        return x
    step, axis = _step(b, scale, zero_point, qmax, is_test), None if quant_axis == -1 else quant_axis
    if not quantises:
        return b.dequantize(x, step, axis=axis, dtype=scale.dtype)
    if round_type == 0:
        return b.quantize(x, step, axis=axis, dtype=x.dtype, limits=(-qmax - 1, qmax))
    ratio = b.clamp(b.divide(x, b.reshape(step, () if axis is None else (-1, *[1] * (x.rank - 1 - axis)))), -qmax, qmax)
    whole = b.unary("trunc", ratio)  # halves go away from zero
    return b.cast(b.add(whole, b.unary("trunc", b.multiply(b.subtract(ratio, whole), 2))), x.dtype)


quantize = register("quantize_linear")(functools.partial(_linear, True))
dequantize = register("dequantize_linear")(functools.partial(_linear, False))
