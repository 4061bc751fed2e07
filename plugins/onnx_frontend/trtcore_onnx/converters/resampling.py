"""Resizing and sampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from trtcore.sdk import (
    Builder,
    DType,
    Size,
    UnsupportedFormError,
    Value,
    bounds,
    fixed_sizes,
    normalise_axis,
    scaled_size,
)
from trtcore_onnx.converters.common import contents_of, register, sizes_in
from trtcore_onnx.converters.interpolation import Axis, extrapolated, interpolated, nearest

_NATIVE_ROUNDING = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}
_EXACT_SIZES = 1 << 24  # float32 holds every integer up to this


def _scaled(b: Builder, length: Size, scale: float) -> Size:
    """The product is a float32, as in onnxruntime and the exporters: 640 times 0.7 is 448, and not 447."""
    if not scale > 0:
        raise UnsupportedFormError(f"a scale must be positive, not {scale}")
    if isinstance(length, int) or Fraction(scale).denominator <= 64:
        if not scale.is_integer() or not b.depends_on_data(length):
            return scaled_size(length, scale, "float32")
        b.guards.require(length * int(scale), "<=", _EXACT_SIZES, "a scaled size must be exact in float32")
        return length * int(scale)
    ratio = Fraction(scale).limit_denominator(4096)
    spacing = ratio.denominator if length % ratio.denominator == 0 else 1
    every = np.arange(0, min(bounds(length)[1], _EXACT_SIZES) + 1, spacing, dtype=np.int64)
    if (np.floor(every.astype(np.float32) * np.float32(scale)) != every * ratio.numerator // ratio.denominator).any():
        raise UnsupportedFormError(f"a dynamic size times {scale} rounds unevenly; give the size itself")
    b.guards.require(length, "<=", _EXACT_SIZES, "a scaled size must be exact in float32")
    return length * ratio.numerator // ratio.denominator


@register("Resize")
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if mode not in ("nearest", "linear", "cubic"):
        raise UnsupportedFormError(f"there is no mode {mode}")
    listed, coordinates = (
        [normalise_axis(axis, x.rank) for axis in axes or range(x.rank)],
        coordinate_transformation_mode,
    )
    lengths, crops = [x.shape[axis] for axis in listed], coordinates == "tf_crop_and_resize"
    wanted, factors = _targets(b, lengths, scales, sizes, keep_aspect_ratio_policy)
    ends = b.unbind(b.cast(roi, DType.FLOAT32)) if crops and roi else []
    regions: list[tuple[Value | float, Value | float]] = [(0.0, 1.0)] * len(listed)
    regions = list(zip(ends[: len(listed)], ends[len(listed) :], strict=True)) if ends else regions
    changed = [
        Axis(number, length, size, factor, coordinates, region)
        for number, length, size, factor, region in zip(listed, lengths, wanted, factors, regions, strict=True)
        if size != length or factor not in (None, 1) or (crops and not _is_whole(b, region))
    ]
    is_plain = not antialias and (mode != "cubic" or (not exclude_outside and cubic_coeff_a == -0.75))
    if changed and is_plain and (native := _native_coordinates(b, x, changed, mode, nearest_mode)):
        by_number = {axis.number: axis for axis in changed}
        trailing = [
            by_number.get(number) or Axis(number, x.shape[number], x.shape[number], 1, "")
            for number in range(min(by_number), x.rank)
        ]
        given = None if factors[0] is None else [axis.scale or 1 for axis in trailing]
        return b.resize(x, [axis.size for axis in trailing], mode, native, given)
    if changed and mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedFormError("it interpolates integers only with the usual kernels and coordinates")
    for axis in changed:
        if mode == "nearest":
            x = nearest(b, x, axis, nearest_mode)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = interpolated(b, x, axis, cubic, bool(antialias), bool(exclude_outside))
    for axis in changed if crops else ():
        x = extrapolated(b, x, axis, extrapolation_value)
    return x


def _is_whole(b: Builder, region: Sequence[Value | float]) -> bool:
    return [b.known_contents(b.tensor(end)) for end in region] == [0, 1]


def _targets(
    b: Builder, lengths: Sequence[Size], scales: Value | None, sizes: Value | None, policy: str
) -> tuple[list[Size], list[float | None]]:
    """Each axis's new size, and its scale unless that is just the ratio of the sizes."""
    if sizes is None or sizes.shape == (0,):
        if scales is None:
            raise UnsupportedFormError("it needs scales or sizes")
        factors = contents_of(b, scales).tolist()
        return [_scaled(b, *pair) for pair in zip(lengths, factors, strict=True)], factors
    if policy == "stretch":
        return sizes_in(b, sizes), [None] * len(lengths)
    old, limits = fixed_sizes(lengths), fixed_sizes(sizes_in(b, sizes))
    ratio = {"not_larger": min, "not_smaller": max}[policy](
        limit / each for limit, each in zip(limits, old, strict=True)
    )
    return [math.floor(ratio * each + 0.5) for each in old], [float(np.float32(ratio))] * len(old)


def _native_coordinates(b: Builder, x: Value, axes: Sequence[Axis], mode: str, rounding: str) -> str | None:
    """The builder's name for them, if its `resize` reads the same places."""
    coordinates = axes[0].coordinates
    if coordinates == "pytorch_half_pixel" and all(axis.size != 1 for axis in axes):
        coordinates = "half_pixel"
    is_uneven = any(axis.scale and axis.size * axis.step[0] != axis.length * axis.step[1] for axis in axes)
    if coordinates not in _NATIVE_ROUNDING or (coordinates == "align_corners" and is_uneven):
        return None
    # In floats, the reciprocal of a larger scale could put a position before the edge that it is on.
    is_large = any((axis.scale or 1) > 32 for axis in axes)
    if mode == "nearest" and (x.type.is_static or rounding != _NATIVE_ROUNDING[coordinates] or is_large):
        return None
    for axis in axes if coordinates != axes[0].coordinates else ():
        b.guards.require(axis.size, "!=", 1, "pytorch_half_pixel samples a result of size 1 by another rule")
    return coordinates


@register("Resize-10", "Upsample-7", "Upsample-9", "Upsample-10")
def upsample(b: Builder, x: Value, listed: Value | None = None, *, mode: str, scales: Sequence[float] = ()) -> Value:
    """Nearest positions round down along an axis that grows, and up along one that shrinks, as in onnxruntime."""
    factors = contents_of(b, listed) if listed else np.array(scales, np.float32)
    passes = {"floor": np.maximum(factors, 1), "ceil": np.minimum(factors, 1)} if mode == "nearest" else {"": factors}
    for rounding, each in passes.items():
        x = resize(
            b, x, None, b.constant(each), mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
        )
    return x


@register("GridSample")
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    return b.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))
