"""Interpolation, grid sampling and RoI alignment."""

from __future__ import annotations

import functools
import itertools
from fractions import Fraction

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, bounds, constant_of
from trtcore_paddle.converters.common import channels_first, register, sizes_in

_MOST_SIZES_TRIED = 1 << 20


def _scaled(size: Size, factor: float) -> Size:
    """`int(size * factor)` with the product in float32, if one fraction gives that over the whole range."""
    low, high = bounds(size)
    every = np.arange(low, min(high, low + _MOST_SIZES_TRIED) + 1, dtype=np.int64)
    wanted, ratio = (
        (every.astype(np.float32) * np.float32(factor)).astype(np.int64),
        Fraction(factor).limit_denominator(1000),
    )
    if isinstance(size, int):
        return int(wanted[0])
    if (ratio != factor and every[-1] < high) or (wanted != every * ratio.numerator // ratio.denominator).any():
        raise UnsupportedFormError(f"a dynamic size times {factor} rounds unevenly; give the size itself")
    return size * ratio.numerator // ratio.denominator


@register("nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp")
def interpolate(
    b: Builder,
    x: Value,
    out_size: Value | None,
    size_list: list[Value] | None,
    scale_tensor: Value | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    count, mode = x.rank - 2, {"nearest": "nearest", "bicubic": "cubic"}.get(interp_method, "linear")
    if scale_tensor is not None:
        if (given := constant_of(scale_tensor)) is None:
            raise UnsupportedFormError("the scale factor must be a constant")
        scale = list(given.flat)
    factors = None if size_list or not scale or scale[0] <= 0 else list(scale) * (count // len(scale))
    is_asymmetric = mode == "nearest" or (mode == "linear" and align_mode == 1)
    coordinates = "align_corners" if align_corners else "asymmetric" if is_asymmetric else "half_pixel"

    def apply(x: Value) -> Value:
        sizes: list[Size] = list((out_d, out_h, out_w)[-count:])
        if listed := size_list or out_size:
            sizes = sizes_in(b, listed)
        elif factors:
            sizes = [_scaled(size, factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
        for axis, size in enumerate(sizes, 2):
            if size == 1:  # Paddle then reads the first pixel, or for half-pixel cubic, half a pixel before it
                if mode == "cubic" and not align_corners:
                    raise UnsupportedFormError("a bicubic result of size 1 differs between Paddle's kernels")
                x = b.narrow(x, axis, 0, 1)
            elif coordinates == "half_pixel" and x.shape[axis] != size:
                b.guards.require(size, "!=", 1, "Paddle samples a result of size 1 by another rule")
        return b.resize(x, sizes, mode, coordinates, None if align_corners else factors)

    return channels_first(b, x, data_format, apply)


@register("grid_sample")
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    count = x.rank - 2
    taps = [
        _taps(
            b, _pixel_position(b, b.select(grid, -1, count - 1 - axis), size, padding_mode, align_corners), size, mode
        )
        for axis, size in enumerate(x.shape[2:])
    ]
    batch, pixels = b.reshape(b.iota(x.shape[0]), (x.shape[0], *[1] * count)), b.move_axis(x, 1, -1)
    terms = []
    for corner in itertools.product(*taps):
        weight = b.unsqueeze(functools.reduce(b.multiply, (weight for _, weight in corner)), -1)
        terms.append(b.multiply(b.index(pixels, [batch, *(index for index, _ in corner)]), weight))
    return b.cast(b.move_axis(functools.reduce(b.add, terms), -1, 1), x.dtype)


def _pixel_position(b: Builder, coordinate: Value, size: Size, padding_mode: str, align_corners: bool) -> Value:
    span, shift = (size - 1, 0.0) if align_corners else (size, 0.5)
    position = b.multiply(b.multiply(b.add(b.cast(coordinate, DType.FLOAT32), 1), 0.5), span)
    if padding_mode == "reflection":
        period = b.maximum(b.as_float(2 * span), 1)
        folded = b.subtract(position, b.multiply(b.unary("floor", b.divide(position, period)), period))
        position = b.minimum(folded, b.subtract(period, folded))
    position = b.subtract(position, shift)
    return position if padding_mode == "zeros" else b.clamp(position, 0, size - 1)


def _taps(b: Builder, position: Value, size: Size, mode: str) -> list[tuple[Value, Value]]:
    """(index, weight) of the pixels that a position reads. Those outside weigh nothing."""
    if mode == "nearest":
        places = [(b.unary("round", position), b.tensor(1.0))]
    else:
        floor = b.unary("floor", position)
        fraction = b.subtract(position, floor)
        places = [(floor, b.subtract(1, fraction)), (b.add(floor, 1), fraction)]
    inside = [b.clamp(place, 0, size - 1) for place, _ in places]
    return [
        (b.cast(kept, DType.INT32), b.where(b.equal(kept, place), weight, 0))
        for kept, (place, weight) in zip(inside, places, strict=True)
    ]


@register("roi_align")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    """The average of bilinear samples is separable, so it is one matrix product for rows and one for columns."""
    images, channels, height, width = x.shape
    corners = b.subtract(b.multiply(b.cast(boxes, DType.FLOAT32), spatial_scale), 0.5 if aligned else 0)
    left, top, right, bottom = b.split(corners, [1] * 4, 1)
    rows = _bin_weights(b, top, bottom, pooled_height, height, sampling_ratio, aligned)
    columns = _bin_weights(b, left, right, pooled_width, width, sampling_ratio, aligned)
    if counts is None:
        b.guards.equal(images, 1, "several images need the number of boxes of each")
    else:
        owners = b.reduce("sum", b.less_equal(b.cumulative_sum(counts, 0), b.unsqueeze(b.iota(boxes.shape[0]), 1)), 1)
        is_owner = b.equal(b.reshape(owners, (boxes.shape[0], 1, 1, 1)), b.unsqueeze(b.iota(images), 1))
        rows = b.flatten(b.where(is_owner, b.unsqueeze(rows, 2), 0), 2)
    strips = b.matmul(rows, b.reshape(b.move_axis(x, 1, 2), (images * height, channels * width)))
    bins = b.matmul(b.reshape(strips, (boxes.shape[0], pooled_height * channels, width)), columns, transpose_b=True)
    return b.cast(b.move_axis(b.reshape(bins, (boxes.shape[0], pooled_height, channels, pooled_width)), 2, 1), x.dtype)


def _bin_weights(b: Builder, start: Value, end: Value, bins: int, size: Size, samples: int, aligned: bool) -> Value:
    """[boxes, bins, size]: what each pixel weighs in each bin."""
    length = b.subtract(end, start)
    step = b.divide(length if aligned else b.maximum(length, 1), bins)
    count = b.tensor(float(samples)) if samples > 0 else b.unary("ceil", step)
    pixels = b.iota(size, DType.FLOAT32)

    def add_sample(sample: Value, weights: Value) -> list[Value]:
        within = b.add(b.iota(bins, DType.FLOAT32), b.divide(b.add(sample, 0.5), b.maximum(count, 1)))
        position = b.add(start, b.multiply(within, step))
        counts = b.logical_and(b.less(sample, count), b.equal(position, b.clamp(position, -1, size)))
        distance = b.unary("abs", b.subtract(b.unsqueeze(b.clamp(position, 0, size - 1), -1), pixels))
        hat = b.where(b.unsqueeze(counts, -1), b.activation("relu", b.subtract(1, distance)), 0)
        return [b.add(sample, 1), b.add(weights, hat)]

    most = samples if samples > 0 else b.cast(b.reduce("max", b.pad(count, [(1, 0), (0, 0)])), DType.INT64)
    weights = b.loop(add_sample, [0.0, b.full((start.shape[0], bins, size), 0.0)], trips=most)[1]
    return b.divide(weights, b.unsqueeze(b.maximum(count, 1), -1))
