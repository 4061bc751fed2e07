"""Writes that combine with what is there. TensorRT has no such layer, so each place looks at every update."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore.builder.control import Control
from trtcore.builder.core import Operand, normalise_axis
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Value, bounds, product

_MOST_COMPARISONS = 2**30


class Scattering(Control):
    def scatter_reduce(self, kind: str, x: Value, indices: Operand, updates: Operand, axis: int) -> Value:
        """As `scatter_elements`, but a place becomes the sum, prod, min or max of itself and all its updates."""
        b, axis, indices = self, normalise_axis(axis, x.rank), self.tensor(indices)
        lowest, highest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
        neutrals = {"sum": 0, "prod": 1, "min": highest, "max": lowest}
        if kind not in neutrals or indices.rank != x.rank:
            raise GraphError(f"it takes one of {', '.join(neutrals)}, and indices of the data's rank")
        if 0 in indices.shape or 0 in x.shape:
            return x
        if (count := bounds(x.type.element_count * indices.shape[axis])[1]) > _MOST_COMPARISONS and count < math.inf:
            raise UnsupportedFormError(f"TensorRT cannot combine while it scatters, and would need {count} comparisons")
        length = x.shape[axis]
        updates = b.broadcast_to(b.tensor(updates, x.dtype), indices.shape)
        spare = [(0, 0 if each == axis else x.shape[each] - indices.shape[each]) for each in range(x.rank)]
        indices = b.pad(b.where(b.less(indices, 0), b.add(indices, length), indices), spare, value=-1)
        places = b.reshape(b.iota(length), (length, *[1] * (x.rank - axis)))
        hits = b.equal(places, b.unsqueeze(indices, axis))
        offered = b.where(hits, b.unsqueeze(b.pad(updates, spare), axis), b.constant(neutrals[kind], x.dtype))
        combine = {"sum": b.add, "prod": b.multiply, "min": b.minimum, "max": b.maximum}[kind]
        return b.cast(combine(x, b.reduce(kind, offered, axis + 1)), x.dtype)

    def index_reduce(self, kind: str, x: Value, indices: Sequence[Operand | None], updates: Operand) -> Value:
        """As `index_put`, combining as `scatter_reduce` does."""
        b, axes = self, [axis for axis, index in enumerate(indices) if index is not None]
        order, coordinates, placement = self._plan_index(x, indices)
        moved = b.transpose(x, order)
        sizes, rest = moved.shape[: len(axes)], moved.shape[len(axes) :]
        addressed = (*coordinates.shape[:-1], *rest)
        updates = b.broadcast_to(b.tensor(updates, x.dtype), (addressed[axis] for axis in placement))
        table = product(coordinates.shape[:-1]), product(rest)
        updates = b.reshape(b.transpose(updates, map(placement.index, range(len(placement)))), table)
        rows = b.index(b.reshape(b.iota(product(sizes), DType.INT32), sizes), b.split(coordinates, [1] * len(axes), -1))
        rows = b.broadcast_to(b.reshape(rows, (table[0], 1)), table)
        combined = b.scatter_reduce(kind, b.reshape(moved, (product(sizes), table[1])), rows, updates, 0)
        return b.transpose(b.reshape(combined, moved.shape), map(order.index, range(x.rank)))
