"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from trtcore.sdk import (
    MATH_FUNCTIONS,
    Builder,
    DType,
    Operand,
    Scalar,
    Value,
    promote_types,
    result_type,
    with_kind,
)
from trtcore_torch.converters.registry import converters

silu = converters.register("aten.silu")(Builder.silu)
hardswish = converters.register("aten.hardswish")(Builder.hard_swish)


def torch_result_type(*operands: Operand) -> DType:
    """torch's promotion: a 0-d tensor yields to a tensor with axes, unless it is of a higher category."""
    with_axes = [x for x in operands if isinstance(x, Value) and x.rank]
    if not with_axes:
        return result_type(*operands)
    strong = result_type(*with_axes)
    weak = result_type(*(x for x in operands if x not in with_axes))
    is_higher = (weak.is_float, weak.is_integer) > (strong.is_float, strong.is_integer)
    return promote_types(strong, weak) if is_higher else strong


def promoted(b: Builder, *operands: Operand) -> list[Any]:
    dtype = torch_result_type(*operands)
    return [b.cast(x, dtype) if isinstance(x, Value) else x for x in operands]


def in_float32(b: Builder, function: Callable[..., Value], *operands: Operand) -> Value:
    """Several steps on halves with one rounding at the end, as a torch kernel does them."""
    dtype = torch_result_type(*operands)
    if not dtype.is_half:
        return function(*promoted(b, *operands))
    return b.cast(function(*(b.cast(x, DType.FLOAT32) if isinstance(x, Value) else x for x in operands)), dtype)


def _scaled_sum(b: Builder, combine: Callable[..., Value], x: Operand, y: Operand, alpha: Scalar) -> Value:
    if alpha == 1:
        return combine(*promoted(b, x, y))
    dtype = torch_result_type(x, y)
    working = DType.FLOAT32 if dtype.is_half else dtype if dtype.is_float else DType.INT64
    return b.cast(combine(b.tensor(x, working), b.multiply(b.tensor(y, working), alpha)), dtype)


@converters.register("aten.add")
def add(b: Builder, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return _scaled_sum(b, b.add, x, y, alpha)


@converters.register("aten.sub")
def subtract(b: Builder, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return _scaled_sum(b, b.subtract, x, y, alpha)


def _scaling(b: Builder, combine: Callable[..., Value], x: Operand, y: Operand) -> Value:
    # A 0-d float32 factor keeps its range beside a half tensor.
    is_mixed = len({each.dtype for each in (x, y) if isinstance(each, Value) and each.dtype.is_float}) > 1
    return in_float32(b, combine, x, y) if is_mixed else combine(*promoted(b, x, y))


@converters.register("aten.mul")
def multiply(b: Builder, x: Operand, y: Operand) -> Value:
    return _scaling(b, b.multiply, x, y)


@converters.register("aten.div", "aten.true_divide")
def divide(b: Builder, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Value:
    return _scaling(b, {None: b.divide, "floor": b.floor_divide, "trunc": b.truncate_divide}[rounding_mode], x, y)


def _binary(method: Callable[..., Value], b: Builder, x: Operand, y: Operand) -> Value:
    return method(b, *promoted(b, x, y))


def _bitwise(kind: str, b: Builder, *operands: Operand) -> Value:
    return b.bitwise(kind, *promoted(b, *operands))


_BINARY = {
    "floor_divide": Builder.floor_divide,
    "remainder": Builder.remainder,
    "fmod": Builder.fmod,
    "pow": Builder.power,
    "minimum": Builder.minimum,
    "maximum": Builder.maximum,
    "eq": Builder.equal,
    "ne": Builder.not_equal,
    "lt": Builder.less,
    "le": Builder.less_equal,
    "gt": Builder.greater,
    "ge": Builder.greater_equal,
}
_UNARY = {kind: kind for kind in MATH_FUNCTIONS} | {"neg": "negative", "round.default": "round"}

for _name, _method in _BINARY.items():
    converters.register(f"aten.{_name}")(functools.partial(_binary, _method))
for _name, _kind in _UNARY.items():
    converters.register(f"aten.{_name}")(with_kind(Builder.unary, _kind))
for _name in ("relu", "sigmoid", "tanh"):
    converters.register(f"aten.{_name}")(with_kind(Builder.activation, _name))
for _name in ("and", "or", "xor", "not"):
    converters.register(f"aten.logical_{_name}")(getattr(Builder, f"logical_{_name}"))
    converters.register(f"aten.bitwise_{_name}", f"aten.__{_name}__")(functools.partial(_bitwise, _name))


@converters.register("aten.rsqrt")
def rsqrt(b: Builder, x: Value) -> Value:
    return in_float32(b, b.rsqrt, x)


@converters.register("aten.log2")
def log2(b: Builder, x: Value) -> Value:
    return in_float32(b, lambda wide: b.divide(b.unary("log", wide), math.log(2)), x)


@converters.register("aten.log10")
def log10(b: Builder, x: Value) -> Value:
    return in_float32(b, lambda wide: b.divide(b.unary("log", wide), math.log(10)), x)


@converters.register("aten.sign")
def sign(b: Builder, x: Value) -> Value:
    if x.dtype is DType.BOOL:
        return x
    return b.where(b.unary("isnan", x), 0, b.unary("sign", x)) if x.dtype.is_float else b.unary("sign", x)


@converters.register("aten.where.self")
def where(b: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    return b.where(condition, *promoted(b, x, y))


@converters.register("aten.clamp")
def clamp(b: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    dtype = torch_result_type(*(each for each in (x, low, high) if each is not None))
    low, high = (b.cast(each, dtype) if isinstance(each, Value) else each for each in (low, high))
    return b.clamp(b.cast(x, dtype), low, high)


@converters.register("aten.hardtanh")
def hardtanh(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.activation("clip", x, alpha=low, beta=high) if x.dtype.is_float else b.clamp(x, int(low), int(high))


@converters.register("aten.leaky_relu")
def leaky_relu(b: Builder, x: Value, slope: float) -> Value:
    return b.activation("leaky_relu", x, alpha=slope)


@converters.register("aten.elu")
def elu(b: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = x if input_scale == 1 else b.where(b.greater(x, 0), x, b.multiply(x, input_scale))
    return b.activation("elu", x, alpha=alpha) if scale == 1 else b.activation("selu", x, alpha=alpha, beta=scale)


@converters.register("aten.softplus")
def softplus(b: Builder, x: Value, beta: float, threshold: float) -> Value:
    smooth = b.activation("softplus", x, alpha=1 / beta, beta=beta)
    return b.where(b.greater(b.multiply(x, beta), threshold), x, smooth)


@converters.register("aten.gelu")
def gelu(b: Builder, x: Value, *, approximate: str) -> Value:
    return b.activation("gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@converters.register("aten.hardsigmoid")
def hardsigmoid(b: Builder, x: Value) -> Value:
    return b.activation("hard_sigmoid", x, alpha=1 / 6, beta=0.5)
