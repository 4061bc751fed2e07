"""Random ops. They have torch's distributions, and numbers of their own."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, DType, Operand, Size, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters
from trtcore_torch.seeding import is_seeded

_OWN_NUMBERS = "and an engine cannot draw torch's own numbers; remove that, and call the compiled model's `seed`"


def _objection(*args: Any, generator: object = None, **kwargs: Any) -> str | None:
    if generator is not None:
        return f"it draws from a torch.Generator, {_OWN_NUMBERS}"
    return f"the model seeds torch's generator, {_OWN_NUMBERS}" if is_seeded.get() else None


def _register(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return converters.register(*(f"aten.{name}" for name in names.split()), supports=_objection)


def _shape_of(like: Value | Sequence[Size]) -> Sequence[Size]:
    return like.shape if isinstance(like, Value) else like


@_register("rand.default rand.generator rand_like")
def rand(b: Builder, like: Value | Sequence[Size], *, dtype: DType, generator: None = None) -> Value:
    return b.random_uniform(_shape_of(like), dtype=dtype)


@_register("randn.default randn.generator randn_like")
def randn(b: Builder, like: Value | Sequence[Size], *, dtype: DType, generator: None = None) -> Value:
    return b.random_normal(_shape_of(like), dtype=dtype)


@_register("randint")
def randint(b: Builder, *args: Any, dtype: DType, generator: None = None) -> Value:
    *low, high, shape = args
    return b.random_integers(shape, low[0] if low else 0, high, dtype)


@_register("randint_like")
def randint_like(b: Builder, x: Value, *ends: Any, dtype: DType, generator: None = None) -> Value:
    if any(isinstance(each, Value) for each in ends):
        raise UnsupportedFormError("the end of its range comes from a tensor")
    *low, high = ends
    return b.random_integers(x.shape, low[0] if low else 0, high, dtype)


@_register("uniform.default")
def uniform(b: Builder, x: Value, low: float, high: float, *, generator: None = None) -> Value:
    return b.random_uniform(x.shape, low, high, x.dtype)


@_register("normal_functional")
def normal_like(b: Builder, x: Value, mean: float, deviation: float, *, generator: None = None) -> Value:
    return b.random_normal(x.shape, mean, deviation, x.dtype)


@_register("normal.float_float")
def normal_of_shape(
    b: Builder, mean: float, deviation: float, shape: Sequence[Size], *, dtype: DType, generator: None = None
) -> Value:
    return b.random_normal(shape, mean, deviation, dtype)


@_register("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def normal(b: Builder, mean: Operand, deviation: Operand, *, generator: None = None) -> Value:
    like = b.broadcast(*b.promote(mean, deviation))[0]
    return b.random_normal(like.shape, mean, deviation, like.dtype)


@_register("log_normal.default")
def log_normal(b: Builder, x: Value, mean: float, deviation: float, *, generator: None = None) -> Value:
    return b.cast(b.unary("exp", b.random_normal(x.shape, mean, deviation)), x.dtype)


@_register("exponential.default")
def exponential(b: Builder, x: Value, rate: float, *, generator: None = None) -> Value:
    # Gumbel noise takes the logarithm, so float16 must not round to 0.
    least = 2.0**-24 if x.dtype is DType.FLOAT16 else 0.0
    return b.cast(b.maximum(b.divide(b.random_exponential(x.shape), rate), least), x.dtype)


@_register("geometric.default")
def geometric(b: Builder, x: Value, probability: float, *, generator: None = None) -> Value:
    return b.cast(b.unary("ceil", b.divide(b.random_exponential(x.shape), -math.log1p(-probability))), x.dtype)


@_register("cauchy.default")
def cauchy(b: Builder, x: Value, median: float, scale: float, *, generator: None = None) -> Value:
    angle = b.random_uniform(x.shape, -math.pi / 2, math.pi / 2)
    return b.cast(b.add(b.multiply(b.unary("tan", angle), scale), median), x.dtype)


@_register("bernoulli.default bernoulli.p bernoulli.Tensor")
def bernoulli(b: Builder, x: Value, probability: Operand | None = None, *, generator: None = None) -> Value:
    return b.cast(b.random_bernoulli(x.shape, x if probability is None else probability), x.dtype)


@_register("multinomial.default")
def multinomial(b: Builder, weights: Value, count: Size, replacement: bool, *, generator: None = None) -> Value:
    return b.random_categories(weights, count, replacement=replacement)


@_register("randperm.default randperm.generator")
def randperm(b: Builder, length: Size, *, dtype: DType, generator: None = None) -> Value:
    return b.cast(b.random_permutation(length), dtype)


@converters.register("aten.native_dropout")
def native_dropout(b: Builder, x: Value, probability: float, training: bool | None) -> list[Value]:
    if training is False or not probability:
        return [x]
    if reason := _objection():
        raise UnsupportedFormError(reason)
    warnings.warn("dropout is in training mode, and so is random; if that is not meant, call .eval()", stacklevel=1)
    return b.dropout(x, probability)


@converters.register("aten.dropout")
def dropout(b: Builder, x: Value, probability: float, training: bool) -> Value:
    return native_dropout(b, x, probability, training)[0]
