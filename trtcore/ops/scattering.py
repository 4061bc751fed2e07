"""Writes that combine with what is there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, Guards, Op, TensorType
from trtcore.ops.rules import (
    need,
    need_axes,
    need_broadcasts_to,
    need_indices,
    need_numbers,
    need_shape,
    replace_axis,
)

REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class ScatterReduce(Op):
    """For axis 1, `result[i, indices[i, j]]` combines x's element with every `updates[i, j]` that goes there.

    The updates have x's size on all other axes, and the indices have that or 1. A negative index counts from the end,
    and one that equals the axis' length drops its update. `min` and `max` pass NaN on.
    """

    name = "scatter_reduce"
    reduction: str
    axis: int

    def infer(self, guards: Guards, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        need(self.reduction in REDUCTIONS, f"the reduction must be one of {', '.join(REDUCTIONS)}")
        need_axes(x, self.axis)
        need_indices(indices)
        need_numbers(x, updates)
        need(indices.rank == x.rank, "the indices must have the rank of the data")
        need_shape(guards, updates, replace_axis(x.shape, self.axis, indices.shape[self.axis]), "the updates")
        need_broadcasts_to(guards, indices.shape, updates.shape)
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        length = x.shape[self.axis]
        if (outside := indices[(indices < -length) | (indices > length)]).size:
            raise IndexError(f"index {outside[0]} is out of bounds for axis {self.axis} with size {length}")
        # One more place takes what is dropped.
        result = np.zeros(
            (*x.shape[: self.axis], length + 1, *x.shape[self.axis + 1 :]),
            np.float64 if x.dtype.kind == "f" else x.dtype,
        )
        inside = (*[slice(None)] * self.axis, slice(length))
        result[inside] = x
        positions = list(np.indices(updates.shape, sparse=True))
        positions[self.axis] = np.where(indices < 0, indices + length, indices)
        flat = np.ravel_multi_index(tuple(positions), result.shape).ravel() if updates.size else np.zeros(0, int)
        REDUCTIONS[self.reduction].at(result.reshape(-1), flat, updates.astype(result.dtype).ravel())
        return result[inside]

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=operands[2].element_count)
