"""Products, attention and normalisation, kept whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters

matmul = converters.register("aten.matmul", "aten.mm.default", "aten.bmm.default", "aten.mv", "aten.dot")(
    Builder.matmul
)


@converters.register("aten.linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and x.dtype.is_float and (bias is None or bias.shape == weight.shape[:1]):
        return b.linear(x, weight, bias)
    result = b.matmul(x, weight, transpose_b=True)
    return result if bias is None else b.add(result, bias)


@converters.register("aten.addmm.default", "aten.baddbmm.default", "aten.addmv")
def matmul_and_add(b: Builder, addend: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    result = b.matmul(x, y) if alpha == 1 else b.multiply(b.matmul(x, y), alpha)
    if beta == 0:  # not even a NaN in the addend counts
        return result
    return b.add(result, addend if beta == 1 else b.multiply(addend, beta))


@converters.register("aten.addbmm")
def sum_of_matmuls(b: Builder, addend: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    return matmul_and_add(b, addend, b.flatten(b.move_axis(x, 0, 1), 1), b.flatten(y, 0, 1), beta=beta, alpha=alpha)


@converters.register("aten._grouped_mm", "transformers.grouped_mm_fallback")
def grouped_matmul(
    b: Builder,
    x: Value,
    weights: Value,
    ends: Value | None,
    bias: Value | None = None,
    out_dtype: DType | None = None,
) -> Value:
    """The groups' sizes depend on data, so each row meets every group's weights, and keeps its own group's result."""
    if (
        weights.rank != 3
        or x.rank != (3 if ends is None else 2)
        or bias is not None
        or out_dtype not in (None, x.dtype)
    ):
        raise UnsupportedFormError("it needs one matrix of weights for each group of rows, no bias and no other dtype")
    products = b.matmul(x, weights)
    if ends is None:
        return products
    rows = b.iota(x.shape[0], ends.dtype)
    groups = b.reduce("sum", b.cast(b.less_equal(b.unsqueeze(ends, 1), rows), ends.dtype), 0)
    last = b.subtract(b.cast(b.tensor(weights.shape[0]), groups.dtype), 1)
    own = b.index(products, [b.minimum(groups, last), b.cast(rows, groups.dtype)])
    return b.where(b.unsqueeze(b.less_equal(groups, last), 1), own, 0)  # rows after the last end are in no group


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
    return b.softmax(b.cast(x, DType.FLOAT32) if half_to_float else x, axis)


@converters.register("aten._log_softmax")
def log_softmax(b: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return b.log_softmax(b.cast(x, DType.FLOAT32) if half_to_float else x, axis)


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
    axes, wide = [0, *range(2, x.rank)], b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    return [b.batch_norm(x, b.reduce("mean", wide, axes), b.variance(wide, axes), scale, bias, epsilon=epsilon)]


@converters.register("aten.batch_norm")
def batch_norm_in_either_mode(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Value:
    if mean is None or variance is None:
        return batch_norm_by_own_statistics(b, x, scale, bias, training, momentum, epsilon)[0]
    if training:
        raise UnsupportedFormError("it updates its statistics in training mode; call .eval() on the model")
    return b.batch_norm(x, mean, variance, scale, bias, epsilon=epsilon)


@converters.register("aten.instance_norm")
def instance_norm(b: Builder, x: Value, scale: Value | None, bias: Value | None, *settings: Any) -> Value:
    mean, variance, by_own_statistics, momentum, epsilon, cudnn = settings
    if mean is not None:
        return batch_norm_in_either_mode(b, x, scale, bias, mean, variance, by_own_statistics, momentum, epsilon, cudnn)
    if not isinstance(x.shape[1], int) and scale is None and bias is None:
        return b.layer_norm(x, axis=2, epsilon=epsilon)
    return b.instance_norm(x, scale, bias, epsilon=epsilon)


@converters.register("aten.native_group_norm")
def native_group_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> list[Value]:
    return [b.group_norm(x, groups, scale, bias, epsilon=epsilon)]


@converters.register("aten.softmax.int")
def softmax_in_dtype(b: Builder, x: Value, axis: int, dtype: DType | None) -> Value:
    return softmax(b, b.cast(x, dtype or x.dtype), axis, False)


@converters.register("aten.einsum")
def einsum(b: Builder, equation: str, operands: Sequence[Value], *, path: Sequence[int] | None) -> Value:
    result = b.einsum(equation, *operands)
    return b.cast(result, DType.BOOL) if all(each.dtype is DType.BOOL for each in operands) else result


@converters.register("aten.bilinear")
def bilinear(b: Builder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    result = b.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else b.add(result, bias)


@converters.register("aten.dist")
def distance(b: Builder, x: Value, y: Value, order: float) -> Value:
    return b.norm(b.subtract(x, y), order)


@converters.register("aten._int_mm")
def integer_matmul(b: Builder, x: Value, y: Value) -> Value:
    return b.integer_matmul(x, y)


@converters.register("aten._cdist_forward")
def distances(b: Builder, x: Value, y: Value, order: float, compute_mode: int | None) -> Value:
    return b.norm(b.subtract(b.unsqueeze(x, -2), b.unsqueeze(y, -3)), order, -1)


@converters.register(
    "aten._pdist_forward", supports=lambda x, order: None if x.type.is_static else "its operand must have a fixed shape"
)
def pairwise_distances(b: Builder, x: Value, order: float) -> Value:
    first, second = (b.gather(x, rows) for rows in np.triu_indices(x.type.shape_at({})[0], 1))
    return b.norm(b.subtract(first, second), order, -1)


@converters.register("aten._scaled_dot_product_flash_attention_for_cpu")
def flash_attention_on_the_cpu(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | None,
) -> list[Value]:
    return [attention(b, query, key, value, attn_mask, dropout, causal, scale=scale, enable_gqa=True)]


@converters.register("aten._scaled_dot_product_efficient_attention")
def efficient_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    gives_sums: bool,
    dropout: float,
    causal: bool,
    debugs: bool = False,
    *,
    scale: float | None,
) -> list[Value]:
    return [attention(b, query, key, value, mask, dropout, causal, scale=scale, enable_gqa=True)]


cudnn_attention = converters.register("aten._scaled_dot_product_cudnn_attention")(efficient_attention)


@converters.register("aten._scaled_dot_product_flash_attention.default")
def flash_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    causal: bool,
    debugs: bool,
    *,
    scale: float | None,
) -> list[Value]:
    if causal:
        b.guards.equal(query.shape[-2], key.shape[-2], "flash attention aligns a causal mask at the last key")
    return [attention(b, query, key, value, None, dropout, causal, scale=scale, enable_gqa=True)]
