"""Affine quantisation. What is symmetric int8 becomes `quantize_dequantize`; all else is computed in floating point."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder.control import Control
from trtcore.builder.core import DTypeLike, Operand, normalise_axis
from trtcore.errors import GraphError
from trtcore.ir import Array, DType, Op, Value
from trtcore.ops.quantisation import covering, need_valid_steps, step_for


class Quantisation(Control):
    def __init__(self) -> None:
        super().__init__()
        self._rounded: dict[Value, tuple[Value, ops.QuantizeDequantize]] = {}  # symmetric levels, and their origin
        self._marked: set[Value] = set()

    def mark_int8(
        self,
        x: Value,
        *,
        dynamic_range: float | Array | None = None,
        step: float | Array | None = None,
        zero_point: int | Array = 0,
        signed: bool = True,
        axis: int | None = None,
    ) -> Value:
        """x, rounded to 8 bits. Give the largest magnitude as `dynamic_range`, or else a step and a zero point.

        Use the result wherever x was read, in a residual add too. A convolution or a linear layer of it gets int8
        weights, with one step for each output channel.
        """
        if (dynamic_range is None) == (step is None):
            raise GraphError("mark a value with either a dynamic range or a step")
        dtype = DType.INT8 if signed else DType.UINT8
        if dynamic_range is not None:
            need_valid_steps(largest := np.asarray(dynamic_range, np.float32))
            step = step_for(largest, "int8") if signed else largest / 255
        steps, offsets = np.asarray(step, np.float32), np.asarray(zero_point)
        if not np.isin(offsets, np.arange(dtype.limits[0], dtype.limits[1] + 1)).all():
            raise GraphError(f"a zero point must be one of the levels of {dtype}, not {zero_point}")
        levels = self.quantize(x, steps, offsets, axis=axis, dtype=DType.FLOAT32, limits=dtype.limits)
        self._marked.add(marked := self.dequantize(levels, steps, offsets, axis=axis, dtype=x.dtype))
        return marked

    def quantize(
        self,
        x: Value,
        step: Operand,
        zero_point: Operand = 0,
        *,
        axis: int | None = None,
        dtype: DTypeLike = DType.INT8,
        limits: tuple[float, float] | None = None,
    ) -> Value:
        """`round(x / step) + zero_point`, halves to even, saturated to `limits` or else to those of `dtype`.

        With an `axis`, the step and the zero point may be vectors along it.
        """
        step, zero_point = self._grid(x, step, zero_point, axis)
        levels = self.add(self.unary("round", self.divide(self.cast(x, DType.FLOAT32), step)), zero_point)
        low, high = limits or DType.of(dtype).limits
        levels = self.cast(self.activation("clip", levels, alpha=low, beta=high), dtype)
        if x.dtype.is_float and (low, high) == DType.INT8.limits and (op := self._symmetric(x, step, zero_point, axis)):
            self._rounded[levels] = x, op
        return levels

    def dequantize(
        self,
        levels: Value,
        step: Operand,
        zero_point: Operand = 0,
        *,
        axis: int | None = None,
        dtype: DTypeLike = DType.FLOAT32,
    ) -> Value:
        """`(levels - zero_point) * step`."""
        step, zero_point = self._grid(levels, step, zero_point, axis)
        op = self._symmetric(levels, step, zero_point, axis)
        if op is not None and levels in self._rounded:
            x, rounding = self._rounded[levels]
            if rounding.axis == op.axis and np.array_equal(rounding.step, op.step):
                return self.cast(self.emit(op, x if x.dtype == dtype else self.cast(x, DType.FLOAT32)), dtype)
        result = self.multiply(self.subtract(self.cast(levels, DType.FLOAT32), zero_point), step)
        is_int8_weight = op is not None and _fits_int8(self.known_contents(levels))
        return self.cast(self.emit(op, result) if op and is_int8_weight else result, dtype)

    def _weighted(self, op: Op, x: Value, weight: Operand, bias: Operand | None) -> Value:
        if x in self._marked and isinstance(op, ops.Conv | ops.Linear):
            weight = self.tensor(weight, x.dtype)
            is_plain = weight.producer is None or not isinstance(weight.producer.op, ops.QuantizeDequantize)
            if is_plain and (contents := self.known_contents(weight)) is not None:
                weight = self.emit(covering(contents, "int8", 0), weight)
        return super()._weighted(op, x, weight, bias)

    def _symmetric(self, x: Value, step: Value, zero_point: Value, axis: int | None) -> ops.QuantizeDequantize | None:
        steps, offsets = self.known_contents(step), self.known_contents(zero_point)
        if steps is None or offsets is None or offsets.any():
            return None
        if steps.size == 1:
            return ops.QuantizeDequantize("int8", steps.reshape(()).copy())
        if axis is None or not steps.size == len(steps) == x.shape[axis] or steps.ndim != x.rank - axis % x.rank:
            return None
        return ops.QuantizeDequantize("int8", steps.flatten(), axis % x.rank)

    def _grid(self, x: Value, step: Operand, zero_point: Operand, axis: int | None) -> list[Value]:
        if (known := self.known_contents(self.tensor(step))) is not None:
            need_valid_steps(known)
        parameters = [self.tensor(each, DType.FLOAT32) for each in (step, zero_point)]
        trailing = () if axis is None else (1,) * (x.rank - 1 - normalise_axis(axis, x.rank))
        for parameter in parameters:
            if parameter.rank == 1 and parameter.shape != (1,):
                length = 1 if axis is None else x.shape[axis]
                self.guards.equal(
                    parameter.shape[0], length, "there must be one step, or one for each place on the axis"
                )
        return [
            each if each.rank != 1 else self.reshape(each, () if each.shape == (1,) else (*each.shape, *trailing))
            for each in parameters
        ]


def _fits_int8(levels: Array | None) -> bool:
    return levels is not None and levels.ndim > 1 and np.array_equal(levels, np.rint(levels).clip(-128, 127))
