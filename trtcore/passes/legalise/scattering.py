"""Scatter with reduction, which TensorRT lacks: the updates are sorted by place, and each stretch is combined."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.indexing import from_the_front
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Op, Size, Value, bounds, ceil_divide, product, provably_at_most, resolve, size_max
from trtcore.ops.scattering import ScatterReduce
from trtcore.passes.legalise.sorting import padded_to, sorted_positions
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import Workaround

rules = Rules()

# Up to these, each place looks at every update, in one kernel.
_MOST_COMPARISONS, _MOST_COMPARISONS_EACH = 2**22, 8
_FIRST_BLOCK, _LATER_BLOCKS = 8, 32


@rules.on(ops.ScatterElements)
def more_updates_than_places(
    b: Builder, op: ops.ScatterElements, x: Value, indices: Value, updates: Value
) -> Replacement:
    """TensorRT's scatter of elements takes no more along the axis than it has places."""
    length, count = x.shape[op.axis], indices.shape[op.axis]
    if 0 in indices.shape or provably_at_most(count, length):
        return None
    return _with_more_places(b, op, x, _coordinates_from_the_front(b, indices, [length]), updates, op.axis, count)


@rules.on(ops.ScatterND)
def more_rows_than_places(b: Builder, op: ops.ScatterND, x: Value, indices: Value, updates: Value) -> Replacement:
    """In a dynamic engine, TensorRT drops the updates beyond the number of places."""
    if (x.type.is_static and indices.type.is_static) or not Workaround.DROPPED_UPDATES.is_needed:
        return None
    sizes, count = x.shape[: resolve(indices.shape[-1], {})], product(indices.shape[:-1])
    if 0 in x.shape or provably_at_most(count, product(sizes)):
        return None
    least = ceil_divide(count, size_max(product(sizes[1:]), 1))
    return _with_more_places(b, op, x, _coordinates_from_the_front(b, indices, sizes), updates, 0, least)


def _coordinates_from_the_front(b: Builder, indices: Value, sizes: Sequence[Size]) -> Value:
    return from_the_front(b, indices, b.cast(b.sizes(sizes), indices.dtype))


def _with_more_places(b: Builder, op: Op, x: Value, indices: Value, updates: Value, axis: int, least: Size) -> Value:
    """The op is not legalised again: no proof may show that the longer axis is enough."""
    longer = padded_to(b, x, axis, size_max(x.shape[axis], least), 0)
    return b.narrow(Builder.emit_all(b, op, [longer, indices, updates])[0], axis, 0, x.shape[axis])


@rules.on(ScatterReduce)
def scatter_reduce(b: Builder, op: ScatterReduce, x: Value, indices: Value, updates: Value) -> Replacement:
    if 0 in x.shape or 0 in updates.shape:
        return x
    if x.dtype.is_half:
        wide = b.emit(op, b.cast(x, DType.FLOAT32), indices, b.cast(updates, DType.FLOAT32))
        return b.cast(wide, x.dtype)
    method = _by_sorting if needs_sorting(op, x, updates) else _by_comparing
    # As [groups, places, width], where a group has indices of its own, and one index serves a whole width.
    others = [axis for axis in range(x.rank) if axis != op.axis]
    shared = [axis for axis in others if indices.shape[axis] == 1 and (axis > op.axis or x.shape[axis] != 1)]
    own = [axis for axis in others if axis not in shared]
    order, length, count = [*own, op.axis, *shared], x.shape[op.axis], updates.shape[op.axis]
    groups, width = (product(x.shape[axis] for axis in axes) for axes in (own, shared))
    moved = b.transpose(x, order)
    table = b.reshape(moved, (groups, length, width))
    updates = b.reshape(b.transpose(updates, order), (groups, count, width))
    places = b.reshape(b.transpose(indices, order), (groups, count))
    places = from_the_front(b, places, length)
    places = b.cast(b.where(b.less(places, 0), length, b.minimum(places, length)), DType.INT32)
    if bounds(count)[0] == 0:  # one that is dropped, so that there is always something to reduce and to gather
        places, updates = padded_to(b, places, 1, count + 1, length), padded_to(b, updates, 1, count + 1, 0)
    result = method(b, op.reduction, table, places, updates)
    return b.transpose(b.reshape(result, moved.shape), map(order.index, range(x.rank)))


