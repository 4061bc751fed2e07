"""Affine quantisation, computed in floating point."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.control import Control
from trtcore.builder.core import DTypeLike, Operand, normalise_axis
from trtcore.errors import GraphError
from trtcore.ir import DType, Value


class Quantisation(Control):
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
        return self.cast(self.activation("clip", levels, alpha=low, beta=high), dtype)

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
        return self.cast(self.multiply(self.subtract(self.cast(levels, DType.FLOAT32), zero_point), step), dtype)

    def _grid(self, x: Value, step: Operand, zero_point: Operand, axis: int | None) -> list[Value]:
        known = ops.constant_of(self.tensor(step))
        if known is not None and not ((known > 0) & (known < float("inf"))).all():
            raise GraphError(
                f"a quantisation step must be positive and finite, but they range from {known.min()} to {known.max()}"
            )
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
