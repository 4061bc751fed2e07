"""Ops that bring the trailing axes of a tensor to given sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.ir import Array, Cost, Guards, Op, Shape, TensorType
from trtcore.ops.rules import need, need_floats

CUBIC_COEFFICIENT = -0.75
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_COORDINATES = ("half_pixel", "align_corners", "asymmetric")


@dataclass(frozen=True)
class _Resampling(Op):
    sizes: Shape

    def _resampled(self, guards: Guards, x: TensorType) -> TensorType:
        need(1 <= len(self.sizes) <= x.rank, "there must be a size for each of some trailing axes")
        for size in (*self.sizes, *x.shape[-len(self.sizes) :]):
            guards.require(1, "<=", size, "a resampled axis cannot be empty")
        return x.with_shape((*x.shape[: -len(self.sizes)], *self.sizes))


@dataclass(frozen=True)
class Resize(_Resampling):
    """Interpolation. Output position i reads from, by `coordinates`, with r = input size / output size:

    half_pixel `(i + 0.5) * r - 0.5`, asymmetric `i * r`, align_corners `i * (input - 1) / (output - 1)`.
    `scales`, if given, stand in for 1 / r. `nearest` floors an asymmetric position, and rounds the others half up.
    Positions are computed in float32, as the frameworks do.
    """

    name = "resize"
    mode: str
    coordinates: str
    scales: tuple[float, ...] | None = None

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.mode in _TAPS, f"the mode must be one of {', '.join(_TAPS)}")
        need(self.coordinates in _COORDINATES, f"the coordinates must be one of {', '.join(_COORDINATES)}")
        valid = self.scales is None or (len(self.scales) == len(self.sizes) and min(self.scales) > 0)
        need(valid, "there must be one positive scale for each size")
        if self.mode != "nearest":
            need_floats(x)
        return self._resampled(guards, x)

    def evaluate(self, x: Array) -> Array:
        for index, size in enumerate(self.sizes):
            axis = x.ndim - len(self.sizes) + index
            x = self._resize_axis(x, axis, self._positions(x.shape[axis], size, index))
        return x

    def _positions(self, length: int, size: Any, index: int) -> Array:
        steps: Array = np.arange(size, dtype=np.float32)
        if self.coordinates == "align_corners":
            positions: Array = steps * np.float32((length - 1) / max(size - 1, 1))
            return positions + 0.5 if self.mode == "nearest" else positions
        ratio = np.float32(1 / self.scales[index] if self.scales else length / size)
        if self.coordinates == "asymmetric":
            return steps * ratio
        return (steps + 0.5) * ratio - (0 if self.mode == "nearest" else 0.5)

    def _resize_axis(self, x: Array, axis: int, positions: Array) -> Array:
        def read(offset: int) -> Array:
            return np.asarray(np.take(x, np.floor(positions).astype(int) + offset, axis, mode="clip"))

        if self.mode == "nearest":
            return read(0)
        fraction = (positions - np.floor(positions)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if self.mode == "linear":
            return np.asarray(read(0) * (1 - fraction) + read(1) * fraction)
        return np.asarray(sum(read(offset) * _cubic_weight(np.abs(fraction - offset)) for offset in (-1, 0, 1, 2)))

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=results[0].element_count * 2 * (_TAPS[self.mode] ** len(self.sizes) - 1))


def _cubic_weight(distance: Array) -> Array:
    a = CUBIC_COEFFICIENT
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, a * (distance**3 - 5 * distance**2 + 8 * distance - 4)))


@dataclass(frozen=True)
class AdaptivePool(_Resampling):
    """Output i of n pools inputs `floor(i * length / n)` up to `ceil((i + 1) * length / n)`."""

    name = "adaptive_pool"
    kind: str

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in ("adaptive_max", "adaptive_average"), "the kind must be adaptive_max or adaptive_average")
        need_floats(x)
        return self._resampled(guards, x)

    def evaluate(self, x: Array) -> Array:
        pool: Any = np.max if self.kind == "adaptive_max" else np.mean
        sizes: Any = self.sizes
        for axis, size in enumerate(sizes, x.ndim - len(sizes)):
            length = x.shape[axis]
            windows = [range(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
            x = np.stack([pool(np.take(x, window, axis), axis) for window in windows], axis)
        return x

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=operands[0].element_count)
