"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, Size, UnsupportedFormError, Value, size_max, size_min
from trtcore_onnx.converters.common import register

Ints = Sequence[int]
Pairs = list[tuple[Size, Size]]


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _geometry(
    b: Builder,
    x: Value,
    window: Sequence[Size],
    auto_pad: str,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> dict[str, Any]:
    count = x.rank - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    padding: list[tuple[Size, Size]] = list(zip(pads[:count], pads[count:], strict=True)) or [(0, 0)] * count
    if auto_pad.startswith("SAME"):
        padding = b.same_padding(x, window, strides=strides, dilations=dilations, lower=auto_pad != "SAME_UPPER")
    return {"strides": strides, "padding": padding, "dilations": dilations}


@register("Conv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int,
    kernel_shape: Ints = (),
    **settings: Any,
) -> Value:
    return b.conv(x, weight, bias, groups=group, **_geometry(b, x, weight.shape[2:], **settings))


@register("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    **settings: Any,
) -> Value:
    geometry = _geometry(b, x, weight.shape[2:], auto_pad="NOTSET", **settings)
    extras = output_padding or [0] * (x.rank - 2)
    for axis, length in enumerate(x.shape[2:] if output_shape or auto_pad.startswith("SAME") else ()):
        stride, gap = geometry["strides"][axis], geometry["dilations"][axis]
        full = (length - 1) * stride + extras[axis] + (weight.shape[axis + 2] - 1) * gap + 1
        surplus = full - (output_shape[axis] if output_shape else length * stride)
        before, after = _halves(size_max(surplus, 0), auto_pad)
        geometry["padding"][axis] = before, after + size_min(surplus, 0)
    return b.conv_transpose(x, weight, bias, groups=group, output_padding=extras, **geometry)


def _with_overhang(b: Builder, x: Value, window: Ints, geometry: dict[str, Any], ceil_mode: int) -> dict[str, Any]:
    return geometry | {"padding": b.ceil_mode_padding(x, window, **geometry)} if ceil_mode else geometry


@register("MaxPool")
def max_pool(
    b: Builder, x: Value, *, kernel_shape: Ints, ceil_mode: int = 0, storage_order: int = 0, **settings: Any
) -> Value:
    geometry = _with_overhang(b, x, kernel_shape, _geometry(b, x, kernel_shape, **settings), ceil_mode)
    return b.cast(b.max_pool(b.as_float(x), kernel_shape, **geometry), x.dtype)


def _window_means(b: Builder, x: Value, window: Ints, geometry: dict[str, Any]) -> Value:
    """With padding as zeros."""
    strides, padding, dilations = geometry.values()
    if max(dilations) == 1:
        return b.average_pool(x, window, strides=strides, padding=padding, counts_padding=True)
    x = b.pad(x, padding)
    for axis, (size, stride, gap) in enumerate(zip(window, strides, dilations, strict=True), 2):
        count = (x.shape[axis] - gap * (size - 1) - 1) // stride + 1
        x = b.divide(
            functools.reduce(b.add, (b.narrow(x, axis, tap * gap, count, stride) for tap in range(size))), size
        )
    return x


@register("AveragePool")
def average_pool(
    b: Builder, x: Value, *, kernel_shape: Ints, ceil_mode: int = 0, count_include_pad: int = 0, **settings: Any
) -> Value:
    geometry = _geometry(b, x, kernel_shape, **settings)
    reaching = _with_overhang(b, x, kernel_shape, geometry, ceil_mode)
    if count_include_pad:
        for (_, near), (_, far) in zip(geometry["padding"], reaching["padding"], strict=True):
            b.guards.equal(near, far, "no window may overhang, which ONNX counts as padding and its exporters do not")
    means = _window_means(b, x, kernel_shape, reaching)
    if count_include_pad or all(pair == (0, 0) for pair in reaching["padding"]):
        return means
    return b.divide(means, _window_means(b, b.full((1, 1, *x.shape[2:]), 1, x.dtype), kernel_shape, reaching))


@register("LpPool")
def lp_pool(b: Builder, x: Value, *, kernel_shape: Ints, p: int, ceil_mode: int = 0, **settings: Any) -> Value:
    if x.dtype.is_half:
        raise UnsupportedFormError("its powers could overflow half precision")
    geometry = _with_overhang(b, x, kernel_shape, _geometry(b, x, kernel_shape, **settings), ceil_mode)
    means = _window_means(b, b.power(b.unary("abs", x), p), kernel_shape, geometry)
    return b.power(b.multiply(means, math.prod(kernel_shape)), 1 / p)


@register("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.reduce("mean", x, range(2, x.rank), keepdim=True)


@register("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce("max", x, range(2, x.rank), keepdim=True)
