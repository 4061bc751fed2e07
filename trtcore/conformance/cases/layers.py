"""Products, attention and normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.catalogue import (
    Family,
    H,
    M,
    N,
    case,
    constant,
    given,
    integers,
    normal,
    uniform,
    weights,
)
from trtcore.ir import Array

products, norms = Family("products"), Family("normalisation")

products.define("matmul", np.matmul)
products.define("linear", lambda x, weight, bias=0: x @ weight.T + bias, "`x @ weight.T + bias`.")
products.define("einsum", lambda *operands, equation: np.einsum(equation, *operands))


@products.op
def attention(query: Array, key: Array, value: Array, mask: Array | None = None, *, causal: bool, scale: float) -> Any:
    """On [batch, heads, length, size]. A mask is bool (true attends) or added. With `causal`, query i sees keys
    0 to i. Consecutive query heads may share a key head.
    """
    shared = np.arange(query.shape[1]) * key.shape[1] // query.shape[1]
    strengths = np.exp(np.einsum("bhqd,bhkd->bhqk", query, key[:, shared]) * scale)
    if mask is not None:
        strengths = strengths * (mask if mask.dtype == bool else np.exp(mask))
    strengths = np.tril(strengths) if causal else strengths
    return strengths @ value[:, shared] / strengths.sum(-1, keepdims=True)


def _standard(x: Array, axes: tuple[int, ...], epsilon: float) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _per_channel(x: Array, factor: Array, offset: Array) -> Any:
    return np.moveaxis(np.moveaxis(x, 1, -1) * factor + offset, -1, 1)


@norms.op
def layer_norm(x: Array, weight: Array, bias: Array, *, epsilon: float) -> Any:
    """Over as many trailing axes as `weight` has."""
    return _standard(x, tuple(range(-weight.ndim, 0)), epsilon) * weight + bias


@norms.op
def rms_norm(x: Array, weight: Array, *, epsilon: float) -> Any:
    """Over the last axis."""
    return x * weight / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon)


@norms.op
def group_norm(x: Array, weight: Array, bias: Array, *, groups: int, epsilon: float) -> Any:
    parts = [_standard(part, tuple(range(1, x.ndim)), epsilon) for part in np.split(x, groups, 1)]
    return _per_channel(np.concatenate(parts, 1), weight, bias)


@norms.op
def instance_norm(x: Array, weight: Array, bias: Array, *, epsilon: float) -> Any:
    return _per_channel(_standard(x, tuple(range(2, x.ndim)), epsilon), weight, bias)


@norms.op
def batch_norm(x: Array, mean: Array, variance: Array, weight: Array, bias: Array, *, epsilon: float) -> Any:
    factor = weight / np.sqrt(variance + epsilon)
    return _per_channel(x, factor, bias - mean * factor)


case("matmul", "square", normal(4, 4), normal(4, 4))
case("matmul", "dynamic", normal(N, M), normal(M, H))
case("matmul", "constant_on_the_right", normal(N, M, 4), weights(4, 3))
case("matmul", "constant_on_the_left", weights(3, 4), normal(N, 4, 2))
case("matmul", "broadcast_batches", normal(N, 1, 2, 4), normal(3, 4, 5))
case("matmul", "vector_and_matrices", normal(4), normal(N, 4, 3))
case("matmul", "matrices_and_vector", normal(N, 3, 4), normal(4))
case("matmul", "two_vectors", uniform(0.5, 2, M), uniform(0.5, 2, M))
case("matmul", "outer", normal(M, 1), normal(1, 3))
case("matmul", "empty_inner_axis", normal(2, 0), normal(0, 3))
case("matmul", "int64", integers(-9, 9, 3, 4), integers(-9, 9, 4, 2))
case("matmul", "float16", normal(8, 16, dtype="float16"), normal(16, 8, dtype="float16"))
case("matmul", "bfloat16", normal(8, 16, dtype="bfloat16"), normal(16, 8, dtype="bfloat16"))
case("linear", "with_bias", normal(N, M, 4), weights(4, 4), weights(4))
case("linear", "without_bias", normal(N, 6), weights(3, 6))
case("linear", "vector", normal(6), weights(3, 6), weights(3))
case("linear", "weights_as_inputs", normal(2, 6), normal(3, 6), normal(3))
case("einsum", "batched_product", normal(N, 3, M), normal(N, 4, M), equation="bij,bkj->bki")
case("einsum", "three_operands", normal(2, 3), normal(3, 4), normal(4), equation="ij,jk,k->i")
case("einsum", "diagonal", normal(N, 3, 3), equation="bii->bi")
case("einsum", "ellipsis", normal(N, 2, 4), weights(3, 4), equation="...j,kj->...k")

_QUERY, _KEY = normal(N, 2, M, 8), normal(N, 2, H, 8)
_VISIBLE = given([[True, False, True, False], [False, True, True, True], [True, False, False, False]], "bool")
case("attention", "plain", _QUERY, _KEY, _KEY, causal=False, scale=8**-0.5)
case("attention", "causal", _QUERY, _QUERY, _QUERY, causal=True, scale=0.2)
case("attention", "additive_mask", _QUERY, _KEY, _KEY, normal(N, 1, M, H), causal=False, scale=0.3)
case("attention", "bool_mask", normal(1, 2, 3, 8), *[normal(1, 2, 4, 8)] * 2, _VISIBLE, causal=False, scale=0.3)
case("attention", "shared_key_heads", normal(N, 4, M, 8), _KEY, _KEY, causal=False, scale=0.3)
case("attention", "float16", *[normal(N, 2, H, 16, dtype="float16")] * 3, causal=True, scale=0.25)

case("layer_norm", "last_axis", normal(N, M, 8), weights(8), weights(8), epsilon=1e-5)
case("layer_norm", "two_axes", normal(N, 3, 4), weights(3, 4), weights(3, 4), epsilon=0.1)
case("layer_norm", "large_mean", uniform(20, 24, 3, 16), weights(16), weights(16), epsilon=1e-5)
case(
    "layer_norm",
    "float16_squares_overflow",
    normal(3, 16, dtype="float16", spread=900),
    *[weights(16, dtype="float16")] * 2,
    epsilon=1e-5,
)
case("rms_norm", "dynamic", normal(N, M, 8), weights(8), epsilon=0.1)
case("group_norm", "image", normal(N, 6, M, 3), weights(6), weights(6), groups=2, epsilon=0.1)
case("group_norm", "one_group", normal(2, 4, 5), weights(4), weights(4), groups=1, epsilon=1e-5)
case("instance_norm", "image", normal(N, 3, M, 3), weights(3), weights(3), epsilon=0.1)
_STATISTICS = weights(3), constant(uniform(0.5, 2, 3)), weights(3), weights(3)
case("batch_norm", "image", normal(N, 3, 3, 3), *_STATISTICS, epsilon=0.1)
case("batch_norm", "rows", normal(N, 3), *_STATISTICS, epsilon=1e-5)
