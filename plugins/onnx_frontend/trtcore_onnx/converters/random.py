"""Random ops. ONNX does not say which numbers a `seed` gives, so the compiled model's own seed takes its place."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from trtcore.sdk import Builder, DType, Size, Value
from trtcore_onnx.converters.common import dtype_of, register


def _type_of(x: Value, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_of(dtype)


@register("RandomUniform")
def random_uniform(
    b: Builder, *, shape: Sequence[Size], low: float, high: float, dtype: int, seed: float | None = None
) -> Value:
    return b.random_uniform(shape, low, high, dtype_of(dtype))


@register("RandomUniformLike")
def random_uniform_like(
    b: Builder, x: Value, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Value:
    return b.random_uniform(x.shape, low, high, _type_of(x, dtype))


@register("RandomNormal")
def random_normal(
    b: Builder, *, shape: Sequence[Size], mean: float, scale: float, dtype: int, seed: float | None = None
) -> Value:
    return b.random_normal(shape, mean, scale, dtype_of(dtype))


@register("RandomNormalLike")
def random_normal_like(
    b: Builder, x: Value, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Value:
    return b.random_normal(x.shape, mean, scale, _type_of(x, dtype))


@register("Bernoulli")
def bernoulli(b: Builder, x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return b.cast(b.random_bernoulli(x.shape, x), _type_of(x, dtype))


@register("Multinomial")
def multinomial(
    b: Builder, logits: Value, *, sample_size: int, dtype: int = TensorProto.INT32, seed: float | None = None
) -> Value:
    return b.cast(b.random_categories(b.softmax(b.cast(logits, DType.FLOAT32)), sample_size), dtype_of(dtype))


@register("Dropout")
def dropout(
    b: Builder, x: Value, rate: Value | None = None, training: Value | None = None, *, ratio: float = 0, seed: int = 0
) -> list[Value]:
    if training is None or any(_is_zero(b, each) for each in (training, rate) if each is not None):
        return [x, b.full(x.shape, True)]
    share = 0.5 if rate is None else b.reshape(rate, ())
    return b.dropout(x, b.where(b.reshape(training, ()), share, 0.0))


def _is_zero(b: Builder, setting: Value) -> bool:
    return (contents := b.known_contents(setting)) is not None and not contents.any()
