"""The norms, activations and matmuls that ONNX Runtime's optimisers fuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value, normalise_axis
from trtcore_onnx.converters import layers, windows
from trtcore_onnx.converters.common import converters, register

# The attributes of each activation that a fused op lists by position.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _plus(b: Builder, x: Value, *addends: Value | None) -> Value:
    return functools.reduce(b.add, filter(None, addends), x)


def _activated(b: Builder, x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    if activation not in _ACTIVATIONS:
        raise UnsupportedFormError(f"its activation must be one of {', '.join(_ACTIVATIONS)}, not {activation}")
    settings = dict(zip(_ACTIVATIONS[activation], parameters, strict=False))
    result: Value = converters.convert(activation, b, [x], settings)
    return result


@register("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.activation("gelu_erf", _plus(b, x, bias))


@register("com.microsoft.FastGelu")
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.activation("gelu_tanh", _plus(b, x, bias))


@register("com.microsoft.QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.silu(x) if alpha == 1 else b.multiply(x, b.activation("sigmoid", b.multiply(x, alpha)))


@register("com.microsoft.BiasSplitGelu")
def gated_gelu(b: Builder, x: Value, bias: Value) -> Value:
    value, gate = b.split(b.add(x, bias), [x.shape[-1] // 2] * 2, -1)
    return b.multiply(value, gelu(b, gate))


@register("com.microsoft.BiasAdd")
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return _plus(b, x, bias, skip)


@register("com.microsoft.GemmFastGelu")
def matmul_and_gelu(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return fast_gelu(b, b.matmul(x, weight), bias)


@register("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    x, y = (b.move_axis(each, 0, -2) if moves else each for each, moves in ((x, transBatchA), (y, transBatchB)))
    result = b.matmul(x, y, bool(transA), bool(transB))
    return result if alpha == 1 else b.multiply(result, alpha)


@register("com.microsoft.FusedGemm")
def gemm(
    b: Builder,
    *operands: Any,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **settings: Any,
) -> Value:
    return _activated(b, layers.gemm(b, *operands, **settings), activation, (activation_alpha, activation_beta))


@register("com.microsoft.FusedConv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **settings: Any,
) -> Value:
    result = _plus(b, windows.conv(b, x, weight, bias, **{"group": 1, "auto_pad": "NOTSET", **settings}), addend)
    return _activated(b, result, activation, activation_params) if activation else result


@register("com.microsoft.NhwcConv")
def channels_last_conv(b: Builder, x: Value, weight: Value, bias: Value | None = None, **settings: Any) -> Value:
    return b.move_axis(conv(b, b.move_axis(x, -1, 1), b.move_axis(weight, -1, 1), bias, **settings), 1, -1)


@register("SimplifiedLayerNormalization")
def rms_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide = b.cast(x, DType.FLOAT32)
    mean_square = b.reduce("mean", b.multiply(wide, wide), range(normalise_axis(axis, x.rank), x.rank), keepdim=True)
    x = x if x.dtype == scale.dtype else wide
    result = b.rms_norm(x, b.broadcast_to(b.cast(scale, x.dtype), x.shape[axis:]), axis=axis, epsilon=epsilon)
    return [b.cast(result, scale.dtype), b.rsqrt(b.add(mean_square, epsilon))]


@register("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _plus(b, x, bias, skip)
    return [*layers.layer_norm(b, total, scale, shift, epsilon=epsilon), total]


@register("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _plus(b, x, bias, skip)
    result, inverse = rms_norm(b, total, scale, epsilon=epsilon)
    return [result, b.full(inverse.shape, 0.0), inverse, total]


@register("com.microsoft.EmbedLayerNormalization")
def embed_and_norm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """The second result is the number of tokens that each row of the mask keeps."""
    placed = b.gather(positions, position_ids) if position_ids else b.narrow(positions, 0, 0, ids.shape[1])
    total = _plus(b, b.gather(words, ids), segment_ids and segments and b.gather(segments, segment_ids), placed)
    counts = b.reduce("sum", b.cast(b.equal(mask, 1), DType.INT32), 1) if mask else b.full(ids.shape[:1], 0)
    return [b.layer_norm(total, scale, shift, epsilon=epsilon), b.cast(counts, DType.INT32), total]


@register("com.microsoft.QEmbedLayerNormalization")
def embed_levels_and_norm(b: Builder, *operands: Any, epsilon: float = 1e-12) -> list[Value]:
    grids = zip(operands[2:7], operands[8:13], operands[13:18], strict=True)
    tables: list[Any] = [grid[0] and b.dequantize(*grid) for grid in grids]
    arguments = [*operands[:2], *tables, operands[7]]
    return embed_and_norm(b, *arguments, epsilon=epsilon)[:2]


@register("com.microsoft.GroupNorm")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Value:
    channels, (scale, shift) = -1 if channels_last else 1, (b.cast(each, x.dtype) for each in (scale, shift))
    result = b.group_norm(b.move_axis(x, channels, 1), groups, scale, shift, epsilon=epsilon)
    return b.move_axis(b.silu(result) if activation else result, 1, channels)


@register("com.microsoft.SkipGroupNorm")
def skip_group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 1,
    **settings: Any,
) -> list[Value]:
    if not channels_last:
        raise UnsupportedFormError("its channels must be last")
    total = _plus(b, x, bias, b.unsqueeze(skip, (1, 2)) if skip.rank == 2 else skip)
    return [group_norm(b, total, scale, shift, **settings), total]
