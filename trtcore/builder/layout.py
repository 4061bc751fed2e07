"""Making, reshaping, cutting and joining tensors. Sizes may be symbolic, and axes negative."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from trtcore import ops
from trtcore.builder.arithmetic import Arithmetic
from trtcore.builder.core import DTypeLike, Operand, Scalar, normalise_axes, normalise_axis
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds, ceil_divide, product, size_max, size_min
from trtcore.ops.rules import broadcast_shapes, replace_axis

# Frameworks write an open end of a slice as a huge number, which no axis reaches.
_OPEN_END = 2**31 - 1


class Layout(Arithmetic):
    def full(self, shape: Iterable[Size], value: Operand, dtype: DTypeLike | None = None) -> Value:
        """A tensor of this shape, filled with a number or with a tensor that broadcasts to it."""
        return self.broadcast_to(self.tensor(value, dtype), shape)

    def iota(self, length: Size, dtype: DTypeLike = DType.INT64) -> Value:
        """0, 1, ..., length - 1."""
        return self.cast(self.emit(ops.Iota(length, DType.INT32 if dtype == DType.INT32 else DType.INT64)), dtype)

    def diagonal_offsets(self, rows: Size, columns: Size) -> Value:
        """The matrix of `column - row`: 0 on the diagonal, and positive above it."""
        return self.subtract(self.iota(columns), self.unsqueeze(self.iota(rows), 1))

    def arange(self, start: Scalar, stop: Scalar, step: Scalar = 1, dtype: DTypeLike | None = None) -> Value:
        """NumPy's `arange`. The step is fixed; with a dynamic start or stop, all three are whole numbers."""
        start, stop, step = (_whole(number) for number in (start, stop, step))
        if not isinstance(step, int | float) or step == 0:
            raise UnsupportedFormError(f"the step of a range must be a fixed number other than 0, not {step}")
        length: Size
        if isinstance(start, int | float) and isinstance(stop, int | float) and float in map(type, (start, stop, step)):
            length = math.ceil((stop - start) / step)
        elif isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
            raise UnsupportedFormError("a range with a dynamic end needs whole numbers")
        else:
            length = -((start - stop) // step)
        values = self.iota(size_max(length, 0))
        values = values if step == 1 else self.multiply(values, step)
        return self.tensor(values if start == 0 else self.add(values, start), dtype)

    def reshape(self, x: Value, shape: Iterable[Size]) -> Value:
        """x in another shape. One size may be -1, and a 0 means an empty axis."""
        sizes = tuple(shape)
        if -1 in sizes:
            others = product(size for size in sizes if size != -1)
            if sizes.count(-1) > 1 or others == 0:
                raise GraphError(f"the -1 in the shape {list(sizes)} is ambiguous")
            sizes = replace_axis(sizes, sizes.index(-1), x.type.element_count // others)
        return x if sizes == x.shape else self.emit(ops.Reshape(sizes), x)

    def flatten(self, x: Value, first_axis: int = 0, last_axis: int = -1) -> Value:
        """Merge the axes from the first to the last, inclusive. A 0-d tensor becomes a vector."""
        first, last = (normalise_axis(axis, max(x.rank, 1)) for axis in (first_axis, last_axis))
        return self.reshape(x, (*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]))

    def unsqueeze(self, x: Value, axes: int | Sequence[int]) -> Value:
        """Insert axes of size 1, numbered as in the result."""
        shape = list(x.shape)
        for axis in normalise_axes(axes, x.rank + (1 if isinstance(axes, int) else len(axes))):
            shape.insert(axis, 1)
        return self.reshape(x, shape)

    def squeeze(self, x: Value, axes: int | Sequence[int]) -> Value:
        """Remove axes, which must have size 1."""
        removed = normalise_axes(axes, x.rank)
        return self.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in removed))

    def squeeze_ones(self, x: Value, axes: int | Sequence[int] | None = None) -> Value:
        """x without those of the axes, by default of all, that have size 1. A dynamic one is required not to be 1."""
        listed = normalise_axes(axes, x.rank) if x.rank else ()
        for axis in listed:
            if x.shape[axis] != 1:
                self.guards.require(x.shape[axis], "!=", 1, "squeeze would drop this axis, and a rank cannot change")
        return self.squeeze(x, [axis for axis in listed if x.shape[axis] == 1])

    def with_rank(self, x: Value, rank: int) -> Value:
        """Put axes of size 1 in front, up to this rank."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def transpose(self, x: Value, permutation: Iterable[int]) -> Value:
        """x with its axes reordered: axis i of the result is axis `permutation[i]` of x."""
        order = tuple(normalise_axis(axis, x.rank) for axis in permutation)
        return x if order == tuple(range(x.rank)) else self.emit(ops.Transpose(order), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        """NumPy's `moveaxis`, for one axis."""
        order = list(range(x.rank))
        order.insert(normalise_axis(destination, x.rank), order.pop(normalise_axis(source, x.rank)))
        return self.transpose(x, order)

    def broadcast_to(self, x: Operand, shape: Iterable[Size]) -> Value:
        """NumPy's `broadcast_to`."""
        x, sizes = self.tensor(x), tuple(shape)
        return x if sizes == x.shape else self.emit(ops.Broadcast(sizes), x)

    def broadcast(self, *operands: Operand) -> list[Value]:
        """The operands, stretched to one shape."""
        values = [self.tensor(operand) for operand in operands]
        shape = broadcast_shapes(self.guards, *(value.shape for value in values))
        return [self.broadcast_to(value, shape) for value in values]

    def tile(self, x: Value, repeats: Sequence[Size]) -> Value:
        """NumPy's `tile`."""
        x = self.with_rank(x, len(repeats))
        for axis, count in enumerate(repeats, x.rank - len(repeats)):
            x = self._repeat_at(x, axis, axis, count)
        return x

    def repeat(self, x: Value, count: Size, axis: int) -> Value:
        """Each element along the axis, `count` times in a row."""
        axis = normalise_axis(axis, x.rank)
        return self._repeat_at(x, axis, axis + 1, count)

    def _repeat_at(self, x: Value, axis: int, new_axis: int, count: Size) -> Value:
        if count == 1:
            return x
        spread = self.broadcast_to(self.unsqueeze(x, new_axis), (*x.shape[:new_axis], count, *x.shape[new_axis:]))
        return self.flatten(spread, axis, axis + 1)

    def concat(self, operands: Sequence[Operand], axis: int = 0) -> Value:
        """The operands joined along an axis that they have."""
        if not operands:
            raise GraphError("there is nothing to join")
        values = self.promote(*operands)
        return values[0] if len(values) == 1 else self.emit(ops.Concat(normalise_axis(axis, values[0].rank)), *values)

    def stack(self, operands: Sequence[Operand], axis: int = 0) -> Value:
        """The operands joined along a new axis."""
        return self.concat([self.unsqueeze(value, axis) for value in self.promote(*operands)], axis)

    def narrow(self, x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
        """`length` elements from `start`, all of which must exist."""
        axis = normalise_axis(axis, x.rank)
        return (
            x if (start, length, step) == (0, x.shape[axis], 1) else self.emit(ops.Slice(axis, start, length, step), x)
        )

    def slice(self, x: Value, axis: int, start: Size | None = None, stop: Size | None = None, step: int = 1) -> Value:
        """Python's `x[start:stop:step]` along an axis."""
        if not isinstance(step, int) or step == 0:
            raise UnsupportedFormError(f"the step of a slice must be a fixed number other than 0, not {step}")
        size = x.shape[normalise_axis(axis, x.rank)]
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def clamp(index: Size | None, default: Size) -> Size:
            if index is None:
                return default
            if isinstance(index, int) and abs(index) >= _OPEN_END > (size if isinstance(size, int) else 0):
                return high if index > 0 else low
            return size_max(size_min(_from_the_end(index, size), high), low)

        first, last = (clamp(start, low), clamp(stop, high)) if step > 0 else (clamp(start, high), clamp(stop, low))
        distance = last - first if step > 0 else first - last
        return self.narrow(x, axis, first, ceil_divide(size_max(distance, 0), abs(step)), step)

    def strided_slice(
        self,
        x: Value,
        starts: Sequence[Size | None],
        stops: Sequence[Size | None],
        steps: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
    ) -> Value:
        """Python's `x[start:stop:step]` along each of several axes, by default the leading ones."""
        steps, axes = [1] * len(starts) if steps is None else steps, range(len(starts)) if axes is None else axes
        if not len(starts) == len(stops) == len(steps) == len(axes):
            raise GraphError("a slice needs a start, a stop and a step for each of its axes")
        for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
            x = self.slice(x, axis, start, stop, step)
        return x

    def select(self, x: Value, axis: int, index: Size) -> Value:
        """Python's `x[index]` along an axis."""
        return self.squeeze(self.narrow(x, axis, _from_the_end(index, x.shape[normalise_axis(axis, x.rank)]), 1), axis)

    def split(self, x: Value, lengths: Sequence[Size], axis: int = 0) -> list[Value]:
        """Consecutive parts of these lengths, which must make up the axis."""
        self.guards.equal(sum(lengths), x.shape[normalise_axis(axis, x.rank)], "the parts must make up the axis")
        return [self.narrow(x, axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]

    def unbind(self, x: Value, axis: int = 0) -> list[Value]:
        """Each `x[index]` along an axis, which must have a fixed size."""
        if not isinstance(count := x.shape[normalise_axis(axis, x.rank)], int):
            raise UnsupportedFormError(f"the number of its results, {count}, is dynamic")
        return [self.select(x, axis, index) for index in range(count)]

    def depth_to_space(self, x: Value, size: int, mode: str = "CRD") -> Value:
        """Channels of [batch, channels, height, width] moved into blocks of `size` by `size` pixels.

        In ONNX's modes, the channels of one block are consecutive (CRD, a pixel shuffle), or those of one pixel (DCR).
        """
        if x.rank != 4 or size < 1 or mode not in ("CRD", "DCR"):
            raise GraphError(f"{x.type} cannot make blocks of {size} in mode {mode!r}")
        batch, channels, height, width = x.shape
        depth = channels // size**2
        if mode == "CRD":
            blocks = self.transpose(self.reshape(x, (batch, depth, size, size, height, width)), (0, 1, 4, 2, 5, 3))
        else:
            blocks = self.transpose(self.reshape(x, (batch, size, size, depth, height, width)), (0, 3, 4, 1, 5, 2))
        return self.reshape(blocks, (batch, depth, height * size, width * size))

    def flip(self, x: Value, axes: int | Sequence[int]) -> Value:
        """x in reverse order along the axes."""
        for axis in normalise_axes(axes, x.rank):
            x = self.slice(x, axis, step=-1)
        return x

    def pad(self, x: Value, padding: Sequence[tuple[Size, Size]], mode: str = "constant", value: Operand = 0) -> Value:
        """x with (before, after) added to each trailing axis; negative amounts crop.

        Modes: constant, reflect, edge, wrap.
        """
        pairs = [(0, 0)] * (x.rank - len(padding)) + list(padding)
        added = tuple((size_max(before, 0), size_max(after, 0)) for before, after in pairs)
        if any(pair != (0, 0) for pair in added):
            x = self.emit(ops.Pad(added, mode), x, *([self.tensor(value, x.dtype)] if mode == "constant" else []))
        for axis, (before, after) in enumerate(pairs):
            start = size_max(-before, 0)
            x = self.narrow(x, axis, start, x.shape[axis] - start - size_max(-after, 0))
        return x


def _from_the_end(index: Size, size: Size) -> Size:
    is_negative = 1 if bounds(index)[1] < 0 else size_min(size_max(-index, 0), 1)
    return index + size * is_negative


def _whole(number: Scalar) -> Scalar:
    return int(number) if isinstance(number, float) and number.is_integer() else number
