"""Products, attention and normalisation, kept whole."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters


@converters.register("aten.linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and x.dtype.is_float and (bias is None or bias.shape == weight.shape[:1]):
        return b.linear(x, weight, bias)
    result = b.matmul(x, weight, transpose_b=True)
    return result if bias is None else b.add(result, bias)


@converters.register("aten.matmul", "aten.mm.default", "aten.bmm.default", "aten.mv", "aten.dot")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@converters.register("aten.addmm.default", "aten.baddbmm.default")
def matmul_and_add(b: Builder, addend: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    result = b.matmul(x, y) if alpha == 1 else b.multiply(b.matmul(x, y), alpha)
    if beta == 0:  # not even a NaN in the addend counts
        return result
    return b.add(result, addend if beta == 1 else b.multiply(addend, beta))


@converters.register("aten.scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | Value | None,
    enable_gqa: bool,
) -> Value:
    if dropout:
        raise UnsupportedFormError("attention with dropout is random; call .eval() on the model")
    if not isinstance(causal, bool):
        raise UnsupportedFormError("whether the attention is causal depends on a dynamic size")
    if isinstance(scale, Value):
        query, scale = b.multiply(query, b.cast(scale, query.dtype)), 1
    if mask is not None and mask.dtype.is_float:
        mask = b.cast(mask, query.dtype)
    return b.attention(query, key, value, mask, scale=scale, causal=causal)


@converters.register("aten._softmax")
def softmax(b: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return b.reshape(b.softmax(b.with_rank(b.cast(x, DType.FLOAT32) if half_to_float else x, 1), axis), x.shape)


@converters.register("aten._log_softmax")
def log_softmax(b: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return b.reshape(b.log_softmax(b.with_rank(b.cast(x, DType.FLOAT32) if half_to_float else x, 1), axis), x.shape)


@converters.register("aten.layer_norm")
def layer_norm(
    b: Builder, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: float, cudnn: bool
) -> Value:
    return b.layer_norm(x, scale, bias, axis=-len(shape), epsilon=epsilon)


@converters.register("aten.native_layer_norm")
def native_layer_norm(
    b: Builder, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    return [layer_norm(b, x, shape, scale, bias, epsilon, False)]


@converters.register("aten.rms_norm")
def rms_norm(b: Builder, x: Value, shape: Sequence[Size], scale: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        epsilon = float(np.finfo(np.float64 if x.dtype is DType.FLOAT64 else np.float32).eps)
    return b.rms_norm(x, scale, axis=-len(shape), epsilon=epsilon)


@converters.register("aten.group_norm")
def group_norm(
    b: Builder, x: Value, groups: int, scale: Value | None, bias: Value | None, epsilon: float, cudnn: bool
) -> Value:
    return b.group_norm(x, groups, scale, bias, epsilon=epsilon)


@converters.register("aten._native_batch_norm_legit_no_training")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    return [b.batch_norm(x, mean, variance, scale, bias, epsilon=epsilon)]


@converters.register("aten._native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, training: bool, momentum: float, epsilon: float
) -> list[Value]:
    """Instance norm arrives as this."""
    axes, wide = [0, *range(2, x.rank)], b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    return [b.batch_norm(x, b.reduce("mean", wide, axes), b.variance(wide, axes), scale, bias, epsilon=epsilon)]
