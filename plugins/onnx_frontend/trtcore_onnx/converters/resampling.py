"""Resizing and sampling."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from trtcore.sdk import Builder, Size, UnsupportedFormError, Value, normalise_axis, scaled_size
from trtcore_onnx.converters.common import contents_of, register, sizes_in

_HALF = Fraction(1, 2)
_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - _HALF),
    "round_prefer_ceil": lambda position: math.floor(position + _HALF),
}
_NATIVE_ROUNDING = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}


def _scaled(length: Size, scale: float) -> Size:
    """The product is a float32, as in onnxruntime and the exporters: 640 times 0.7 is 448, and not 447."""
    if not isinstance(length, int) and Fraction(scale).denominator > 64:
        raise UnsupportedFormError(f"a dynamic size times {scale} rounds unevenly; give the size itself")
    return scaled_size(length, scale, "float32")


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
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if (
        antialias
        or keep_aspect_ratio_policy != "stretch"
        or (mode == "cubic" and (exclude_outside or cubic_coeff_a != -0.75))
    ):
        raise UnsupportedFormError("antialiasing, a kept aspect ratio and other cubic kernels are not converted")
    listed = [normalise_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes is None:
        assert scales is not None
        factors = dict(zip(listed, contents_of(b, scales).tolist(), strict=True))
        wanted = {axis: _scaled(x.shape[axis], factor) for axis, factor in factors.items()}
    else:
        factors, wanted = {}, dict(zip(listed, sizes_in(b, sizes), strict=True))
    changed = [axis for axis in listed if wanted[axis] != x.shape[axis] or factors.get(axis, 1) != 1]
    if not changed:
        return x
    resized, coordinates = range(min(changed), x.rank), coordinate_transformation_mode
    lengths = [wanted.get(axis, x.shape[axis]) for axis in resized]
    if coordinates == "pytorch_half_pixel":
        coordinates = "half_pixel"
        for axis in changed:
            b.guards.require(wanted[axis], "!=", 1, "pytorch_half_pixel samples a result of size 1 by another rule")
    are_even = (_scaled(x.shape[axis] * 64, factor) == wanted[axis] * 64 for axis, factor in factors.items())
    if coordinates not in _NATIVE_ROUNDING or (coordinates == "align_corners" and not all(are_even)):
        raise UnsupportedFormError(
            f"{coordinates} coordinates are not converted{' for such scales' * (coordinates in _NATIVE_ROUNDING)}"
        )
    if mode == "nearest" and (x.type.is_static or nearest_mode != _NATIVE_ROUNDING[coordinates]):
        for axis in changed:
            x = _nearest(b, x, axis, wanted[axis], factors.get(axis), coordinates, nearest_mode)
        return x
    return b.resize(x, lengths, mode, coordinates, [factors.get(axis, 1) for axis in resized] if factors else None)


def _nearest(
    b: Builder, x: Value, axis: int, size: Size, scale: float | None, coordinates: str, rounding: str
) -> Value:
    """Positions are exact fractions here, so those on an edge go the way that the rounding says."""
    length = x.shape[axis]
    if not isinstance(length, int) or not isinstance(size, int):
        raise UnsupportedFormError(f"{rounding} rounding of {coordinates} coordinates needs fixed sizes")
    step = Fraction(length, size) if scale is None else 1 / Fraction(scale)
    step = Fraction(length - 1, max(size - 1, 1)) if coordinates == "align_corners" else step
    shift = _HALF if coordinates == "half_pixel" else Fraction(0)
    places = np.clip([_ROUNDINGS[rounding]((place + shift) * step - shift) for place in range(size)], 0, length - 1)
    if size % length == 0 and np.array_equal(places, np.arange(size) * length // size):
        return b.repeat(x, size // length, axis)
    return b.gather(x, places, axis)


@register("GridSample")
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    return b.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))
