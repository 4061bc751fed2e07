"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from trtcore.sdk import MATH_FUNCTIONS, Builder, DType, Value, complex_numbers, with_kind
from trtcore_paddle.converters.common import channels_first, register, scalar_in

hardswish = register("hardswish")(Builder.hard_swish)
silu = register("silu swish")(Builder.silu)

_METHODS: dict[str, Callable[..., Value]] = {
    "add add_": Builder.add,
    "subtract subtract_": Builder.subtract,
    "multiply multiply_": Builder.multiply,
    "floor_divide": Builder.floor_divide,
    "remainder remainder_": Builder.remainder,
    "elementwise_pow": Builder.power,
    "minimum": Builder.minimum,
    "maximum": Builder.maximum,
    "rsqrt": Builder.rsqrt,
    "where": Builder.where,
    "equal equal_": Builder.equal,
    "not_equal not_equal_": Builder.not_equal,
    "less_than less_than_": Builder.less,
    "less_equal less_equal_": Builder.less_equal,
    "greater_than greater_than_": Builder.greater,
    "greater_equal greater_equal_": Builder.greater_equal,
}
for _name in (*MATH_FUNCTIONS, "abs_", "sqrt_", "sign"):
    register(_name)(with_kind(Builder.unary, _name.removesuffix("_")))
for _names in ("relu relu_", "sigmoid", "tanh", "softsign"):
    register(_names)(with_kind(Builder.activation, _names.split()[0]))
for _names, _function in _METHODS.items():
    register(_names)(_function)
for _kind in ("and", "or", "xor", "not"):
    register(f"logical_{_kind} logical_{_kind}_")(getattr(Builder, f"logical_{_kind}"))
    register(f"bitwise_{_kind}")(with_kind(Builder.bitwise, _kind))


@register("divide")
def divide(b: Builder, x: Value, y: Value) -> Value:
    return b.divide(x, y) if x.dtype.is_float or y.dtype.is_float else b.truncate_divide(x, y)


@register("add_n")
def add_n(b: Builder, tensors: list[Value]) -> Value:
    return functools.reduce(b.add, tensors)


@register("log2")
def log2(b: Builder, x: Value) -> Value:
    return b.divide(b.unary("log", x), math.log(2))


@register("log10")
def log10(b: Builder, x: Value) -> Value:
    return b.divide(b.unary("log", x), math.log(10))


@register("square")
def square(b: Builder, x: Value) -> Value:
    return b.multiply(x, x)


@register("pow")
def power(b: Builder, x: Value, *, y: float) -> Value:
    return b.power(x, y if x.dtype.is_float else int(y))


