"""Random ops. They have Paddle's distributions, and numbers of their own."""

from __future__ import annotations

import warnings

from trtcore.sdk import Builder, UnsupportedFormError, Value
from trtcore_paddle.converters.common import Listed, register, scalar_in, sizes_in


def _refuse_own_seed(is_seeded: object) -> None:
    if is_seeded:
        raise UnsupportedFormError(
            "with a seed it gives the same numbers at each call, and an engine cannot draw Paddle's own; "
            "remove the seed, and call the compiled model's `seed`"
        )


@register("uniform")
def uniform(b: Builder, shape: Listed, low: Value, high: Value, *, dtype: str, seed: int) -> Value:
    _refuse_own_seed(seed)
    return b.random_uniform(sizes_in(b, shape), scalar_in(b, low), scalar_in(b, high), dtype)


@register("gaussian")
def gaussian(b: Builder, shape: Listed, *, mean: float, std: float, seed: int, dtype: str) -> Value:
    _refuse_own_seed(seed)
    return b.random_normal(sizes_in(b, shape), mean, std, dtype)


@register("randint")
def randint(b: Builder, shape: Listed, *, low: int, high: int, dtype: str) -> Value:
    return b.random_integers(sizes_in(b, shape), low, high, dtype)


@register("bernoulli")
def bernoulli(b: Builder, x: Value) -> Value:
    return b.cast(b.random_bernoulli(x.shape, x), x.dtype)


@register("multinomial")
def multinomial(b: Builder, weights: Value, count: Value, *, replacement: bool) -> Value:
    return b.random_categories(weights, sizes_in(b, count)[0], replacement=replacement)


@register("randperm")
def randperm(b: Builder, *, n: int, dtype: str) -> Value:
    return b.cast(b.random_permutation(n), dtype)


@register("dropout")
def dropout(
    b: Builder, x: Value, seed_tensor: Value | None, p: Value, *, is_test: bool, mode: str, seed: int, fix_seed: bool
) -> Value:
    rate, rescales = scalar_in(b, p), mode == "upscale_in_train"
    if is_test or rate == 0:
        return x if rescales else b.multiply(x, b.subtract(1, rate) if isinstance(rate, Value) else 1 - rate)
    _refuse_own_seed(fix_seed or seed_tensor)
    warnings.warn("dropout is in training mode, and so is random; if that is not meant, call .eval()", stacklevel=1)
    return b.dropout(x, rate, rescales=rescales)[0]
