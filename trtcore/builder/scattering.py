"""Writes that combine with what is there."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder.control import Control
from trtcore.builder.core import Operand, normalise_axis
from trtcore.builder.indexing import from_the_front
from trtcore.errors import GraphError
from trtcore.ir import DType, Size, Value, product, provably_equal
from trtcore.ops.rules import replace_axis
from trtcore.ops.scattering import REDUCTIONS, ScatterReduce

_NARROW = DType.BOOL, DType.INT8, DType.UINT8


class Scattering(Control):
    def scatter_reduce(self, kind: str, x: Value, indices: Operand, updates: Operand, axis: int) -> Value:
        """As `scatter_elements`, but a place becomes the sum, prod, min or max of itself and all its updates.

        An index that equals the length of the axis drops its update.
        """
        b, axis, indices = self, normalise_axis(axis, x.rank), self.tensor(indices)
        if kind not in REDUCTIONS or indices.rank != x.rank:
            raise GraphError(f"it takes one of {', '.join(REDUCTIONS)}, and indices of the data's rank")
        if 0 in indices.shape or 0 in x.shape:
            return x
        for other, (size, whole) in enumerate(zip(indices.shape, x.shape, strict=True)):
            if other != axis and not provably_equal(size, whole):
                reached, rest = b.split(x, [size, whole - size], other)
                return b.concat([b.scatter_reduce(kind, reached, indices, updates, axis), rest], other)
        updates = b.broadcast_to(b.tensor(updates, x.dtype), indices.shape)
        compact = self._unexpanded(indices)
        compact = b.broadcast_to(compact, replace_axis(compact.shape, axis, indices.shape[axis]))
        return self._combined(kind, x, compact, updates, axis)

    def index_reduce(self, kind: str, x: Value, indices: Sequence[Operand | None], updates: Operand) -> Value:
        """As `index_put`, combining and dropping as `scatter_reduce` does."""
        b, axes = self, [axis for axis, index in enumerate(indices) if index is not None]
        order, coordinates, placement = self._plan_index(x, indices)
        moved = b.transpose(x, order)
        sizes, rest = moved.shape[: len(axes)], moved.shape[len(axes) :]
        addressed, count = (*coordinates.shape[:-1], *rest), product(coordinates.shape[:-1])
        updates = b.broadcast_to(b.tensor(updates, x.dtype), (addressed[axis] for axis in placement))
        if count == 0 or 0 in x.shape:
            return x
        if len(axes) == 1:
            (axis,) = axes
            rows = b.reshape(coordinates, replace_axis((1,) * x.rank, axis, count))
            return self._combined(kind, x, rows, b.reshape(updates, replace_axis(x.shape, axis, count)), axis)
        updates = b.reshape(b.transpose(updates, map(placement.index, range(len(placement)))), (count, *rest))
        rows = b.reshape(self._row_numbers(coordinates, sizes), (count, *[1] * len(rest)))
        combined = self._combined(kind, b.reshape(moved, (product(sizes), *rest)), rows, updates, 0)
        return b.transpose(b.reshape(combined, moved.shape), map(order.index, range(x.rank)))

    def _combined(self, kind: str, x: Value, indices: Value, updates: Value, axis: int) -> Value:
        dtype = DType.INT32 if x.dtype in _NARROW else x.dtype
        result = self.emit(ScatterReduce(kind, axis), self.cast(x, dtype), indices, self.cast(updates, dtype))
        return self.cast(result, x.dtype)

    def _row_numbers(self, coordinates: Value, sizes: Sequence[Size]) -> Value:
        """A coordinate at or past the end of its axis gives a number that is as far past the last row."""
        b, limits = self, self.sizes(sizes)
        wrapped = from_the_front(b, coordinates, limits)
        strides = b.sizes(product(sizes[axis + 1 :]) for axis in range(len(sizes)))
        excess = b.reduce("max", b.where(b.less(wrapped, 0), 1, b.subtract(wrapped, limits)), -1)
        rows = b.reduce("sum", b.multiply(wrapped, strides), -1)
        return b.where(b.less(excess, 0), rows, b.add(excess, product(sizes)))

    def _unexpanded(self, x: Value) -> Value:
        """With size 1 on the axes that it was broadcast or tiled along, so that whole rows go by one index."""
        node = x.producer
        if node is None or not isinstance(node.op, ops.Broadcast | ops.Cast | ops.Reshape):
            return x
        (source,) = node.operands
        inner = self._unexpanded(source)
        if isinstance(node.op, ops.Broadcast):
            return self.with_rank(inner, x.rank)
        if inner is source:
            return x
        if isinstance(node.op, ops.Cast):
            return self.cast(inner, x.dtype)
        if [size for size in source.shape if size != 1] != [size for size in x.shape if size != 1]:
            return x
        kept = (size for size, whole in zip(inner.shape, source.shape, strict=True) if whole != 1)
        return self.reshape(inner, [1 if size == 1 else next(kept) for size in x.shape])
