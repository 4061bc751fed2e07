"""Reading images at places that come from data."""

from __future__ import annotations

import functools
import itertools

from trtcore.builder.control import Control
from trtcore.errors import GraphError
from trtcore.ir import DType, Size, Value
from trtcore.ops.resampling import CUBIC_COEFFICIENT


class Sampling(Control):
    def grid_sample(self, x: Value, grid: Value, mode: str, padding: str, align_corners: bool) -> Value:
        """`grid` is [batch, ..., axes]: coordinates from -1 to 1, the last axis's first.

        Modes: nearest, linear, cubic. Padding: zeros, border, reflection.
        """
        b, count = self, x.rank - 2
        if mode not in ("nearest", "linear", "cubic") or padding not in ("zeros", "border", "reflection"):
            raise GraphError(f"there is no {mode} sampling with {padding} padding")
        b.guards.equal(grid.shape[-1], count, "the grid needs a coordinate for each spatial axis")
        taps = [
            _taps(b, b.select(grid, -1, count - 1 - axis), size, mode, padding, align_corners)
            for axis, size in enumerate(x.shape[2:])
        ]
        batch, pixels = b.reshape(b.iota(x.shape[0]), (x.shape[0], *[1] * count)), b.move_axis(x, 1, -1)
        terms = []
        for corner in itertools.product(*taps):
            weight = b.unsqueeze(functools.reduce(b.multiply, (weight for _, weight in corner)), -1)
            terms.append(b.multiply(b.index(pixels, [batch, *(index for index, _ in corner)]), weight))
        return b.cast(b.move_axis(functools.reduce(b.add, terms), -1, 1), x.dtype)

    def roi_align(
        self,
        x: Value,
        boxes: Value,
        images: Value | None,
        bins: tuple[int, int],
        *,
        scale: float,
        samples: int,
        aligned: bool,
    ) -> Value:
        """Boxes are (left, top, right, bottom), each in the image that `images` numbers. With `samples` of 0 or
        less, a bin takes one sample per pixel.

        The average of bilinear samples is separable, so it is one matrix product for rows and one for columns.
        """
        b, count, (batch, channels, height, width) = self, boxes.shape[0], x.shape
        corners = b.subtract(b.multiply(b.cast(boxes, DType.FLOAT32), scale), 0.5 if aligned else 0)
        left, top, right, bottom = b.split(corners, [1] * 4, 1)
        rows = _bin_weights(b, top, bottom, bins[0], height, samples, aligned)
        columns = _bin_weights(b, left, right, bins[1], width, samples, aligned)
        if images is None:
            b.guards.equal(batch, 1, "with several images, each box needs the number of its own")
        else:
            is_owner = b.equal(b.reshape(images, (count, 1, 1, 1)), b.unsqueeze(b.iota(batch), 1))
            rows = b.flatten(b.where(is_owner, b.unsqueeze(rows, 2), 0), 2)
        strips = b.matmul(rows, b.reshape(b.move_axis(x, 1, 2), (batch * height, channels * width)))
        pooled = b.matmul(b.reshape(strips, (count, bins[0] * channels, width)), columns, transpose_b=True)
        return b.cast(b.move_axis(b.reshape(pooled, (count, bins[0], channels, bins[1])), 2, 1), x.dtype)

    def cubic_weight(self, distance: Value, is_near: bool, a: float = CUBIC_COEFFICIENT) -> Value:
        """The cubic interpolation weight of a pixel at a distance of up to 1 if `is_near`, else of 1 to 2."""
        first, *others = (a + 2, -a - 3, 0, 1) if is_near else (a, -5 * a, 8 * a, -4 * a)
        weight = self.tensor(first)
        for coefficient in others:
            weight = self.add(self.multiply(weight, distance), coefficient)
        return weight


def _taps(
    b: Sampling, coordinate: Value, size: Size, mode: str, padding: str, align_corners: bool
) -> list[tuple[Value, Value]]:
    """(index, weight) of the pixels that a coordinate reads. Those outside weigh nothing."""
    span, shift = (size - 1, 0.0) if align_corners else (size, 0.5)

    def padded(position: Value) -> Value:
        if padding == "reflection":
            period, position = b.maximum(b.as_float(2 * span), 1), b.add(position, shift)
            folded = b.subtract(position, b.multiply(b.unary("floor", b.divide(position, period)), period))
            position = b.subtract(b.minimum(folded, b.subtract(period, folded)), shift)
        return position if padding == "zeros" else b.clamp(position, 0, size - 1)

    position = b.subtract(b.multiply(b.multiply(b.add(b.cast(coordinate, DType.FLOAT32), 1), 0.5), span), shift)
    position = position if mode == "cubic" else padded(position)
    floor = b.unary("floor", position)
    fraction = b.subtract(position, floor)
    if mode == "nearest":
        places = [(b.unary("round", position), b.tensor(1.0))]
    elif mode == "linear":
        places = [(floor, b.subtract(1, fraction)), (b.add(floor, 1), fraction)]
    else:
        places = [
            (
                padded(b.add(floor, offset)),
                b.cubic_weight(b.unary("abs", b.subtract(fraction, offset)), offset in (0, 1)),
            )
            for offset in (-1, 0, 1, 2)
        ]
    # Clamping the index itself keeps a NaN coordinate from reading outside the image.
    indices = [b.clamp(b.cast(b.clamp(place, -1, size), DType.INT32), 0, size - 1) for place, _ in places]
    return [
        (index, b.where(b.equal(index, place), weight, 0))
        for index, (place, weight) in zip(indices, places, strict=True)
    ]


def _bin_weights(b: Control, start: Value, end: Value, bins: int, size: Size, samples: int, aligned: bool) -> Value:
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