def needs_sorting(op: ScatterReduce, x: Value, updates: Value) -> bool:
    length, count = x.shape[op.axis], updates.shape[op.axis]
    is_thin = min(bounds(length)[1], bounds(count)[1]) <= _MOST_COMPARISONS_EACH
    return not is_thin and bounds(x.type.element_count * count)[1] > _MOST_COMPARISONS


def _by_comparing(b: Builder, kind: str, table: Value, places: Value, updates: Value) -> Value:
    hits = b.equal(b.unsqueeze(b.iota(table.shape[1], DType.INT32), 1), b.unsqueeze(places, 1))
    return _combined(b, kind, table, _totals(b, kind, hits, updates))


def _by_sorting(b: Builder, kind: str, table: Value, places: Value, updates: Value) -> Value:
    """Totals run within short blocks, then within blocks of those blocks' last elements, and so on.

    A scan by doubling would be simpler, but TensorRT fuses its steps into one kernel of exponential size.
    """
    (groups, length, width), size = table.shape, _FIRST_BLOCK
    order = sorted_positions(b, places, places.shape[1], largest=False)
    places, updates = b.gather_elements(places, order, 1), _rows(b, updates, order)
    wanted, ends = b.iota(length, DType.INT32), _ends(b, places, length)
    while True:
        blocks = ceil_divide(places.shape[1], size)
        places = padded_to(b, places, 1, blocks * size, length)
        updates = b.reshape(padded_to(b, updates, 1, blocks * size, 0), (groups * blocks, size, width))
        in_blocks = b.reshape(places, (groups * blocks, size))
        is_same = b.equal(b.unsqueeze(in_blocks, 2), b.unsqueeze(in_blocks, 1))
        running = _totals(b, kind, b.logical_and(is_same, b.less(b.diagonal_offsets(size, size), 1)), updates)
        inside = b.maximum(ends, 0)
        counts = b.logical_and(b.greater(ends, -1), b.equal(b.gather_elements(places, inside, 1), wanted))
        found = _rows(b, b.reshape(running, (groups, blocks * size, width)), inside)
        table = b.where(b.unsqueeze(counts, 2), _combined(b, kind, table, found), table)
        if bounds(blocks)[1] <= 1:
            return table
        places = b.reshape(b.select(in_blocks, 1, -1), (groups, blocks))
        updates = b.reshape(b.select(running, 1, -1), (groups, blocks, width))
        ends, size = b.subtract(b.truncate_divide(inside, size), 1), _LATER_BLOCKS


def _ends(b: Builder, places: Value, length: Size) -> Value:
    """The last position of each place among the sorted ones, or -1. All others are written to a spare place."""
    groups, count = places.shape
    is_end = b.not_equal(places, b.narrow(padded_to(b, places, 1, count + 1, -1), 1, 1, count))
    targets = b.where(is_end, places, b.tensor(length, DType.INT32))
    ends = b.scatter_elements(b.full((groups, length + 1), -1, DType.INT32), targets, b.iota(count, DType.INT32), 1)
    return b.narrow(ends, 1, 0, length)


def _totals(b: Builder, kind: str, hits: Value, updates: Value) -> Value:
    """For hits of [groups, places, count], the updates [groups, count, width] that each place has, combined."""
    lowest, highest = (-math.inf, math.inf) if updates.dtype.is_float else updates.dtype.limits
    neutral = b.constant({"sum": 0, "prod": 1, "min": highest, "max": lowest}[kind], updates.dtype)
    offered = b.where(b.unsqueeze(hits, 3), b.unsqueeze(updates, 1), neutral)
    totals = b.reduce(kind, offered, 2)
    if kind in ("min", "max") and updates.dtype.is_float:
        return b.where(b.reduce("any", b.unary("isnan", offered), 2), math.nan, totals)
    return totals


def _rows(b: Builder, x: Value, positions: Value) -> Value:
    """`x[i, positions[i, j]]`."""
    groups, length, width = x.shape
    starts = b.unsqueeze(b.multiply(b.iota(groups, DType.INT32), b.tensor(length, DType.INT32)), 1)
    return b.gather(b.reshape(x, (groups * length, width)), positions if groups == 1 else b.add(positions, starts))


def _combined(b: Builder, kind: str, x: Value, y: Value) -> Value:
    if kind in ("sum", "prod"):
        return b.add(x, y) if kind == "sum" else b.multiply(x, y)
    wins = b.less(y, x) if kind == "min" else b.greater(y, x)
    return b.where(b.logical_or(wins, b.unary("isnan", y)) if y.dtype.is_float else wins, y, x)
