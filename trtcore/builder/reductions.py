"""Reductions. `axes=None` means all of them, and an empty list none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from trtcore import ops
from trtcore.builder.core import Operand, normalise_axes, normalise_axis
from trtcore.builder.indexing import Indexing
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds

Axes: TypeAlias = int | Sequence[int] | None


class Reductions(Indexing):
    def reduce(self, kind: str, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
        """The sum, mean, prod, min, max, any or all over axes. Bools sum to int64, and integers average to float32."""
        if kind in ("any", "all"):
            hits = self.cast(x, DType.BOOL) if kind == "any" else self.logical_not(x)
            count = self.reduce("sum", self.cast(hits, DType.INT32), axes, keepdim)
            return self.not_equal(count, 0) if kind == "any" else self.equal(count, 0)
        if x.dtype is DType.BOOL and kind in ("min", "max"):
            return self.reduce("all" if kind == "min" else "any", x, axes, keepdim)
        x = self.as_float(x) if kind == "mean" else self._countable(x)
        reduced = normalise_axes(axes, x.rank)
        result = self.emit(ops.Reduce(kind, reduced), x) if reduced else x
        return result if keepdim else self.squeeze(result, reduced)

    def argmax(self, x: Value, axis: int, keepdim: bool = False) -> Value:
        """The first position of the largest value."""
        return self._arg_extreme("argmax", x, axis, keepdim)

    def argmin(self, x: Value, axis: int, keepdim: bool = False) -> Value:
        """The first position of the smallest value."""
        return self._arg_extreme("argmin", x, axis, keepdim)

    def cumulative_sum(self, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
        """NumPy's `cumsum` along an axis. Bools sum to int64.

        With `exclusive`, each sum leaves out its own element. With `reverse`, they run from the end.
        """
        axis = normalise_axis(axis, x.rank)
        sums = self.emit(ops.CumulativeSum(axis), self._countable(self.flip(x, axis) if reverse else x))
        if exclusive:
            sums = self.pad(sums, [(1, -1), *[(0, 0)] * (x.rank - 1 - axis)])
        return self.flip(sums, axis) if reverse else sums

    def cumulative_product(self, x: Value, axis: int) -> Value:
        """NumPy's `cumprod` along an axis that has an upper limit, in as many steps as that has bits."""
        products = self.move_axis(self._widened(x) if x.dtype.is_half else x, axis, -1)
        if (longest := bounds(length := x.shape[axis])[1]) == math.inf:
            raise UnsupportedFormError("its axis needs an upper limit")
        for bit in range(max(int(longest) - 1, 0).bit_length()):
            earlier = self.narrow(self.pad(products, [(1 << bit, 0)], value=1), -1, 0, length)
            products = self.multiply(products, earlier)
        return self.cast(self.move_axis(products, -1, axis), x.dtype)

    def top_k(self, x: Value, k: Size, axis: int = -1, largest: bool = True, *, stable: bool = False) -> list[Value]:
        """The k largest or smallest values in order, and their positions.

        `stable` keeps equal values in order of position, and has NaN as the largest on every GPU.
        """
        return self.emit_all(ops.TopK(k, normalise_axis(axis, x.rank), largest, stable), [x])

    def log_sum_exp(self, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
        """`log(sum(exp(x)))`. The largest term is kept out of the sum, where it would swallow the small ones."""
        wide, reduced = self._widened(x), normalise_axes(axes, x.rank)
        peak = self.tensor(-math.inf, wide.dtype) if 0 in x.shape else self.reduce("max", wide, axes, keepdim=True)
        is_peak = self.equal(wide, peak)
        others = self.reduce("sum", self.where(is_peak, 0, self.unary("exp", self.subtract(wide, peak))), axes, True)
        ties = self.subtract(self.reduce("sum", self.cast(is_peak, wide.dtype), axes, True), 1)
        result = self.squeeze(self.add(self.unary("log1p", self.add(others, ties)), peak), () if keepdim else reduced)
        return self.cast(result, x.dtype) if x.dtype.is_half else result

    def moments(self, x: Value, axes: Axes = None, correction: int = 0, keepdim: bool = False) -> list[Value]:
        """The variance and the mean."""
        reduced = normalise_axes(axes, x.rank)
        results = self.emit_all(ops.Moments(reduced, correction), [self.as_float(x)])
        return [each if keepdim else self.squeeze(each, reduced) for each in results]

    def variance(self, x: Value, axes: Axes = None, correction: int = 0, keepdim: bool = False) -> Value:
        """The sum of squared deviations from the mean, divided by `count - correction`."""
        return self.moments(x, axes, correction, keepdim)[0]

    def norm(self, x: Value, order: float = 2, axes: Axes = None, keepdim: bool = False) -> Value:
        """NumPy's vector norm, of any order."""
        magnitude = self.unary("abs", self._widened(x))
        if math.isinf(order):
            norm = self.reduce("max" if order > 0 else "min", magnitude, axes, keepdim)
        elif order == 0:
            norm = self.reduce("sum", self.cast(self.not_equal(magnitude, 0), magnitude.dtype), axes, keepdim)
        else:
            norm = self.power(self.reduce("sum", self.power(magnitude, order), axes, keepdim), 1 / order)
        return self.cast(norm, x.dtype) if x.dtype.is_half else norm

    def bitwise(self, kind: str, *operands: Operand) -> Value:
        """and, or, xor or not, on bools or integers. TensorRT has only the former, so integers go bit by bit."""
        values = self.promote(*operands)
        dtype, logical = values[0].dtype, getattr(self, f"logical_{kind}", None)
        if dtype.is_float or logical is None:
            raise GraphError(f"there is no bitwise {kind} of {dtype}")
        if dtype is DType.BOOL:
            return self.tensor(logical(*values))
        lowest, highest = map(int, dtype.limits)
        if kind == "not":
            return self.subtract(lowest + highest, values[0])
        powers = self.constant([1 << bit for bit in range(highest.bit_length())], dtype)
        bits = [
            self.cast(self.remainder(self.floor_divide(self.unsqueeze(x, -1), powers), 2), DType.BOOL) for x in values
        ]
        magnitude = self.reduce("sum", self.where(logical(*bits), powers, 0), -1)
        return self.where(logical(*(self.less(x, 0) for x in values)), self.add(magnitude, lowest), magnitude)

    def _arg_extreme(self, kind: str, x: Value, axis: int, keepdim: bool) -> Value:
        position = self.emit(ops.ArgExtreme(kind, normalise_axis(axis, x.rank)), self._countable(x))
        return position if keepdim else self.squeeze(position, axis)

    def _countable(self, x: Value) -> Value:
        return self.cast(x, DType.INT64) if x.dtype is DType.BOOL else x

    def _widened(self, x: Value) -> Value:
        return x if x.dtype is DType.FLOAT64 else self.cast(x, DType.FLOAT32)
