"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable

from trtcore.sdk import Builder, DType, Operand, UnsupportedFormError, Value, ops, with_kind
from trtcore_onnx.converters.common import register


def _folded(method: Callable[..., Value], b: Builder, *operands: Value) -> Value:
    return functools.reduce(functools.partial(method, b), operands)


def _keeps_off_its_pole(x: Value, **settings: object) -> str | None:
    """For functions with a pole at -1."""
    is_narrowed = x.dtype is DType.FLOAT64 and x.producer is None
    return (
        "a float64 input is rounded to float32, which near -1 would make its result infinite" if is_narrowed else None
    )


_UNARY = """Abs Acos Acosh Asin Asinh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Reciprocal Round Sign Sin
Sinh Sqrt Tan"""
_ACTIVATIONS = {"LeakyRelu": "leaky_relu", "HardSigmoid": "hard_sigmoid", "ThresholdedRelu": "thresholded_relu"}
_ACTIVATIONS |= {name: name.lower() for name in ("Relu", "Sigmoid", "Tanh", "Elu", "Softsign", "Softplus")}
_METHODS: dict[str, Callable[..., Value]] = {
    "Add": Builder.add,
    "Sub": Builder.subtract,
    "Mul": Builder.multiply,
    "Equal": Builder.equal,
    "Less": Builder.less,
    "LessOrEqual": Builder.less_equal,
    "Greater": Builder.greater,
    "GreaterOrEqual": Builder.greater_equal,
    "Where": Builder.where,
}
for _name in _UNARY.split():
    register(_name)(with_kind(Builder.unary, _name.lower()))
for _name in ("Atanh", "Log1p"):
    register(_name, supports=_keeps_off_its_pole)(with_kind(Builder.unary, _name.lower()))
register("Neg")(with_kind(Builder.unary, "negative"))
for _name, _kind in _ACTIVATIONS.items():
    register(_name)(with_kind(Builder.activation, _kind))
for _name, _function in _METHODS.items():
    register(_name)(_function)
for _name, _function in {"Sum": Builder.add, "Min": Builder.minimum, "Max": Builder.maximum}.items():
    register(_name)(functools.partial(_folded, _function))
for _name in ("And", "Or", "Xor", "Not"):
    register(_name, f"Bitwise{_name}")(with_kind(Builder.bitwise, _name.lower()))


@register("Identity")
def identity(b: Builder, x: Value | list[Value]) -> list[Value | list[Value]]:
    return [x]


@register("Log")
def log(b: Builder, x: Value) -> Value:
    """Exporters spell out log-sum-exp, which is more exact whole."""
    total = x.producer
    if total and isinstance(total.op, ops.Reduce) and total.op.kind == "sum":
        powers = total.operands[0].producer
        if powers and powers.op == ops.Unary("exp"):
            return b.log_sum_exp(powers.operands[0], total.op.axes, keepdim=True)
    return b.unary("log", x)


@register("Mean")
def mean(b: Builder, *operands: Value) -> Value:
    return b.divide(_folded(Builder.add, b, *operands), len(operands))


@register("Div")
def divide(b: Builder, x: Value, y: Value) -> Value:
    return b.divide(x, y) if x.dtype.is_float else b.truncate_divide(x, y)


@register("Mod")
def mod(b: Builder, x: Value, y: Value, *, fmod: int) -> Value:
    return b.fmod(x, y) if fmod else b.remainder(x, y)


@register("Pow")
def power(b: Builder, base: Value, exponent: Value) -> Value:
    if not base.dtype.is_float and exponent.dtype.is_float:
        raise UnsupportedFormError("an integer to a float power would be truncated, which rounding makes unsafe")
    return b.cast(b.power(base, exponent), base.dtype)


@register("IsInf")
def is_infinite(b: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    return b.logical_and(b.unary("isinf", x), b.where(b.less(x, 0), bool(detect_negative), bool(detect_positive)))


@register("Clip")
def clip(
    b: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Value:
    return b.clamp(x, low or min, high or max)


@register("Selu")
def selu(b: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    return b.activation("selu", x, alpha=alpha, beta=gamma)


@register("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str) -> Value:
    return b.activation({"none": "gelu_erf", "tanh": "gelu_tanh"}[approximate], x)


@register("PRelu-7", "PRelu-9")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.where(b.less(x, 0), b.multiply(slope, x), x)
