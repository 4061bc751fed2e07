"""Results whose size depends on data."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder.core import DTypeLike, Operand, Scalar, normalise_axis
from trtcore.builder.indexing import from_the_front
from trtcore.builder.scattering import Scattering
from trtcore.builder.value_ranges import value_range
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds, ceil_divide, product, size_max

_OPEN_END = 2**62  # beyond any axis, and far from overflow
_MOST_COLUMNS_SORTED = 32


class DataSizes(Scattering):
    def as_size(self, count: Value | Size, most: Size | None = None) -> Size:
        """The integer in a tensor of one element, as a size. A call raises if it is negative or above `most`.

        With no `most`, and none that follows from the graph, the limit is `BuildOptions.max_data_size`.
        """
        if not isinstance(count, Value):
            return count
        if (known := self.known_sizes(self.tensor(self.reshape(count, ()), DType.INT64))) is not None:
            return known[0]
        source = _before_moves(count)

        def count_up() -> Value:
            low, high = value_range(count)
            is_proved = high < math.inf and (most is None or high <= bounds(most)[0])
            limit = max(int(high), 0) if is_proved else most
            basis = "proved" if is_proved and low >= 0 and not count.dtype.is_float else "stated"
            number = self.cast(self.reshape(count, ()), DType.INT64)
            return self.emit(ops.CountUp(self.new_dim_name(), limit, basis), number)

        return self._found_once((ops.CountUp, source), count_up).shape[0]

    def scalars(self, x: Value) -> list[Value | Size]:
        """Each element of a short integer tensor: a size if it follows from constants and shapes, else a 0-d tensor."""
        if (known := self.known_sizes(x)) is not None:
            return list(known)
        source = _before_moves(x)
        if source.producer is not None and source.producer.op == ops.Concat(0):
            return [each for part in source.producer.operands for each in self.scalars(part)]
        if not isinstance(count := x.type.element_count, int):
            raise UnsupportedFormError(f"a list of sizes must have a fixed length, not {count}")
        return [self.reshape(x, ())] if count == 1 else list(self.unbind(self.flatten(x)))

    def first(self, x: Value, count: Value, axis: int = 0) -> Value:
        """The first `count` elements along an axis; all of them if there are fewer, and none if it is negative."""
        return self.gather(x, self._places(count, x.shape[normalise_axis(axis, x.rank)]), axis)

    def slice_by_data(
        self, x: Value, axis: int, start: Value | Size | None, stop: Value | Size | None, step: int = 1
    ) -> Value:
        """Python's `x[start:stop:step]` along an axis, where an end may be in a tensor of one element."""
        if not isinstance(start, Value) and not isinstance(stop, Value):
            return self.slice(x, axis, start, stop, step)
        if not isinstance(step, int) or step == 0:
            raise UnsupportedFormError(f"the step of a slice must be a fixed number other than 0, not {step}")
        size = x.shape[normalise_axis(axis, x.rank)]
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def clamped(end: Value | Size | None, default: Size) -> Value:
            if end is None:
                return self.tensor(default)
            index = self.clamp(self.reshape(self.tensor(end, DType.INT64), ()), -_OPEN_END, _OPEN_END)
            return self.clamp(from_the_front(self, index, size), low, high)

        first, last = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
        count = self._steps(first, last, step)
        places = self._places(count, ceil_divide(size, abs(step)))
        starts_at_zero = step == 1 and (start is None or start == 0)
        return self.gather(x, places if starts_at_zero else self.add(self.multiply(places, step), first), axis)

    def arange_by_data(
        self, start: Value | Scalar, stop: Value | Scalar, step: Value | Scalar = 1, dtype: DTypeLike | None = None
    ) -> Value:
        """NumPy's `arange`, where each of the three may be in a tensor of one element."""
        start, stop, step = (self.reshape(x, ()) if isinstance(x, Value) else x for x in (start, stop, step))
        if start == 0 and step == 1 and isinstance(stop, Value) and not stop.dtype.is_float:
            return self.tensor(self.iota(self.as_size(self._at_least_zero(stop))), dtype)
        values = self.iota(self.as_size(self._at_least_zero(self._steps(start, stop, step))))
        return self.tensor(self.add(self.multiply(values, step), start), dtype)

    def repeated_places(self, counts: Value, total: Size | None = None) -> Value:
        """Each place of a vector of counts, as many times in a row as it says. `total` is their sum, if known."""
        if counts.rank != 1 or not counts.dtype.is_integer:
            raise GraphError(f"the counts must be a vector of integers, not {counts.type}")
        counts, length = self.cast(counts, DType.INT64), counts.shape[0]
        places = self.iota(self.as_size(self.reduce("sum", counts)) if total is None else total)
        ends = self.pad(self.cumulative_sum(counts, 0), [(0, 1)], value=_OPEN_END)
        found = self.full(places.shape, 0)
        for bit in reversed(range(int(min(bounds(length)[1], 2**31 - 1)).bit_length())):  # a binary search
            probe = self.add(found, 1 << bit)
            end = self.gather(ends, self.minimum(self.subtract(probe, 1), length))
            found = self.where(self.less_equal(end, places), probe, found)
        return found

    def bincount(self, x: Value, weights: Value | None = None, least: Size = 0) -> Value:
        """NumPy's `bincount` of a vector, with `least` as its `minlength`. Sums have the weights' dtype."""
        places = self.cast(x, DType.INT64)
        length = self.as_size(
            self.maximum(self.add(self.reduce("max", self.pad(places, [(0, 1)], value=-1)), 1), least)
        )
        zeros = self.full((length,), 0, DType.INT64 if weights is None else weights.dtype)
        return self.scatter_reduce("sum", zeros, places, 1 if weights is None else weights, 0)

    def unique(self, x: Value, axis: int | None = None, *, consecutive: bool = False) -> list[Value]:
        """The distinct elements, or slices along an axis, in order; where each is first; which each of x's is; and
        how often each occurs. With `consecutive`, only equal neighbours count as one. No NaN equals another.
        """
        items = self.flatten(x) if axis is None else self.move_axis(x, axis, 0)
        length, width = items.shape[0], product(items.shape[1:])
        rows, order = self.reshape(items, (length, width)), self.iota(length)
        if not consecutive:
            if not isinstance(width, int) or width > _MOST_COLUMNS_SORTED:
                raise UnsupportedFormError(f"it orders slices of up to {_MOST_COLUMNS_SORTED} elements, not {width}")
            keys = self.cast(rows, DType.INT32) if x.dtype.itemsize == 1 else rows
            for column in reversed(range(width)):
                key = self.gather(self.select(keys, 1, column), order)
                order = self.gather(order, self.top_k(key, length, 0, False, stable=True)[1])
        places, ordered = self.iota(length), self.gather(rows, order)
        differs = self.not_equal(ordered, self.gather(ordered, self.maximum(self.subtract(places, 1), 0)))
        is_first = self.logical_or(self.reduce("any", differs, 1), self.equal(places, 0))
        starts = self.squeeze(self.nonzero(is_first), 1)
        ends = self.gather(self.pad(starts, [(0, 1)], value=length), self.add(self.iota(starts.shape[0]), 1))
        inverse = self.scatter_elements(places, order, self.subtract(self.cumulative_sum(is_first, 0), 1), 0)
        firsts = self.gather(order, starts)
        return [
            self.gather(items, firsts) if axis is None else self.gather(x, firsts, axis),
            firsts,
            self.reshape(inverse, x.shape) if axis is None else inverse,
            self.subtract(ends, starts),
        ]

    def _places(self, count: Value, most: Size) -> Value:
        number = self.clamp(self.cast(self.reshape(count, ()), DType.INT64), 0, size_max(most, 0))
        return self.emit(ops.CountUp(self.new_dim_name(), most, "proved"), number)

    def _steps(self, start: Operand, stop: Operand, step: Operand) -> Value:
        if any(self.tensor(each).dtype.is_float for each in (start, stop, step)):
            return self.cast(self.unary("ceil", self.divide(self.subtract(stop, start), step)), DType.INT64)
        return self.subtract(0, self.floor_divide(self.subtract(start, stop), step))

    def _at_least_zero(self, count: Value) -> Value:
        """The same value for the same count, so that both are one size."""
        source = _before_moves(count)
        if value_range(count)[0] >= 0:
            return count
        return self._found_once((ops.Binary, source), lambda: self.maximum(count, 0))


def _before_moves(x: Value) -> Value:
    """What a tensor is a reshape or a widening of."""
    while (node := x.producer) is not None and node.operands:
        is_widening = node.op == ops.Cast(DType.INT64) and not node.operands[0].dtype.is_float
        if not is_widening and not isinstance(node.op, ops.Reshape):
            break
        x = node.operands[0]
    return x
