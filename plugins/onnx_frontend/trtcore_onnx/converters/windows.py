"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, Size, UnsupportedFormError, Value, product, size_max, size_min
from trtcore_onnx.converters.common import ints_in, register, sizes_in

Ints = Sequence[int]
Pairs = list[tuple[Size, Size]]


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def geometry_of(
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
    return b.conv(x, weight, bias, groups=group, **geometry_of(b, x, weight.shape[2:], **settings))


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
    geometry = geometry_of(b, x, weight.shape[2:], auto_pad="NOTSET", **settings)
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
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    storage_order: int = 0,
    with_indices: bool = False,
    **settings: Any,
) -> list[Value]:
    geometry = _with_overhang(b, x, kernel_shape, geometry_of(b, x, kernel_shape, **settings), ceil_mode)
    largest = b.cast(b.max_pool(b.as_float(x), kernel_shape, **geometry), x.dtype)
    if not with_indices:
        return [largest]
    order = (0, 1, *range(2, x.rank)[:: -1 if storage_order else 1])
    places = b.transpose(b.reshape(b.iota(x.type.element_count), [x.shape[axis] for axis in order]), order)
    shape = (*x.shape[:2], math.prod(kernel_shape), *largest.shape[2:])
    # Numbered from 1, so that padding is 0.
    values, places = (b.reshape(b.unfold(each, kernel_shape, **geometry), shape) for each in (x, b.add(places, 1)))
    first = b.argmax(b.logical_and(b.equal(values, b.unsqueeze(largest, 2)), b.greater(places, 0)), 2, keepdim=True)
    return [largest, b.subtract(b.squeeze(b.gather_elements(places, first, 2), 2), 1)]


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
    geometry = geometry_of(b, x, kernel_shape, **settings)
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
    geometry = _with_overhang(b, x, kernel_shape, geometry_of(b, x, kernel_shape, **settings), ceil_mode)
    means = _window_means(b, b.power(b.unary("abs", x), p), kernel_shape, geometry)
    return b.power(b.multiply(means, math.prod(kernel_shape)), 1 / p)


@register("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.reduce("mean", x, range(2, x.rank), keepdim=True)


@register("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce("max", x, range(2, x.rank), keepdim=True)


@register("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: float) -> Value:
    return b.norm(x, p, range(2, x.rank), keepdim=True)


@register("MaxUnpool")
def max_unpool(
    b: Builder, x: Value, places: Value, shape: Value | None = None, *, kernel_shape: Ints, **settings: Any
) -> Value:
    """ONNX and ONNX Runtime disagree on what the places count in, if the shape is not the one that follows."""
    strides, padding, _ = geometry_of(b, x, kernel_shape, "NOTSET", **settings).values()
    sides = zip(x.shape[2:], kernel_shape, strides, padding, strict=True)
    sizes = [*x.shape[:2], *((count - 1) * stride + size - sum(pair) for count, size, stride, pair in sides)]
    for own, given in zip(sizes, sizes_in(b, shape) if shape else sizes, strict=True):
        b.guards.equal(own, given, "its output_shape must be the one that its window gives")
    zeros = b.full([product(sizes)], 0, x.dtype)
    return b.reshape(b.scatter_elements(zeros, b.flatten(places), b.flatten(x), 0), sizes)


@register("Col2Im")
def columns_to_image(b: Builder, x: Value, image: Value, block: Value, **settings: Any) -> Value:
    sizes, window = sizes_in(b, image), ints_in(b, block)
    return b.fold(x, sizes, window, **geometry_of(b, b.full((1, 1, *sizes), False), window, "NOTSET", **settings))
