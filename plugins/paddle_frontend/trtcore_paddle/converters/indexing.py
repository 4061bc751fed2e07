"""Slices, gathers and writes."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, normalise_axis
from trtcore_paddle.converters.common import Listed, int_in, ints_in, register, sizes_in

take_along_axis = register("take_along_axis")(Builder.gather_elements)
nonzero = register("nonzero")(Builder.nonzero)
masked_select = register("masked_select")(Builder.masked_select)


def _bounds_in(b: Builder, operand: Listed) -> list[Any]:
    """Each bound as a size, or as a 0-d tensor if it comes from data."""
    return [each for part in (operand if isinstance(operand, list) else [operand]) for each in b.scalars(part)]


def _sliced(b: Builder, x: Value, axis: int, start: Any, end: Any, step: int, is_dropped: bool) -> Value:
    if isinstance(start, Value) or isinstance(end, Value):
        if not is_dropped:
            return b.slice_by_data(x, axis, start, end, step)
        return b.gather(x, b.reshape(b.tensor(start), (1,)), axis)
    if is_dropped and step == 1:
        return b.unsqueeze(b.select(x, axis, start), normalise_axis(axis, x.rank))
    return b.slice(x, axis, start, end, step)


@register("slice")
def slice_(
    b: Builder,
    x: Value,
    starts: Listed,
    ends: Listed,
    *,
    axes: list[int],
    infer_flags: list[int],
    decrease_axis: list[int],
) -> Value:
    for axis, start, end in zip(axes, _bounds_in(b, starts), _bounds_in(b, ends), strict=True):
        x = _sliced(b, x, axis, start, end, 1, axis in decrease_axis)
    return b.squeeze(x, decrease_axis)


@register("strided_slice")
def strided_slice(b: Builder, x: Value, starts: Listed, ends: Listed, steps: Listed, *, axes: list[int]) -> Value:
    for cut in zip(axes, _bounds_in(b, starts), _bounds_in(b, ends), ints_in(b, steps), strict=True):
        x = b.slice_by_data(x, *cut)
    return x


@register("set_value_with_tensor set_value_with_tensor_")
def set_value_with_tensor(
    b: Builder,
    x: Value,
    values: Value,
    starts: Listed,
    ends: Listed,
    steps: Listed,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Value:
    ranges = zip(axes, _bounds_in(b, starts), _bounds_in(b, ends), ints_in(b, steps), strict=True)
    places = {
        axis: _sliced(b, b.iota(x.shape[axis]), 0, start, end, step, axis in decrease_axes)
        for axis, start, end, step in ranges
    }
    shape = [places[axis].shape[0] if axis in places else size for axis, size in enumerate(x.shape)]
    seen: list[Size] = [size for axis, size in enumerate(shape) if axis not in decrease_axes]
    for axis in none_axes:
        seen.insert(axis - sum(dropped < axis for dropped in decrease_axes), 1)
    values = b.squeeze(values, range(max(values.rank - len(seen), 0)))
    updates = b.reshape(b.broadcast_to(b.cast(values, x.dtype), seen), shape)
    if not places:
        return updates
    first, last = min(places), max(places)
    grid = [
        b.reshape(places.get(axis) or b.iota(shape[axis]), (shape[axis], *[1] * (last - axis)))
        for axis in range(first, last + 1)
    ]
    return b.index_put(x, [*[None] * first, *grid], updates)


@register("set_value set_value_")
def set_value(b: Builder, x: Value, *bounds: Listed, shape: list[int], values: list[Any], **axes: Any) -> Value:
    return set_value_with_tensor(b, x, b.constant(np.reshape(values, shape), x.dtype), *bounds, **axes)


@register("gather")
def gather(b: Builder, x: Value, index: Value, axis: Value) -> Value:
    return b.gather(x, b.squeeze(index, 1) if index.rank == 2 else index, int_in(b, axis))


@register("index_select")
def index_select(b: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return b.gather(x, b.flatten(index), axis)


@register("gather_nd")
def gather_nd(b: Builder, x: Value, index: Value) -> Value:
    depth = int_in(b, b.sizes(index.shape[-1:]))
    if depth == 0:
        return b.broadcast_to(x, (*index.shape[:-1], *x.shape))
    return b.index(x, [b.select(index, -1, axis) for axis in range(depth)])


@register("index_sample")
def index_sample(b: Builder, x: Value, index: Value) -> Value:
    return b.gather_elements(x, index, 1)


@register("embedding")
def embedding(b: Builder, ids: Value, table: Value, *, padding_idx: int, sparse: bool) -> Value:
    rows = b.gather(table, ids)
    return rows if padding_idx == -1 else b.where(b.unsqueeze(b.equal(ids, padding_idx), -1), 0, rows)


@register("one_hot")
def one_hot(b: Builder, x: Value, depth: Value) -> Value:
    return b.cast(b.equal(b.unsqueeze(x, -1), b.iota(sizes_in(b, depth)[0])), DType.FLOAT32)


@register("scatter")
def scatter(b: Builder, x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    rows = b.flatten(index)
    rows = b.where(b.less(rows, 0), b.add(rows, x.shape[0]), rows)
    updates = b.narrow(b.with_rank(updates, x.rank), 0, 0, rows.shape[0])
    same = b.equal(b.unsqueeze(rows, 1), rows)
    # Writes to one row all carry one value: the last of them, or their sum.
    if overwrite:
        return b.index_put(x, [rows], b.gather(updates, b.reduce("max", b.where(same, b.iota(rows.shape[0]), 0), 1)))
    pairs = b.reshape(same, (*same.shape, *[1] * (x.rank - 1)))
    return b.index_put(x, [rows], b.reduce("sum", b.where(pairs, updates, 0), 1))


@register("index_put index_put_")
def index_put(b: Builder, x: Value, indices: list[Value], values: Value, *, accumulate: bool) -> Value:
    if len(indices) == 1 and indices[0].dtype is DType.BOOL and values.type.element_count == 1:
        mask, value = (
            b.reshape(indices[0], (*indices[0].shape, *[1] * (x.rank - indices[0].rank))),
            b.reshape(values, ()),
        )
        return b.where(mask, b.add(x, value) if accumulate else value, x)
    plain = [
        column for each in indices for column in (b.unbind(b.nonzero(each), 1) if each.dtype is DType.BOOL else [each])
    ]
    return b.index_reduce("sum", x, plain, values) if accumulate else b.index_put(x, plain, values)


@register("index_add")
def index_add(b: Builder, x: Value, index: Value, values: Value, *, axis: int) -> Value:
    return b.index_reduce("sum", x, [*[None] * (axis % x.rank), index], values)


@register("put_along_axis")
def put_along_axis(
    b: Builder, x: Value, indices: Value, values: Value, *, axis: int, reduce: str, include_self: bool
) -> Value:
    for each, size in enumerate(indices.shape):
        values = b.narrow(values, each, 0, size)
    if reduce == "assign":
        return b.scatter_elements(x, indices, values, axis)
    kind = {"add": "sum", "mul": "prod", "multiply": "prod", "amin": "min", "amax": "max"}.get(reduce)
    if kind is None or not include_self:
        raise UnsupportedFormError("it must assign, or add, multiply or compare with the values that are there")
    return b.scatter_reduce(kind, x, indices, values, axis)


@register("scatter_nd_add")
def scatter_nd_add(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return b.index_reduce("sum", x, b.unbind(indices, -1), updates)
