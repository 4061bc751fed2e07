"""Ops on 8-bit levels: ONNX's own, and those that ONNX Runtime's quantisers write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, DType, Value
from trtcore_onnx.converters import recurrent, windows
from trtcore_onnx.converters.common import converters, register
from trtcore_onnx.converters.quantisation import Grid


def _rows(b: Builder, parameter: Value | None) -> Value:
    """A step or a zero point of a matmul's first operand, whose vector has one for each row."""
    return b.constant(0) if parameter is None else _single(b, parameter, lambda x: b.unsqueeze(x, 1))


def _single(b: Builder, parameter: Value, shaped: Callable[[Value], Value] = lambda x: x) -> Value:
    if parameter.type.element_count == 1:
        return b.reshape(parameter, ())
    return shaped(parameter) if parameter.rank == 1 else parameter


def _grid(b: Builder, levels: Value, step: Value, zero: Value | None) -> Grid:
    return Grid(levels, _single(b, step), _single(b, zero or b.constant(0)))


def _floats(b: Builder, levels: Value, step: Value, zero: Value | None) -> Value:
    return b.dequantize(levels, step, zero or 0)


def _levels(b: Builder, x: Value, step: Value, zero: Value | None, dtype: DType) -> Value:
    return b.quantize(x, step, zero or 0, dtype=zero.dtype if zero else dtype)


@register("MatMulInteger")
def matmul_integer(b: Builder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None) -> Value:
    return b.integer_matmul(x, y, _rows(b, x_zero), _single(b, y_zero or b.constant(0)))


def scaled_matmul(b: Builder, x: Grid, y: Grid, bias: Value | None = None) -> Value:
    """In float32. The bias is in the units of the integer sums."""
    sums = b.integer_matmul(x.levels, y.levels, x.zero, y.zero)
    return _scaled(b, sums if bias is None else b.add(sums, bias), x.step, y.step)


def _scaled(b: Builder, sums: Value, *steps: Value) -> Value:
    return b.multiply(b.cast(sums, DType.FLOAT32), b.multiply(*(b.cast(each, DType.FLOAT32) for each in steps)))


@register("QLinearMatMul")
def matmul(b: Builder, x: Value, x_step: Value, x_zero: Value, *others: Value) -> Value:
    y, y_step, y_zero, step, zero = others
    result = scaled_matmul(b, Grid(x, _rows(b, x_step), _rows(b, x_zero)), _grid(b, y, y_step, y_zero))
    return _levels(b, result, step, zero, x.dtype)