@register("round")
def round_(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    if decimals == 0 or not x.dtype.is_float:
        return b.unary("round", x)
    grow, shrink = (b.multiply, b.divide) if decimals > 0 else (b.divide, b.multiply)
    return shrink(b.unary("round", grow(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


def _in_type_of(b: Builder, x: Value, number: Any) -> Any:
    """Paddle casts a number to the tensor's dtype first, so 3 * 0.5 is 0."""
    if isinstance(number, Value):
        return b.cast(number, x.dtype)
    return (
        int(min(max(number, x.dtype.limits[0]), x.dtype.limits[1]))
        if isinstance(number, float) and not x.dtype.is_float
        else number
    )


@register("scale scale_")
def scale(b: Builder, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Value:
    multiplier, addend = _in_type_of(b, x, scalar_in(b, factor)), _in_type_of(b, x, float(bias))
    result = x if bias_after_scale or not addend else b.add(x, addend)
    result = result if multiplier == 1 else b.multiply(result, multiplier)
    return b.cast(b.add(result, addend) if bias_after_scale and addend else result, x.dtype)


@register("increment increment_")
def increment(b: Builder, x: Value, *, value: float) -> Value:
    return b.add(x, _in_type_of(b, x, value))


@register("clip")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.clamp(x, *(_in_type_of(b, x, scalar_in(b, bound)) for bound in (low, high)))


@register("masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, value: Value) -> Value:
    return b.where(mask, b.cast(value, x.dtype), x)


@register("relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.activation("clip", x, alpha=0, beta=6)


@register("leaky_relu leaky_relu_")
def leaky_relu(b: Builder, x: Value, *, negative_slope: float) -> Value:
    return b.activation("leaky_relu", x, alpha=negative_slope)


@register("prelu")
def prelu(b: Builder, x: Value, alpha: Value, *, data_format: str, mode: str) -> Value:
    if mode == "channel":
        alpha = b.reshape(alpha, (-1, *[1] * (0 if data_format.endswith("C") else x.rank - 2)))
    return b.where(b.greater(x, 0), x, b.multiply(x, b.reshape(alpha, ()) if mode == "all" else alpha))


@register("elu elu_")
def elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.activation("elu", x, alpha=alpha)


@register("celu")
def celu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.where(b.greater(x, 0), x, b.multiply(b.unary("expm1", b.divide(x, alpha)), alpha))


@register("selu")
def selu(b: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return b.activation("selu", x, alpha=alpha, beta=scale)


@register("gelu")
def gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    return b.activation("gelu_tanh" if approximate else "gelu_erf", x)


@register("hardsigmoid")
def hardsigmoid(b: Builder, x: Value, *, slope: float, offset: float) -> Value:
    return b.activation("hard_sigmoid", x, alpha=slope, beta=offset)


@register("hardtanh")
def hardtanh(b: Builder, x: Value, *, t_min: float, t_max: float) -> Value:
    return b.activation("clip", x, alpha=t_min, beta=t_max)


@register("softplus")
def softplus(b: Builder, x: Value, *, beta: float, threshold: float) -> Value:
    return b.where(b.greater(b.multiply(x, beta), threshold), x, b.activation("softplus", x, alpha=1 / beta, beta=beta))


@register("logsigmoid")
def logsigmoid(b: Builder, x: Value) -> Value:
    return b.activation("softplus", x, alpha=-1, beta=-1)


@register("mish")
def mish(b: Builder, x: Value, **attributes: float) -> Value:
    return b.multiply(x, b.activation("tanh", softplus(b, x, beta=1, threshold=attributes["lambda"])))


@register("stanh")
def stanh(b: Builder, x: Value, *, scale_a: float, scale_b: float) -> Value:
    return b.activation("scaled_tanh", x, alpha=scale_b, beta=scale_a)


@register("tanh_shrink")
def tanh_shrink(b: Builder, x: Value) -> Value:
    return b.subtract(x, b.activation("tanh", x))


@register("thresholded_relu")
def thresholded_relu(b: Builder, x: Value, *, threshold: float, value: float = 0) -> Value:
    return b.where(b.greater(x, threshold), x, value) if value else b.activation("thresholded_relu", x, alpha=threshold)


@register("affine_channel")
def affine_channel(b: Builder, x: Value, scale: Value, bias: Value, *, data_layout: str) -> Value:
    factor, shift = (b.reshape(each, (-1, *[1] * (x.rank - 2))) for each in (scale, bias))
    return channels_first(
        b, x, "NCHW" if data_layout == "NCHW" else "NHWC", lambda x: b.add(b.multiply(x, factor), shift)
    )


@register("isfinite")
def is_finite(b: Builder, x: Value) -> Value:
    return b.logical_not(b.logical_or(b.unary("isnan", x), b.unary("isinf", x)))


@register("atan2")
def atan2(b: Builder, y: Value, x: Value) -> Value:
    return complex_numbers.atan2(b, y, x)


@register("logit")
def logit(b: Builder, x: Value, *, eps: float) -> Value:
    wide = b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    share = b.clamp(wide, eps, 1 - eps) if eps else wide
    return b.cast(b.unary("log", b.divide(share, b.subtract(1, share))), x.dtype)


@register("swiglu")
def swiglu(b: Builder, x: Value, y: Value | None) -> Value:
    gate, value = (x, y) if y else b.split(x, [x.shape[-1] // 2] * 2, -1)
    return b.multiply(b.silu(gate), value)


@register("hardshrink")
def hard_shrink(b: Builder, x: Value, *, threshold: float) -> Value:
    return b.where(b.less_equal(b.unary("abs", x), threshold), 0, x)


@register("softshrink")
def soft_shrink(b: Builder, x: Value, *, threshold: float) -> Value:
    return b.subtract(x, b.clamp(x, -threshold, threshold))


@register("lerp")
def lerp(b: Builder, x: Value, y: Value, weight: Value) -> Value:
    return b.add(x, b.multiply(weight, b.subtract(y, x)))
