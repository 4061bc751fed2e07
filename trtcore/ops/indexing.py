"""Reads and writes through index tensors. A negative index counts from the end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.ir import Array, DType, Guards, TensorType
from trtcore.ir.data_dims import found_size
from trtcore.ops.rules import DataMovement, need, need_axes, need_indices, need_same_dtype, need_shape, replace_axis


@dataclass(frozen=True)
class Gather(DataMovement):
    """NumPy's `take`: the axis is replaced by the axes of the indices."""

    name = "gather"
    axis: int

    def infer(self, guards: Guards, x: TensorType, indices: TensorType) -> TensorType:
        need_axes(x, self.axis)
        need_indices(indices)
        return x.with_shape(replace_axis(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.asarray(np.take(x, indices, self.axis), x.dtype)


def _need_element_indices(guards: Guards, x: TensorType, indices: TensorType, axis: int) -> None:
    need_axes(x, axis)
    need_indices(indices)
    need(indices.rank == x.rank, "the indices must have the rank of the data")
    for other in range(x.rank):
        if other != axis:
            guards.require(indices.shape[other], "<=", x.shape[other], "the indices must be no larger than the data")


def _element_positions(indices: Array, axis: int) -> tuple[Array, ...]:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices
    return tuple(positions)


@dataclass(frozen=True)
class GatherElements(DataMovement):
    """For axis 1, `result[i, j] = x[i, indices[i, j]]`."""

    name = "gather_elements"
    axis: int

    def infer(self, guards: Guards, x: TensorType, indices: TensorType) -> TensorType:
        _need_element_indices(guards, x, indices, self.axis)
        return x.with_shape(indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x[_element_positions(indices, self.axis)]


@dataclass(frozen=True)
class ScatterElements(DataMovement):
    """For axis 1, `result[i, indices[i, j]] = updates[i, j]`. Which of two writes to one place wins is open."""

    name = "scatter_elements"
    axis: int

    def infer(self, guards: Guards, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _need_element_indices(guards, x, indices, self.axis)
        need_same_dtype(x, updates)
        need_shape(guards, updates, indices.shape, "the updates")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        result[_element_positions(indices, self.axis)] = updates
        return result


def _addressed_by(x: TensorType, indices: TensorType) -> TensorType:
    need_indices(indices)
    depth: Any = indices.shape[-1] if indices.rank else 0
    need(isinstance(depth, int) and 1 <= depth <= x.rank, "the last axis of the indices must count axes of the data")
    return x.with_shape((*indices.shape[:-1], *x.shape[depth:]))


@dataclass(frozen=True)
class GatherND(DataMovement):
    """The last axis of the indices holds coordinates into the leading axes of the data."""

    name = "gather_nd"

    def infer(self, guards: Guards, x: TensorType, indices: TensorType) -> TensorType:
        return _addressed_by(x, indices)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.asarray(x[tuple(np.moveaxis(indices, -1, 0))], x.dtype)


@dataclass(frozen=True)
class ScatterND(DataMovement):
    """Writes where `gather_nd` reads. Which of two writes to one place wins is open."""

    name = "scatter_nd"

    def infer(self, guards: Guards, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        guards.same_type(updates, _addressed_by(x, indices), "the updates must fit what the indices address")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        result[tuple(np.moveaxis(indices, -1, 0))] = updates
        return result


@dataclass(frozen=True)
class CacheUpdate(DataMovement):
    """`result[i, :, starts[i] : starts[i] + count] = tokens[i]`, which must fit.

    In a final graph, the result has the memory of the cache.
    """

    name = "cache_update"

    def infer(self, guards: Guards, cache: TensorType, tokens: TensorType, starts: TensorType) -> TensorType:
        need(cache.rank == tokens.rank == 4, "a cache and its new tokens must be [batch, heads, tokens, size]")
        need_indices(starts)
        need_shape(guards, starts, cache.shape[:1], "the positions")
        fitting = cache.with_shape(replace_axis(cache.shape, 2, tokens.shape[2]))
        guards.same_type(tokens, fitting, "the tokens must fit the cache")
        guards.require(tokens.shape[2], "<=", cache.shape[2], "the tokens must fit the cache")
        return cache

    def evaluate(self, cache: Array, tokens: Array, starts: Array) -> Array:
        result, length = cache.copy(), cache.shape[2]
        places = np.where(starts < -length, length, np.where(starts < 0, starts + length, starts))[:, None]
        result[np.arange(len(cache))[:, None], :, places + np.arange(tokens.shape[2])] = tokens.swapaxes(1, 2)
        return result


@dataclass(frozen=True)
class NonZero(DataMovement):
    """The coordinates of the true elements, one row each. `count` names the dim that is one more than their number."""

    name = "nonzero"
    count: str

    @property
    def finds(self) -> tuple[str, ...]:
        return (self.count,)

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(x.dtype is DType.BOOL and x.rank > 0, "the operand must be bool and have an axis")
        return TensorType(DType.INT64, (found_size(self.count, x.element_count), x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x)