@register("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    b: Builder,
    x: Value,
    y: Value,
    x_step: Value,
    y_step: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    result = scaled_matmul(b, _grid(b, x, x_step, x_zero), _grid(b, y, y_step, y_zero))
    result = b.cast(result, x_step.dtype)
    return result if bias is None else b.add(result, bias)


@register("DynamicQuantizeLinear")
def quantize_dynamically(b: Builder, x: Value) -> list[Value]:
    """A tensor of zeros gets a step of 1, as in ONNX Runtime. ONNX's own definition would divide by 0."""
    below, above = (b.activation("relu", end) for end in (b.unary("negative", b.reduce("min", x)), b.reduce("max", x)))
    span = b.add(above, below)
    step = b.where(b.equal(span, 0), 1, b.divide(span, 255))
    zero = b.quantize(below, step, dtype=DType.UINT8)
    return [b.quantize(x, step, zero, dtype=DType.UINT8), step, zero]


@register("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Builder, x: Value, y: Value, y_step: Value, y_zero: Value | None = None, bias: Value | None = None
) -> Value:
    levels, step, zero = quantize_dynamically(b, x)
    return matmul_to_float(b, levels, y, step, y_step, zero, y_zero, bias)


@register("com.microsoft.QGemm")
def gemm(
    b: Builder,
    x: Value,
    x_step: Value,
    x_zero: Value,
    y: Value,
    y_step: Value,
    y_zero: Value,
    bias: Value | None = None,
    step: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    x, y = b.move_axis(x, transA, 0), b.move_axis(y, transB, 0)
    result = b.multiply(scaled_matmul(b, _grid(b, x, x_step, x_zero), _grid(b, y, y_step, y_zero), bias), alpha)
    return result if step is None else _levels(b, result, step, zero, x.dtype)


def _by_channel(b: Builder, parameter: Value, trailing: int) -> Value:
    return _single(b, parameter, lambda x: b.reshape(x, (-1, *[1] * trailing)))


@register("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: windows.Ints = (),
    auto_pad: str = "NOTSET",
    **settings: Any,
) -> Value:
    zeros = _single(b, x_zero or b.constant(0)), _by_channel(b, weight_zero or b.constant(0), x.rank - 1)
    geometry = windows.geometry_of(b, x, weight.shape[2:], auto_pad, **settings)
    return b.integer_conv(x, weight, *zeros, groups=group, **geometry)


def _channels_first(b: Builder, x: Value, is_last: int, layer: Callable[[Value], Value]) -> Value:
    return b.move_axis(layer(b.move_axis(x, -1, 1)), 1, -1) if is_last else layer(x)


@register("QLinearConv", "com.microsoft.QLinearConv")
def conv(b: Builder, x: Value, *others: Value, channels_last: int = 0, **settings: Any) -> Value:
    x_step, x_zero, weight, weight_step, weight_zero, step, zero, *bias = others

    def layer(x: Value) -> Value:
        sums = conv_integer(b, x, weight, x_zero, weight_zero, **settings)
        sums = b.add(sums, _by_channel(b, bias[0], x.rank - 2)) if any(bias) else sums
        return _scaled(b, sums, _single(b, x_step), _by_channel(b, weight_step, x.rank - 2))

    return _levels(b, _channels_first(b, x, channels_last, layer), step, zero, x.dtype)


def _of_one(
    op: str,
    defaults: dict[str, Any],
    b: Builder,
    x: Value,
    x_step: Value,
    x_zero: Value | None,
    step: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    opset: int = 13,
    **settings: Any,
) -> Value:
    def layer(x: Value) -> Value:
        result: Value = converters.convert([f"{op}-11", op][opset >= 13 :], b, [x], defaults | settings)
        return result

    return _levels(b, _channels_first(b, _floats(b, x, x_step, x_zero), channels_last, layer), step, zero, x.dtype)


def _grids(b: Builder, operands: Sequence[Any]) -> list[Grid]:
    """Those of two operands and of the result, in float32. The result's levels are not to be read."""
    x, x_step, x_zero, y, y_step, y_zero, step, *zero = operands
    grids = _grid(b, x, x_step, x_zero), _grid(b, y, y_step, y_zero), _grid(b, x, step, zero[0] if zero else None)
    return [Grid(*(b.cast(part, DType.FLOAT32) for part in grid)) for grid in grids]


@register("com.microsoft.QLinearAdd")
def add(b: Builder, *operands: Any) -> Value:
    """In ONNX Runtime's order of operations. Steps are often in simple ratios, so many sums lie on ties."""
    x, y, result = _grids(b, operands)
    x_ratio, y_ratio = (b.divide(each.step, result.step) for each in (x, y))
    offset = b.subtract(result.zero, b.add(b.multiply(x_ratio, x.zero), b.multiply(y_ratio, y.zero)))
    total = b.add(b.multiply(x.levels, x_ratio), b.add(b.multiply(y.levels, y_ratio), offset))
    return b.quantize(total, 1.0, dtype=operands[0].dtype)


@register("com.microsoft.QLinearMul")
def multiply(b: Builder, *operands: Any) -> Value:
    x, y, result = _grids(b, operands)
    ratio = b.divide(b.multiply(x.step, y.step), result.step)
    scaled = b.multiply(b.subtract(x.levels, x.zero), b.multiply(b.subtract(y.levels, y.zero), ratio))
    return b.quantize(b.add(scaled, result.zero), 1.0, dtype=operands[0].dtype)


_DEFAULTS: dict[str, dict[str, Any]] = {
    "Sigmoid": {},
    "LeakyRelu": {},
    "Softmax": {"axis": -1},
    "ReduceMean": {},
    "GlobalAveragePool": {},
    "AveragePool": {"auto_pad": "NOTSET"},
}
for _op, _defaults in _DEFAULTS.items():
    register(f"com.microsoft.QLinear{_op}")(functools.partial(_of_one, _op, _defaults))


@register("com.microsoft.QLinearWhere")
def where(b: Builder, condition: Value, *operands: Value) -> Value:
    x, y, (step, zero) = _floats(b, *operands[:3]), _floats(b, *operands[3:6]), operands[6:]
    return _levels(b, b.where(condition, x, y), step, zero, zero.dtype)


@register("com.microsoft.QLinearConcat")
def concat(b: Builder, step: Value, zero: Value, *parts: Value, axis: int) -> Value:
    floats = [_floats(b, *parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return _levels(b, b.concat(floats, axis), step, zero, zero.dtype)


@register("com.microsoft.DynamicQuantizeLSTM")
def lstm(b: Builder, x: Value, *operands: Any, direction: str = "forward", **settings: Any) -> list[Value]:
    """ONNX Runtime also rounds the input and each state to 8 bits, to suit its kernel. This does not."""
    from_input, from_hidden, *others, input_step, input_zero, hidden_step, hidden_zero = operands

    def weights(levels: Value, *grid: Value) -> Value:
        step, zero = (b.reshape(each, (levels.shape[0], 1, -1)) for each in grid)
        return b.move_axis(b.dequantize(levels, step, zero), 1, 2)

    pair = weights(from_input, input_step, input_zero), weights(from_hidden, hidden_step, hidden_zero)
    return recurrent.layer("lstm", b, x, *pair, *others, direction=direction, **settings)
