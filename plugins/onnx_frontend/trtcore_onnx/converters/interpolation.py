"""Resizing along one axis by gathers, for the kernels and coordinates that the builder's `resize` lacks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from trtcore.sdk import Builder, DType, Operand, Size, UnsupportedFormError, Value, size_max, size_min

_MOST_TAPS = 4096


@dataclass(frozen=True)
class Axis:
    """`scale` is the one that the model gives, if it gives no size. `region` is the part to crop, from 0 to 1."""

    number: int
    length: Size
    size: Size
    scale: float | None
    coordinates: str
    region: tuple[Operand, Operand] = (0.0, 1.0)

    @property
    def step(self) -> tuple[Size, Size]:
        """The distance between samples, as a numerator and a denominator."""
        return (self.length, self.size) if self.scale is None else Fraction(self.scale).as_integer_ratio()[::-1]


def _exact_positions(b: Builder, axis: Axis) -> tuple[Value, Size] | None:
    """Where each result is read, as integer numerators and their denominator."""
    places, (over, under) = b.iota(axis.size), axis.step
    centres = b.multiply(b.add(b.multiply(places, 2), 1), over)
    match axis.coordinates:
        case "asymmetric":
            return b.multiply(places, over), under
        case "tf_half_pixel_for_nn":
            return centres, 2 * under
        case "half_pixel":
            return b.subtract(centres, under), 2 * under
        case "pytorch_half_pixel":
            return b.multiply(b.subtract(centres, under), size_min(axis.size - 1, 1)), 2 * under
        case "half_pixel_symmetric":
            return b.add(centres, (axis.length - 1) * under - axis.size * over), 2 * under
        case "align_corners":
            if axis.scale is not None and axis.size * over != axis.length * under:
                raise UnsupportedFormError("ONNX and ONNX Runtime differ on align_corners for such scales")
            return b.multiply(places, axis.length - 1), size_max(axis.size - 1, 1)
        case "tf_crop_and_resize":
            return None
    raise UnsupportedFormError(f"there are no {axis.coordinates} coordinates")


def _positions(b: Builder, axis: Axis) -> Value:
    if (exact := _exact_positions(b, axis)) is not None:
        return b.divide(*exact)
    start, stop = axis.region
    shares = b.where(b.equal(axis.size, 1), 0.5, b.divide(b.iota(axis.size), size_max(axis.size - 1, 1)))
    return b.multiply(b.add(b.multiply(shares, b.subtract(stop, start)), start), axis.length - 1)


def nearest(b: Builder, x: Value, axis: Axis, rounding: str) -> Value:
    """Positions are exact fractions where they can be, so those on an edge go the way that the rounding says."""
    over, under = _exact_positions(b, axis) or (_positions(b, axis), 1)
    sign = {"floor": 1, "round_prefer_ceil": 1, "ceil": -1, "round_prefer_floor": -1}[rounding]
    doubled = b.add(b.multiply(over, 2 * sign), under if rounding.startswith("round") else 0)
    places = b.multiply(b.cast(b.floor_divide(doubled, 2 * under), DType.INT64), sign)
    places = b.clamp(places, 0, axis.length - 1)
    known, length, size = b.known_contents(places), axis.length, axis.size
    is_multiple = isinstance(length, int) and isinstance(size, int) and size % length == 0
    if is_multiple and known is not None and known.tolist() == [place * length // size for place in range(len(known))]:
        return b.repeat(x, size // length, axis.number)
    return b.gather(x, places, axis.number)


def interpolated(
    b: Builder, x: Value, axis: Axis, cubic: float | None, antialias: bool, excludes_outside: bool
) -> Value:
    """Linear, or cubic with this coefficient. Antialiasing stretches the kernel by the step, where that is over 1."""
    stretch = 1.0
    if antialias:
        over, under = axis.step
        if not isinstance(over, int) or not isinstance(under, int):
            raise UnsupportedFormError("antialiasing needs fixed sizes, or a scale")
        stretch = max(over / under, 1)
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    if 2 * reach > _MOST_TAPS:
        raise UnsupportedFormError(f"its kernel would have more than {_MOST_TAPS} taps")
    positions = b.unsqueeze(_positions(b, axis), 1)
    taps = b.add(b.cast(b.unary("floor", positions), DType.INT64), b.arange(1 - reach, reach + 1))
    distances = b.divide(b.unary("abs", b.subtract(taps, positions)), stretch)
    if cubic is None:
        weights = b.activation("relu", b.subtract(1, distances))
    else:
        near, far = (b.cubic_weight(b.minimum(distances, 2), is_near, cubic) for is_near in (True, False))
        weights = b.where(b.less_equal(distances, 1), near, far)
    places = b.clamp(taps, 0, axis.length - 1)
    weights = b.where(b.equal(places, taps), weights, 0) if excludes_outside else weights
    weights = b.divide(weights, b.reduce("sum", weights, 1, keepdim=True))
    weights = b.reshape(weights, (*weights.shape, *[1] * (x.rank - 1 - axis.number)))
    return b.cast(b.reduce("sum", b.multiply(b.gather(x, places, axis.number), weights), axis.number + 1), x.dtype)


def extrapolated(b: Builder, x: Value, axis: Axis, fill: float) -> Value:
    positions = b.reshape(_positions(b, axis), (axis.size, *[1] * (x.rank - 1 - axis.number)))
    return b.where(b.equal(positions, b.clamp(positions, 0, axis.length - 1)), x, b.constant(fill, x.dtype))
