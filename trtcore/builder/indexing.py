"""Reading and writing through index tensors. Negative indices count from the end."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder.core import Operand, normalise_axis
from trtcore.builder.layout import Layout
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Value


class Indexing(Layout):
    def gather(self, x: Value, indices: Operand, axis: int = 0) -> Value:
        """NumPy's `take`."""
        return self.emit(ops.Gather(normalise_axis(axis, x.rank)), x, self.tensor(indices))

    def gather_elements(self, x: Value, indices: Operand, axis: int) -> Value:
        """NumPy's `take_along_axis`: for axis 1, `result[i, j] = x[i, indices[i, j]]`."""
        return self.emit(ops.GatherElements(normalise_axis(axis, x.rank)), x, self.tensor(indices))

    def scatter_elements(self, x: Value, indices: Operand, updates: Operand, axis: int) -> Value:
        """A copy of x with updates: for axis 1, `result[i, indices[i, j]] = updates[i, j]`."""
        indices = self.tensor(indices)
        updates = self.broadcast_to(self.tensor(updates, x.dtype), indices.shape)
        return self.emit(ops.ScatterElements(normalise_axis(axis, x.rank)), x, indices, updates)

    def index(self, x: Value, indices: Sequence[Operand | None]) -> Value:
        """NumPy's `x[i, :, j]` with integer tensors, None standing for `:`."""
        given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
        if len(given) == 1:
            return self.gather(x, self._integer_index(given[0][1]), given[0][0])
        order, coordinates, placement = self._plan_index(x, indices)
        return self.transpose(self.emit(ops.GatherND(), self.transpose(x, order), coordinates), placement)

    def index_put(self, x: Value, indices: Sequence[Operand | None], updates: Operand) -> Value:
        """A copy of x after `x[i, :, j] = updates`."""
        order, coordinates, placement = self._plan_index(x, indices)
        moved = self.transpose(x, order)
        addressed = ops.GatherND().infer(self.guards, moved.type, coordinates.type).shape
        updates = self.broadcast_to(self.tensor(updates, x.dtype), (addressed[axis] for axis in placement))
        written = self.emit(ops.ScatterND(), moved, coordinates, self.transpose(updates, _inverse(placement)))
        return self.transpose(written, _inverse(order))

    def nonzero(self, x: Value) -> Value:
        """The coordinates of what is not zero, one row each. Their number is a size from data."""
        return self._found_once(
            (ops.NonZero, x), lambda: self.emit(ops.NonZero(self.new_dim_name()), self.cast(x, DType.BOOL))
        )

    def masked_select(self, x: Value, mask: Value) -> Value:
        """The vector of x's elements where the mask is true, after the two are broadcast. It uses `nonzero`."""
        x, mask = map(self.flatten, self.broadcast(x, mask))
        return self.gather(x, self.squeeze(self.nonzero(mask), 1))

    def _plan_index(self, x: Value, indices: Sequence[Operand | None]) -> tuple[list[int], Value, list[int]]:
        """The order that puts the indexed axes first, their coordinates, and the order of the result's axes."""
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        if not axes or len(indices) > x.rank:
            raise GraphError(f"{len(axes)} indices over {len(indices)} axes do not fit a tensor of rank {x.rank}")
        columns = self.broadcast(*(self._integer_index(index) for index in indices if index is not None))
        others = [axis for axis in range(x.rank) if axis not in axes]
        index_rank = columns[0].rank
        # Adjacent indices keep their place in the result; separated ones go to the front.
        place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rest = range(index_rank, index_rank + len(others))
        return [*axes, *others], self.stack(columns, -1), [*rest[:place], *range(index_rank), *rest[place:]]

    def _integer_index(self, index: Operand) -> Value:
        index = self.tensor(index)
        if index.dtype in (DType.BOOL, DType.UINT8):
            raise UnsupportedFormError("indexing with a mask gives a size that depends on the data; use `where`")
        return index


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def from_the_front(b: Indexing, indices: Value, size: Operand) -> Value:
    """A negative index counts from the end."""
    return b.where(b.less(indices, 0), b.add(indices, size), indices)
