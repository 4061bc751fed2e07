"""Products, softmax and normalisation."""

from __future__ import annotations

import functools
from collections.abc import Callable

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value, normalise_axis
from trtcore_onnx.converters.common import register
from trtcore_onnx.converters.integer_layers import scaled_matmul
from trtcore_onnx.converters.layout import flatten
from trtcore_onnx.converters.quantisation import asymmetric_grid, weight_grid

instance_norm = register("InstanceNormalization")(Builder.instance_norm)


@register("MatMul")
def matmul(b: Builder, x: Value, y: Value, transposes_x: bool = False, transposes_y: bool = False) -> Value:
    """TensorRT's Q/DQ layers have no zero point. So between a pair that has one and a weight, levels are multiplied."""
    rows = None if transposes_x else asymmetric_grid(b, x)
    if rows and (columns := weight_grid(b, y, 1 - transposes_y)):
        return scaled_matmul(b, rows, columns)
    return b.matmul(x, y, transposes_x, transposes_y)


@register("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if not x.dtype.is_float and (alpha, beta) != (1, 1):
        raise UnsupportedFormError("integers cannot be scaled by alpha and beta")
    result = matmul(b, x, y, bool(transA), bool(transB))
    result = result if alpha == 1 else b.multiply(result, alpha)
    return result if addend is None or beta == 0 else b.add(result, addend if beta == 1 else b.multiply(addend, beta))


@register("Einsum")
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    return b.einsum(equation, *operands)


def _softmax(b: Builder, x: Value, axis: int) -> Value:
    if x.dtype is not DType.FLOAT16 or 0 in x.shape:
        return b.softmax(x, axis)
    # ONNX defines it as these steps, each of which rounds.
    powers = b.unary("exp", b.subtract(x, b.reduce("max", x, axis, keepdim=True)))
    return b.divide(powers, b.reduce("sum", powers, axis, keepdim=True))


def _log_softmax(b: Builder, x: Value, axis: int) -> Value:
    wide = b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    shifted = wide if 0 in x.shape else b.subtract(wide, b.reduce("max", wide, axis, keepdim=True))
    return b.cast(b.subtract(shifted, b.log_sum_exp(shifted, axis, keepdim=True)), x.dtype)


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    return b.cast(b.move_axis(b.equal(b.unsqueeze(b.argmax(x, axis), -1), b.iota(x.shape[axis])), -1, axis), x.dtype)


def _along_one_axis(function: Callable[..., Value], b: Builder, x: Value, *, axis: int) -> Value:
    return function(b, x, axis)


def _from_an_axis_on(function: Callable[..., Value], b: Builder, x: Value, *, axis: int) -> Value:
    return b.reshape(function(b, flatten(b, x, axis=axis), 1), x.shape)


_SOFTMAXES: dict[str, Callable[..., Value]] = {
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}
for _name, _function in _SOFTMAXES.items():
    register(_name)(functools.partial(_along_one_axis, _function))
    register(f"{_name}-1", f"{_name}-11")(functools.partial(_from_an_axis_on, _function))


@register("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    if training_mode or not spatial:
        raise UnsupportedFormError("it must use its stored statistics, one for each channel")
    return b.batch_norm(x, mean, variance, scale, bias, epsilon=epsilon)


@register("LayerNormalization")
def layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes, wide = range(normalise_axis(axis, x.rank), x.rank), b.cast(x, DType.FLOAT32)
    scale, offset = (b.broadcast_to(each, x.shape[axis:]) for each in (scale, bias or b.constant(0, x.dtype)))
    return [
        b.layer_norm(x, scale, offset, axis=axis, epsilon=epsilon),
        b.reduce("mean", wide, axes, keepdim=True),
        b.rsqrt(b.add(b.variance(wide, axes, keepdim=True), epsilon)),
    ]


@register("LpNormalization")
def lp_normalise(b: Builder, x: Value, *, axis: int, p: int) -> Value:
    norm = b.norm(x, p, axis, keepdim=True)
    return b.where(b.equal(norm, 0), 0, b.divide(x, norm))


@register("LRN")
def local_response_norm(b: Builder, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    squares = b.pad(b.power(b.cast(x, DType.FLOAT32), 2), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    total = functools.reduce(b.add, (b.narrow(squares, 1, start, x.shape[1]) for start in range(size)))
    return b.cast(b.divide(x, b.power(b.add(b.multiply(total, alpha / size), bias), beta)), x.dtype)
