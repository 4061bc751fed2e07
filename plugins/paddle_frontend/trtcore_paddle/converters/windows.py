"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, Size, UnsupportedFormError, Value, size_max, size_min
from trtcore_paddle.converters.common import Listed, channels_first, ints_in, register, sizes_in

Pairs = list[tuple[Size, Size]]


def _padding(
    b: Builder, x: Value, window: Sequence[Size], strides: list[int], paddings: list[int], algorithm: str
) -> Pairs:
    if algorithm == "SAME":
        return b.same_padding(x, window, strides=strides)
    if algorithm == "VALID":
        return [(0, 0)] * len(window)
    return list(
        zip(paddings, paddings, strict=True)
        if len(paddings) == len(window)
        else zip(paddings[::2], paddings[1::2], strict=True)
    )


@register("conv2d conv3d depthwise_conv2d")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Value:
    def apply(x: Value) -> Value:
        padding = _padding(b, x, weight.shape[2:], strides, paddings, padding_algorithm)
        return b.conv(
            x,
            weight,
            strides=strides,
            padding=padding,
            dilations=1 if padding_algorithm == "SAME" else dilations,
            groups=groups,
        )

    return channels_first(b, x, data_format, apply)


@register("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    wanted_size: Listed | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    groups: int,
    dilations: list[int],
    data_format: str,
    output_size: Sequence[int] = (),
) -> Value:
    def apply(x: Value) -> Value:
        padding = _padding(b, x, weight.shape[2:], strides, paddings, padding_algorithm)
        gaps = [1] * len(strides) if padding_algorithm == "SAME" else dilations
        extras: Any = output_padding or 0
        if wanted := (output_size if wanted_size is None else sizes_in(b, wanted_size)):
            geometry = zip(wanted, x.shape[2:], weight.shape[2:], strides, gaps, padding, strict=True)
            extras = [
                size - ((length - 1) * stride + gap * (window - 1) + 1 - sum(pair))
                for size, length, window, stride, gap, pair in geometry
            ]
        return b.conv_transpose(
            x, weight, strides=strides, padding=padding, dilations=gaps, groups=groups, output_padding=extras
        )

    return channels_first(b, x, data_format, apply)


@register("pool2d pool3d")
def pool(
    b: Builder,
    x: Value,
    kernel: Listed | None = None,
    *,
    kernel_size: Sequence[int] = (),
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Value:
    def apply(x: Value) -> Value:
        if global_pooling or adaptive:
            sizes = [1] * (x.rank - 2) if global_pooling else kernel_size if kernel is None else sizes_in(b, kernel)
            if pooling_type == "max" and any(size != 1 for size in sizes):
                raise UnsupportedFormError(
                    "this op's adaptive maximum differs between Paddle's kernels; use adaptive_max_pool2d"
                )
            return (b.adaptive_max_pool if pooling_type == "max" else b.adaptive_average_pool)(x, sizes)
        window = list(kernel_size) if kernel is None else ints_in(b, kernel)
        padding = _padding(b, x, window, strides, paddings, padding_algorithm)
        return _slide(b, x, pooling_type, window, strides, padding, ceil_mode, exclusive)

    return channels_first(b, x, data_format, apply)


def _slide(
    b: Builder,
    x: Value,
    kind: str,
    window: list[int],
    strides: list[int],
    padding: Pairs,
    ceil_mode: bool,
    exclusive: bool,
) -> Value:
    """Unlike torch, Paddle keeps a last window that lies in the padding, and a window larger than the input."""
    reaches: Pairs = []
    may_see_nothing = False
    for length, size, stride, (before, after) in zip(x.shape[2:], window, strides, padding, strict=True):
        room = length + before + after - size + (stride - 1 if ceil_mode else 0)
        b.guards.require(1 - stride, "<=", room, "the window is too large for the input")
        end = size_max(room, 0) // stride * stride + size - length - before
        reaches.append((before, size_max(end, after)))
        may_see_nothing = may_see_nothing or size_max(end, size - 1) != size - 1
    if kind == "max":
        pooled = b.max_pool(x, window, strides=strides, padding=reaches)
        return b.maximum(pooled, x.dtype.limits[0]) if may_see_nothing else pooled
    if exclusive:
        return b.average_pool(x, window, strides=strides, padding=reaches)
    # The divisor counts padding, but at the end no more of it than there is at the start.
    counted = [(before, size_min(before, after)) for before, after in reaches]
    if counted == reaches:
        return b.average_pool(x, window, strides=strides, padding=reaches, counts_padding=True)
    beyond = [(0, after - inside) for (_, after), (_, inside) in zip(reaches, counted, strict=True)]
    return b.average_pool(b.pad(x, counted), window, strides=strides, padding=beyond)


@register("max_pool2d_with_index")
def max_pool_with_index(
    b: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> Value:
    if adaptive or global_pooling:
        return b.adaptive_max_pool(x, [1, 1] if global_pooling else kernel_size)
    return _slide(
        b, x, "max", kernel_size, strides, _padding(b, x, kernel_size, strides, paddings, "EXPLICIT"), ceil_mode, True
    )


def _patches(strides: list[int], paddings: list[int], dilations: list[int]) -> dict[str, Any]:
    """The paddings are top, left, bottom and right."""
    return {"strides": strides, "padding": list(zip(paddings[:2], paddings[2:], strict=True)), "dilations": dilations}


@register("unfold")
def unfold(b: Builder, x: Value, *, kernel_sizes: list[int], **geometry: list[int]) -> Value:
    return b.unfold(x, kernel_sizes, **_patches(**geometry))


@register("fold")
def fold(b: Builder, x: Value, *, output_sizes: list[int], kernel_sizes: list[int], **geometry: list[int]) -> Value:
    return b.fold(x, output_sizes, kernel_sizes, **_patches(**geometry))
