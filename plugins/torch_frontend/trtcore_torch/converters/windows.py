"""Convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, Size, Value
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
        amounts = b.same_padding(x, weight.shape[2:], dilations=dilations)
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


def max_pool_geometry(
    count: int, b: Builder, x: Value, *settings: Any
) -> tuple[Ints, Ints, list[tuple[Size, Size]], Ints]:
    """From torch's window, strides, padding, dilations and ceil mode."""
    window, strides, padding, dilations = (
        _per_axis(each, count) for each in (settings[0], settings[1] or settings[0], *settings[2:4])
    )
    pairs: list[tuple[Size, Size]] = [(amount, amount) for amount in padding]
    if settings[4]:
        pairs = b.ceil_mode_padding(x, window, strides=strides, padding=pairs, dilations=dilations)
    return window, strides, pairs, dilations


def _max_pool(count: int, b: Builder, x: Value, *settings: Any) -> Value:
    window, strides, pairs, dilations = max_pool_geometry(count, b, x, *settings)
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
    window, strides, pairs, _ = max_pool_geometry(count, b, x, window, strides, padding, 1, ceil_mode)
    if counts_padding and divisor is None and any(before != after for before, after in pairs):
        # The padding counts, but what a last window reaches beyond it never does.
        x, counts_padding = b.pad(x, [(before, before) for before, _ in pairs]), False
        pairs = [(0, after - before) for before, after in pairs]
    pooled = functools.partial(b.average_pool, strides=strides, padding=pairs, counts_padding=counts_padding)
    return _batched(b, x, count, lambda x: pooled(x, window, divisor=divisor))


def pool_settings(geometry: Ints) -> list[Ints]:
    count = len(geometry) // 4
    return [geometry[start : start + count] for start in range(0, len(geometry), count)]


@converters.register("trtcore.pool")
def pool(b: Builder, x: Value, kind: str, geometry: Ints, ceil_mode: bool, counts_padding: bool) -> Value:
    window, strides, padding, dilations = pool_settings(geometry)
    if kind == "max":
        return _max_pool(len(window), b, x, window, strides, padding, dilations, ceil_mode)
    return _average_pool(len(window), b, x, window, strides, padding, ceil_mode, counts_padding)


for _count in (1, 2, 3):
    converters.register(f"aten.max_pool{_count}d")(functools.partial(_max_pool, _count))
    converters.register(f"aten.avg_pool{_count}d")(functools.partial(_average_pool, _count))
    converters.register(f"aten.adaptive_avg_pool{_count}d", f"aten._adaptive_avg_pool{_count}d")(
        Builder.adaptive_average_pool
    )
