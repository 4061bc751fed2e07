"""Layers whose weights, or both operands, arrive as levels."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.builder.core import DTypeLike, Operand, normalise_axis
from trtcore.builder.dequantised import levels_behind
from trtcore.builder.quantisation import Quantisation
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import Array, DType, Op, Value
from trtcore.ops.quantisation import LEVELS, Int8MatMul

_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 128  # of those that TensorRT has kernels for
_EXACT_SUMS = 2**24  # float32 holds every integer up to this
_SHRINK = 2.0**-8  # of both operands of an integer convolution, so that its sums stay in fp16's range


class QuantisedLayers(Quantisation):
    def __init__(self) -> None:
        super().__init__()
        self._offset_weights: dict[Value, tuple[Value, Array]] = {}  # each one's symmetric part, and blocks' offsets

    def quantised_weight(
        self,
        levels: Array,
        steps: Array,
        zero_points: Array | float = 0,
        *,
        format: str,
        axis: int | None = None,
        block: int | None = None,
        dtype: DTypeLike = DType.FLOAT32,
        offsets: Array | float = 0,
    ) -> Value:
        """`(levels - zero_points) * steps + offsets`. As the matrix of a matmul, it keeps its format in the engine.

        The levels are int8, int4 or fp8. The other three are single, or vectors along `axis`, or with `block` have the
        levels' shape but one entry for each block along `axis`. Steps may be 0 or negative, and zero points fractions.
        """
        if format not in LEVELS:
            raise GraphError(f"the format must be one of {', '.join(LEVELS)}, not {format!r}")
        levels = levels.astype(np.float32)
        if levels.size and not LEVELS[format][0] <= levels.min() <= levels.max() <= LEVELS[format][1]:
            raise GraphError(f"the levels of {format} are from {LEVELS[format][0]} to {LEVELS[format][1]}")
        axis = None if axis is None else normalise_axis(axis, levels.ndim)
        steps, zeros, offsets = (_fitted(levels, each, axis, block) for each in (steps, zero_points, offsets))
        offsets = offsets - zeros * steps
        is_plain = not offsets.any() and (format == "fp8" or (steps >= 0).all())
        if levels.ndim == 2 and not block and axis is not None and (format == "int4" or not is_plain):
            axis = 1 - axis
            block = levels.shape[axis]

        def spread(grid: Array, size: int | None) -> Array:
            return grid.repeat(size, axis).take(range(levels.shape[axis or 0]), axis) if size else grid

        size = block and math.gcd(block, levels.shape[axis or 0], _LARGEST_BLOCK)
        if levels.ndim != 2 or not levels.size or not (size >= _SMALLEST_BLOCK if size else is_plain):
            return self.constant(levels * spread(steps, block) + spread(offsets, block), dtype)
        if block and size and size != block:
            count = levels.shape[axis or 0] // size
            steps, offsets = (each.repeat(block // size, axis).take(range(count), axis) for each in (steps, offsets))
        if size and format != "fp8":
            moves = _centring(levels, steps, offsets, LEVELS[format], axis or 0, size)
            levels, offsets = levels + spread(moves, size), offsets - moves * steps
        # A negative step mirrors the levels. Those of integers then fit again if they move down by 1.
        shifts = (steps < 0) & (format != "fp8")
        offsets = offsets + np.abs(steps) * shifts
        values = (levels * spread(np.sign(steps), size) - spread(shifts, size)) * spread(np.abs(steps), size)
        positive = np.where(steps == 0, np.float32(1), np.abs(steps))
        shape = positive.shape if size else () if positive.size == 1 else (-1,)
        op = ops.QuantizeDequantize(format, positive.reshape(shape), axis if shape else None, size or None, True)
        symmetric = self.emit(op, self.constant(values, dtype))
        if not offsets.any():
            return symmetric
        assert axis is not None
        assert size
        blocks = self.reshape(symmetric, (*offsets.shape[: axis + 1], size, *offsets.shape[axis + 1 :]))
        whole = self.reshape(self.add(blocks, self.constant(np.expand_dims(offsets, axis + 1), dtype)), levels.shape)
        self._offset_weights[whole] = symmetric, offsets
        return whole

    def matmul(self, a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Value:
        """NumPy's `matmul`. A vector ignores its transpose flag."""
        if transpose_a or not isinstance(a, Value) or not isinstance(b, Value):
            return super().matmul(a, b, transpose_a, transpose_b)
        return self._by_levels(a, b, transpose_b) or super().matmul(a, b, False, transpose_b)

    def integer_matmul(self, x: Value, y: Value, x_zero: Operand = 0, y_zero: Operand = 0) -> Value:
        """`(x - x_zero) @ (y - y_zero)` of 8-bit integers, exactly, in int32.

        A zero point broadcasts to its operand, and does not vary along the axis that is summed.
        """
        left, left_zero = self._signed(self.unsqueeze(x, 0) if x.rank == 1 else x, x_zero)
        right, right_zero = self._signed(self.unsqueeze(y, 1) if y.rank == 1 else y, y_zero)
        result = self.emit(Int8MatMul(), left, right)
        weights, zeros = self.known_contents(right), self.known_contents(right_zero)
        if weights is None:
            columns = self.reduce("sum", self.cast(right, DType.INT32), -2, keepdim=True)
        else:
            columns = self.constant(weights.sum(-2, np.int32, keepdims=True))
        columns = self.subtract(columns, self.multiply(right_zero, self.tensor(right.shape[-2], DType.INT32)))
        if (known := self.known_contents(left_zero)) is None or known.any():
            result = self.subtract(result, self.multiply(left_zero, columns))
        if zeros is None or zeros.any():
            rows = self.reduce("sum", self.cast(left, DType.INT32), -1, keepdim=True)
            result = self.subtract(result, self.multiply(rows, right_zero))
        return self.squeeze(result, [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1])

    def integer_conv(
        self, x: Value, weight: Value, x_zero: Operand = 0, weight_zero: Operand = 0, **geometry: Any
    ) -> Value:
        """`conv(x - x_zero, weight - weight_zero, **geometry)` of 8-bit integers, in int32.

        It is computed in floats: exactly in float32, and to their precision in halves.
        """
        x, weight = (
            self.multiply(self.cast(self.subtract(self.cast(levels, DType.INT32), zero), DType.FLOAT32), _SHRINK)
            for levels, zero in (self._signed(x, x_zero), self._signed(weight, weight_zero))
        )
        channels, known = weight.shape[1], self.known_contents(weight)
        if not isinstance(channels, int) or not weight.type.is_static:
            raise UnsupportedFormError("the weight of an integer convolution must have a fixed shape")
        sizes = np.ones((1, *weight.type.shape_at({})[1:]), np.float32) if known is None else np.abs(known)
        reach = sizes.sum(tuple(range(2, weight.rank))) / _SHRINK**2
        step = channels
        while step and np.add.reduceat(reach, range(0, channels, step), 1).max(initial=0) > _EXACT_SUMS:
            step = -(-step // 2) if step > 1 else 0
        if not step:
            raise UnsupportedFormError("the window of an integer convolution is too large for exact sums")
        grouped = self.reshape(x, (x.shape[0], geometry.get("groups", 1), channels, *x.shape[2:]))
        parts = []
        for start in range(0, channels, step):
            part = x if step == channels else self.flatten(self.slice(grouped, 2, start, start + step), 1, 2)
            sums = self.conv(part, self.slice(weight, 1, start, start + step), **geometry)
            # A multiplication would be folded into the weights.
            parts.append(self.cast(self.unary("round", self.divide(sums, _SHRINK**2)), DType.INT32))
        return functools.reduce(self.add, parts)

    def _weighted(self, op: Op, x: Value, weight: Operand, bias: Operand | None) -> Value:
        is_linear = isinstance(op, ops.Linear) and isinstance(weight, Value)
        if is_linear and (result := self._by_levels(x, self.tensor(weight), True, as_linear=True)) is not None:
            return result if bias is None else self.add(result, self.tensor(bias, x.dtype))
        return super()._weighted(op, x, weight, bias)

    def _by_levels(self, x: Value, weight: Value, is_transposed: bool, *, as_linear: bool = False) -> Value | None:
        """A matmul that reads a stored weight's levels directly, past any casts and transposes of it."""
        if weight.rank != 2 or weight.dtype != x.dtype or not x.dtype.is_float or not x.rank:
            return None
        while (node := weight.producer) and node.op in (ops.Transpose((1, 0)), ops.Cast(x.dtype)):
            weight, is_transposed = node.operands[0], is_transposed != isinstance(node.op, ops.Transpose)
        weight = self._found_levels(weight, int(is_transposed), x.dtype)
        weight, offsets = self._offset_weights.get(weight, (weight, None))
        if (node := weight.producer) is None or not isinstance(op := node.op, ops.QuantizeDequantize) or not op.stored:
            return None
        if op.block and op.axis != int(is_transposed):
            return None
        weight = weight if weight.dtype == x.dtype else self.emit(op, self.cast(node.operands[0], x.dtype))
        if as_linear and is_transposed:
            result = super()._weighted(ops.Linear(), x, weight, None)
        else:
            result = super().matmul(x, weight, False, is_transposed)
        if offsets is None or not op.block:
            return result
        # TensorRT has no zero points. A block's offset meets the sum of that block of x.
        sums = self.reduce("sum", self.reshape(x, (*x.shape[:-1], offsets.shape[is_transposed], op.block)), -1)
        return self.add(result, super().matmul(sums, self.constant(offsets, x.dtype), False, is_transposed))

    def _found_levels(self, weight: Value, axis: int, dtype: DType) -> Value:
        """The weight as `quantised_weight` gives it, if the model's own ops dequantise it. `axis` is summed."""
        is_stored = weight.producer is not None and isinstance(weight.producer.op, ops.QuantizeDequantize)
        if is_stored or weight in self._offset_weights:
            return weight
        if (found := levels_behind(self, weight, axis)) is None:
            return weight

        def make() -> Value:
            grid: dict[str, Any] = {"axis": axis if found.block else 1 - axis, "block": found.block}
            return self.quantised_weight(
                found.levels, found.steps, format=found.format, dtype=dtype, offsets=found.offsets, **grid
            )

        return self._found_once((levels_behind, weight, axis, dtype), make)

    def _signed(self, levels: Value, zero: Operand) -> tuple[Value, Value]:
        """The levels in int8's range, and their zero point in int32."""
        if levels.dtype not in (DType.INT8, DType.UINT8):
            raise GraphError(f"the levels must be 8-bit integers, not {levels.dtype}")
        zero = self.tensor(zero, DType.INT32)
        if levels.dtype is DType.INT8:
            return levels, zero
        known = ops.constant_of(levels)
        moved = self.subtract(self.cast(levels, DType.INT32), 128) if known is None else (known ^ 128).view(np.int8)
        return self.tensor(moved), self.subtract(zero, 128)


def _centring(levels: Array, steps: Array, offsets: Array, limits: tuple[int, int], axis: int, block: int) -> Array:
    """What to add to each block's levels for the least offset, since a large one cancels a sum that is rounded."""
    blocks = levels.reshape(*steps.shape[: axis + 1], block, *steps.shape[axis + 1 :])
    wanted = np.rint(np.divide(offsets, steps, out=np.zeros(steps.shape, np.float32), where=steps != 0))
    return np.asarray(wanted.clip(limits[0] - blocks.min(axis + 1), limits[1] - blocks.max(axis + 1)))


def _fitted(levels: Array, parameter: Array | float, axis: int | None, block: int | None) -> Array:
    """Steps or zero points in float32, with the rank of the levels."""
    grid = np.asarray(parameter).astype(np.float32)
    shape = [size if block or place == axis else 1 for place, size in enumerate(levels.shape)]
    if block:
        if axis is None or block < 0:
            raise GraphError("blocks need an axis, and a positive size")
        shape[axis] = -(-shape[axis] // block)
    if not np.isfinite(grid).all():
        raise GraphError("steps and zero points must be finite")
    if grid.size == 1:
        return np.broadcast_to(grid.reshape(()), shape)
    if grid.size != math.prod(shape) or (block and grid.shape != tuple(shape)):
        raise GraphError(f"steps and zero points must have shape {shape}, not {list(grid.shape)}")
    return grid.reshape(shape)
