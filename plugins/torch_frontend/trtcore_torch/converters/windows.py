"""Convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, Size, Value, ceil_divide, product, size_max, size_min
from trtcore_torch.converters.registry import converters

Ints = Sequence[int]


def _batched(b: Builder, x: Value, axis_count: int, apply: Callable[[Value], Value]) -> Value:
    """torch's layers also take an image with no batch axis."""
    return apply(x) if x.rank == axis_count + 2 else b.squeeze(apply(b.unsqueeze(x, 0)), 0)


def _per_axis(setting: int | Ints, axis_count: int) -> list[int]:
    settings = [setting] if isinstance(setting, int) else list(setting)
    return settings * axis_count if len(settings) == 1 else settings


@converters.register("aten.conv1d", "aten.conv2d", "aten.conv3d")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Ints,
    padding: Ints | str,
    dilations: Ints,
    groups: int,
) -> Value:
    count = weight.rank - 2
    amounts: Any = 0 if padding == "valid" else padding
    if padding == "same":
        spans = [gap * (size - 1) for gap, size in zip(_per_axis(dilations, count), weight.shape[2:], strict=True)]
        amounts = [(span // 2, span - span // 2) for span in spans]
    return _batched(
        b,
        x,
        count,
        lambda x: b.conv(x, weight, bias, strides=strides, padding=amounts, dilations=dilations, groups=groups),
    )


@converters.register("aten.convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    if not transposed:
        return conv(b, x, weight, bias, strides, padding, dilations, groups)
    return b.conv_transpose(
        x,
        weight,
        bias,
        strides=strides,
        padding=padding,
        dilations=dilations,
        groups=groups,
        output_padding=output_padding,
    )


def _overhangs(x: Value, window: Ints, strides: Ints, padding: Ints, dilations: Ints, ceil_mode: bool) -> list[Size]:
    """How far the last window reaches beyond the padding, on each axis."""
    overhangs: list[Size] = []
    for length, size, stride, amount, gap in zip(
        x.shape[-len(window) :], window, strides, padding, dilations, strict=True
    ):
        room = length + 2 * amount - gap * (size - 1) - 1
        # torch drops a last window that would start in the padding.
        last = size_min(ceil_divide(room, stride), (length + amount - 1) // stride)
        overhangs.append(size_max(last * stride - room, 0) if ceil_mode else 0)
    return overhangs


def max_pool_geometry(count: int, x: Value, *settings: Any) -> tuple[Ints, Ints, list[tuple[Size, Size]], Ints]:
    """From torch's window, strides, padding, dilations and ceil mode."""
    window, strides, padding, dilations = (
        _per_axis(each, count) for each in (settings[0], settings[1] or settings[0], *settings[2:4])
    )
    overhangs = _overhangs(x, window, strides, padding, dilations, settings[4])
    return window, strides, [(amount, amount + far) for amount, far in zip(padding, overhangs, strict=True)], dilations


def _max_pool(count: int, b: Builder, x: Value, *settings: Any) -> Value:
    window, strides, pairs, dilations = max_pool_geometry(count, x, *settings)
    return _batched(b, x, count, lambda x: b.max_pool(x, window, strides=strides, padding=pairs, dilations=dilations))


def _average_pool(
    count: int,
    b: Builder,
    x: Value,
    window: Ints,
    strides: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    window, strides, padding = (_per_axis(each, count) for each in (window, strides or window, padding))
    overhangs = _overhangs(x, window, strides, padding, [1] * count, ceil_mode)
    if counts_padding and divisor is None and any(overhang != 0 for overhang in overhangs):
        # The padding counts, but the overhang never does.
        x, padding, counts_padding = b.pad(x, [(amount, amount) for amount in padding]), [0] * count, False
    pairs = [(amount, amount + overhang) for amount, overhang in zip(padding, overhangs, strict=True)]
    counts_padding = counts_padding or divisor is not None
    mean = _batched(
        b, x, count, lambda x: b.average_pool(x, window, strides=strides, padding=pairs, counts_padding=counts_padding)
    )
    return mean if divisor is None else b.multiply(mean, b.cast(b.divide(product(window), divisor), x.dtype))


def pool_settings(geometry: Ints) -> list[Ints]:
    count = len(geometry) // 4
    return [geometry[start : start + count] for start in range(0, len(geometry), count)]


@converters.register("trtcore.pool")
def pool(b: Builder, x: Value, kind: str, geometry: Ints, ceil_mode: bool, counts_padding: bool) -> Value:
    window, strides, padding, dilations = pool_settings(geometry)
    if kind == "max":
        return _max_pool(len(window), b, x, window, strides, padding, dilations, ceil_mode)
    return _average_pool(len(window), b, x, window, strides, padding, ceil_mode, counts_padding)


def _adaptive_average_pool(b: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    return b.adaptive_average_pool(x, sizes)


for _count in (1, 2, 3):
    converters.register(f"aten.max_pool{_count}d")(functools.partial(_max_pool, _count))
    converters.register(f"aten.avg_pool{_count}d")(functools.partial(_average_pool, _count))
    converters.register(f"aten.adaptive_avg_pool{_count}d", f"aten._adaptive_avg_pool{_count}d")(_adaptive_average_pool)
