"""Convolution, pooling and resampling, on [batch, channels, ...]. Each reference works place by place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trtcore.conformance.catalogue import Family, H, M, N, Values, case, integers, normal, uniform, weights
from trtcore.ir import Array

convolution, pooling, resampling = map(Family, ("convolution", "pooling", "resampling"))
Ints = tuple[int, ...]


def _links(inner: Any, window: Ints, outer: Any, strides: Ints, padding: Ints, dilations: Ints) -> Iterator[Any]:
    """(place of a window, tap in it, place that the tap covers), for the taps that lie inside `outer`."""
    for place in np.ndindex(*inner):
        for tap in np.ndindex(*window):
            covered = np.multiply(place, strides) + np.multiply(tap, dilations) - padding
            if ((covered >= 0) & (covered < outer)).all():
                yield place, tap, tuple(covered)


def _ungrouped(weight: Array, groups: int) -> Array:
    whole = np.zeros((len(weight), weight.shape[1] * groups, *weight.shape[2:]))
    for row, taps in enumerate(weight):
        first = row // (len(weight) // groups) * weight.shape[1]
        whole[row, first : first + weight.shape[1]] = taps
    return whole


def _biased(x: Array, bias: Array | None) -> Any:
    return x if bias is None else (x.swapaxes(1, -1) + bias).swapaxes(1, -1)


@convolution.op
def conv(
    x: Array, weight: Array, bias: Array | None = None, *, strides: Ints, padding: Ints, dilations: Ints, groups: int
) -> Any:
    """The weight is [outputs, inputs / groups, ...]. Each axis is padded alike on both sides."""
    window, whole = weight.shape[2:], _ungrouped(weight, groups)
    room = np.add(x.shape[2:], np.multiply(padding, 2)) - np.multiply(dilations, np.subtract(window, 1)) - 1
    result = np.zeros((len(x), len(weight), *(room // strides + 1)))
    for place, tap, covered in _links(result.shape[2:], window, x.shape[2:], strides, padding, dilations):
        result[:, :, *place] += x[:, :, *covered] @ whole[:, :, *tap].T
    return _biased(result, bias)


@convolution.op
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    groups: int,
    output_padding: Ints,
) -> Any:
    """The weight is [inputs, outputs / groups, ...]."""
    window, whole = weight.shape[2:], _ungrouped(weight, groups)
    reach = np.subtract(x.shape[2:], 1) * strides + np.subtract(window, 1) * dilations + 1
    result = np.zeros((len(x), whole.shape[1], *(reach - np.multiply(padding, 2) + output_padding)))
    for place, tap, covered in _links(x.shape[2:], window, result.shape[2:], strides, padding, dilations):
        result[:, :, *covered] += x[:, :, *place] @ whole[:, :, *tap]
    return _biased(result, bias)


def _pool_axes(x: Array, windows: list[list[list[int]]], pool: Callable[..., Any]) -> Array:
    for axis, places in enumerate(windows, 2):
        x = np.stack([pool(x.take(each, axis), axis) for each in places], axis)
    return x


def _windows(length: int, size: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> list[list[int]]:
    steps = (length + 2 * padding - dilation * (size - 1) - 1) / stride
    starts = [step * stride - padding for step in range((math.ceil if ceil_mode else math.floor)(steps) + 1)]
    return [[at for at in range(start, start + size * dilation, dilation) if 0 <= at < length] for start in starts]


@pooling.op
def max_pool(x: Array, *, window: Ints, strides: Ints, padding: Ints, dilations: Ints, ceil_mode: bool) -> Array:
    """With `ceil_mode`, a last window may reach over the edge; in no case does it start there."""
    geometry = zip(x.shape[2:], window, strides, padding, dilations, strict=True)
    return _pool_axes(x, [_windows(*each, ceil_mode) for each in geometry], np.max)


@pooling.op
def average_pool(
    x: Array, *, window: Ints, strides: Ints, padding: Ints, ceil_mode: bool, counts_padding: bool
) -> Array:
    """What a last window covers beyond the padding never counts."""
    if counts_padding:
        x, padding = np.pad(x, [(each, each) for each in (0, 0, *padding)]), (0,) * len(padding)
    geometry = zip(x.shape[2:], window, strides, padding, strict=True)
    return _pool_axes(x, [_windows(*each, 1, ceil_mode) for each in geometry], np.mean)


@pooling.op
def integer_pool(x: Array, *, reduction: str, window: int, stride: int) -> Any:
    """The `max` or `mean` of each square window of images, with no padding. A mean is rounded toward zero."""
    windows = [_windows(length, window, stride, 0, 1, False) for length in x.shape[2:]]
    if reduction == "max":
        return _pool_axes(x, windows, np.max)
    sums = _pool_axes(x, windows, np.sum)
    return np.sign(sums) * (np.abs(sums) // window**2)


def _shares(x: Array, sizes: Ints) -> list[list[list[int]]]:
    return [
        [
            [at for at in range(length) if i * length < (at + 1) * size and at * size < (i + 1) * length]
            for i in range(size)
        ]
        for length, size in zip(x.shape[2:], sizes, strict=True)
    ]


_SHARES = "Each result pools every element that overlaps its share of the axis."
pooling.define("adaptive_average_pool", lambda x, *, sizes: _pool_axes(x, _shares(x, sizes), np.mean), _SHARES)
pooling.define("adaptive_max_pool", lambda x, *, sizes: _pool_axes(x, _shares(x, sizes), np.max), _SHARES)


def _tap_weight(distance: float, mode: str) -> float:
    if mode == "linear":
        return max(1 - distance, 0)
    if distance < 1:
        return (1.25 * distance - 2.25) * distance**2 + 1
    return -0.75 * (distance - 1) * (distance - 2) ** 2 if distance < 2 else 0


@resampling.op
def resize(x: Array, *, sizes: Ints, mode: str, align_corners: bool) -> Array:
    """`nearest` reads `floor(i * length / size)`. `linear` and `cubic` (a = -0.75) match pixel centres, or corners."""
    for axis, size in enumerate(sizes, 2):
        length, mixing = x.shape[axis], np.zeros((x.shape[axis], size))
        for i in range(size):
            if mode == "nearest":
                mixing[i * length // size, i] = 1
                continue
            centre = i * (length - 1) / (size - 1) if align_corners else (i + 0.5) * length / size - 0.5
            for at in range(-2, length + 2):
                mixing[min(max(at, 0), length - 1), i] += _tap_weight(abs(at - centre), mode)
        x = (x.swapaxes(axis, -1) @ mixing).swapaxes(axis, -1)
    return x


@resampling.op
def grid_sample(x: Array, grid: Array, *, padding_mode: str, align_corners: bool) -> Any:
    """Bilinear, at the (x, y) of `grid`, which span -1 to 1. Outside lie `zeros`, or the `border`."""
    hats = []
    for length, coordinate in zip(x.shape[2:], (grid[..., 1], grid[..., 0]), strict=True):
        centre = (coordinate + 1) / 2 * (length - 1) if align_corners else (coordinate + 1) / 2 * length - 0.5
        centre = centre.clip(0, length - 1) if padding_mode == "border" else centre
        hats.append(np.maximum(1 - np.abs(centre[..., None] - np.arange(length)), 0))
    return np.einsum("nchw,nijh,nijw->ncij", x, *hats)


_DEFAULTS: dict[str, dict[str, Any]] = {
    "conv": {"dilations": 1, "groups": 1},
    "conv_transpose": {"dilations": 1, "groups": 1, "output_padding": 0},
    "max_pool": {"dilations": 1, "ceil_mode": False},
    "average_pool": {"ceil_mode": False, "counts_padding": False},
}


def _windowed(op: str, label: str, *operands: Values, **settings: Any) -> None:
    """Spells every setting out for each axis."""
    count = len(operands[0].shape) - 2
    settings = {"strides": 1, "padding": 0, **_DEFAULTS[op], **settings}
    per_axis = {name: (each,) * count for name, each in settings.items() if type(each) is int and name != "groups"}
    case(op, label, *operands, **settings | per_axis)


_LINE, _IMAGE, _VOLUME = normal(N, 4, H), normal(N, 4, H, 6), normal(N, 2, 4, M, 4)
_SQUARE, _LIT = normal(2, 4, 8, 8), uniform(1, 2, N, 2, H, 6)
_windowed("conv", "plain", _SQUARE, weights(4, 4, 3, 3))
_windowed("conv", "bias_and_padding", _IMAGE, weights(3, 4, 3, 3), weights(3), padding=1)
_windowed("conv", "settings_per_axis", _IMAGE, weights(3, 4, 3, 2), strides=(2, 1), padding=(0, 2), dilations=(1, 2))
_windowed("conv", "groups", _IMAGE, weights(6, 2, 3, 3), weights(6), groups=2)
_windowed("conv", "depthwise", _IMAGE, weights(4, 1, 3, 3), groups=4, padding=1, strides=2)
_windowed("conv", "pointwise", _IMAGE, weights(5, 4, 1, 1), weights(5))
_windowed("conv", "one_axis", _LINE, weights(3, 4, 3), weights(3), strides=2, padding=2, dilations=2)
_windowed("conv", "three_axes", _VOLUME, weights(3, 2, 2, 3, 2), padding=1)
_windowed("conv", "weights_as_inputs", _SQUARE, normal(3, 4, 3, 3), normal(3))
_windowed("conv", "float16", normal(N, 8, 6, 6, dtype="float16"), weights(8, 8, 3, 3, dtype="float16"), padding=1)
_windowed("conv_transpose", "plain", _SQUARE, weights(4, 4, 3, 3))
_windowed("conv_transpose", "doubling", _IMAGE, weights(4, 2, 3, 3), weights(2), strides=2, padding=1, output_padding=1)
_windowed("conv_transpose", "groups", _IMAGE, weights(4, 3, 2, 2), strides=2, groups=2)
_windowed("conv_transpose", "dilated", _SQUARE, weights(4, 2, 2, 3), strides=(2, 1), dilations=2)
_windowed("conv_transpose", "one_axis", _LINE, weights(4, 2, 3), strides=3)
for _name in ("max_pool", "average_pool"):
    _windowed(_name, "halving", _IMAGE, window=2, strides=2)
    _windowed(_name, "padded", uniform(-2, -1, N, 2, H, 6), window=3, strides=2, padding=1)
    _windowed(_name, "settings_per_axis", _SQUARE, window=(3, 2), strides=(1, 2), padding=(1, 0))
    _windowed(_name, "ceil_mode", _IMAGE, window=3, strides=2, ceil_mode=True)
    _windowed(_name, "one_axis", _LINE, window=3, strides=2)
    _windowed(_name, "three_axes", _VOLUME, window=2)
_windowed("max_pool", "dilated", _IMAGE, window=2, dilations=2)
_windowed("average_pool", "padding_counts", _IMAGE, window=3, strides=2, padding=1, counts_padding=True)
_windowed(
    "average_pool",
    "padding_counts_in_ceil_mode",
    _SQUARE,
    window=3,
    strides=2,
    padding=1,
    counts_padding=True,
    ceil_mode=True,
)
case("integer_pool", "max_int8", integers(-128, 20, N, 2, H, 6, dtype="int8"), reduction="max", window=3, stride=2)
for _name in ("max", "mean"):
    case("integer_pool", f"{_name}_int64", integers(-(2**40), 2**40, N, 2, H, 6), reduction=_name, window=3, stride=2)
for _name in ("adaptive_average_pool", "adaptive_max_pool"):
    case(_name, "global", _IMAGE, sizes=(1, 1))
    case(_name, "even", _SQUARE, sizes=(4, 2))
    case(_name, "uneven", normal(N, 2, 7, 6), sizes=(3, 4))
case("adaptive_average_pool", "dynamic", _IMAGE, sizes=(3, 3))
case("resize", "nearest_doubling", normal(N, 2, 3, 4), sizes=(6, 8), mode="nearest", align_corners=False)
case("resize", "nearest_uneven", _LIT, sizes=(13, 4), mode="nearest", align_corners=False)
for _mode in ("linear", "cubic"):
    case("resize", f"{_mode}_centres", _LIT, sizes=(9, 11), mode=_mode, align_corners=False)
    case("resize", f"{_mode}_corners", _LIT, sizes=(5, 9), mode=_mode, align_corners=True)
case("resize", "linear_one_axis", uniform(1, 2, N, 2, H), sizes=(9,), mode="linear", align_corners=False)
case("resize", "linear_three_axes", uniform(1, 2, 1, 2, 3, 4, 5), sizes=(4, 3, 7), mode="linear", align_corners=False)
case("grid_sample", "zeros", _LIT, uniform(-1.3, 1.3, N, 3, M, 2), padding_mode="zeros", align_corners=False)
case("grid_sample", "border", _LIT, uniform(-1.3, 1.3, N, 3, M, 2), padding_mode="border", align_corners=True)
