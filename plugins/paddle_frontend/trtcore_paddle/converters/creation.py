"""Constants, ranges, shapes, copies, lists and tensor arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value, provably_equal
from trtcore_paddle.converters.common import Listed, converters, int_in, register, scalar_in, sizes_in
from trtcore_paddle.variables import TensorArray

_LARGEST_FILLED = 64

shape64 = register("shape64")(Builder.shape_of)
cast = register("cast cast_")(Builder.cast)


def _number(value: Any, dtype: str) -> Any:
    """Paddle keeps integers as doubles, and the limits of int64 round to just beyond them."""
    target = DType.of(dtype)
    return (
        min(max(int(value), target.limits[0]), target.limits[1])
        if target.is_integer and isinstance(value, float)
        else value
    )


@register("full")
def full(b: Builder, *, shape: list[int], value: float, dtype: str) -> Value:
    if 0 <= np.prod(shape, dtype=float) <= _LARGEST_FILLED:
        return b.constant(np.full(shape, _number(value, dtype)), dtype)
    return b.full(shape, _number(value, dtype), dtype)


@register("full_int_array")
def full_int_array(b: Builder, *, value: list[int], dtype: str) -> Value:
    return b.constant(value, dtype)


@register("assign_value assign_value_")
def assign_value(b: Builder, output: Value | None = None, *, shape: list[int], dtype: str, values: list[Any]) -> Value:
    return b.constant(np.reshape([_number(value, dtype) for value in values], shape), dtype)


@register("full_like")
def full_like(b: Builder, x: Value, value: Value, *, dtype: str | None) -> Value:
    return b.full(x.shape, b.reshape(value, ()), dtype or x.dtype)


@register("full_with_tensor")
def full_with_tensor(b: Builder, value: Value, shape: Listed, *, dtype: str) -> Value:
    return b.full(sizes_in(b, shape), b.reshape(value, ()), dtype)


@register("full_batch_size_like")
def full_batch_size_like(
    b: Builder, x: Value, *, shape: list[Any], dtype: str, value: float, input_dim_idx: int, output_dim_idx: int
) -> Value:
    sizes = list(shape)
    sizes[output_dim_idx] = x.shape[input_dim_idx]
    return b.full(sizes, _number(value, dtype), dtype)


@register("arange")
def arange(b: Builder, *bounds: Value, dtype: str) -> Value:
    start, stop, step = (scalar_in(b, each) for each in bounds)
    if any(isinstance(each, Value) for each in (start, stop, step)):
        return b.arange_by_data(start, stop, step, dtype)
    return b.arange(start, stop, step, dtype)


@register("linspace")
def linspace(b: Builder, start: Value, stop: Value, count: Value, *, dtype: str) -> Value:
    length, first, last = int_in(b, count), b.as_float(b.reshape(start, ())), b.as_float(b.reshape(stop, ()))
    return b.cast(
        b.add(first, b.multiply(b.iota(length), b.divide(b.subtract(last, first), max(length - 1, 1)))), dtype
    )


@register("shape")
def shape(b: Builder, x: Value) -> Value:
    return b.cast(b.shape_of(x), DType.INT32)


@register("numel")
def numel(b: Builder, x: Value) -> Value:
    return b.tensor(x.type.element_count)


@register("assign share_data share_data_ assign_out_")
def copy(b: Builder, x: Value, output: Value | None = None) -> Value:
    return x


@converters.register("builtin.combine")
def combine(b: Builder, *tensors: Value) -> list[Value]:
    return list(tensors)


@converters.register("builtin.split")
def unpack(b: Builder, tensors: list[Value]) -> tuple[Value, ...]:
    return tuple(tensors)


@converters.register("builtin.slice")
def pick(b: Builder, tensors: list[Value], *, index: int) -> Value:
    return tensors[index]


@register("create_array")
def create_array(b: Builder, *, dtype: str | None) -> TensorArray:
    return TensorArray()


@register("array_length")
def array_length(b: Builder, array: TensorArray) -> Value:
    return b.full((1,), array.length, DType.INT64)


@register("array_write_")
def array_write(b: Builder, array: TensorArray, x: Value, index: Value) -> TensorArray:
    row = b.unsqueeze(x, 0)
    if isinstance(array.length, Value):
        items = row if array.items is None else b.index_put(array.items, [b.reshape(index, ())], x)
        return TensorArray(items, b.add(array.length, 1))
    (place,) = sizes_in(b, index)
    if provably_equal(place, array.length):
        return TensorArray(row if array.items is None else b.concat([array.items, row]), array.length + 1)
    b.guards.require(place + 1, "<=", array.length, "a tensor array cannot be written beyond its end")
    return TensorArray(b.index_put(_items(array), [b.tensor(place)], x), array.length)


@register("array_read")
def array_read(b: Builder, array: TensorArray, index: Value) -> Value:
    return b.gather(_items(array), b.reshape(index, ()))


@register("array_to_tensor")
def array_to_tensor(b: Builder, array: TensorArray, *, axis: int, use_stack: bool) -> Value:
    if isinstance(array.length, Value):
        raise UnsupportedFormError("the array is joined inside the loop that fills it, so its size changes")
    items = _items(array)
    axis %= items.rank if use_stack else items.rank - 1
    stacked = b.move_axis(items, 0, axis)
    return stacked if use_stack else b.flatten(stacked, axis, axis + 1)


def _items(array: TensorArray) -> Value:
    if array.items is None:
        raise UnsupportedFormError("the tensor array is empty")
    return array.items


@register("eye")
def eye(b: Builder, rows: Value, columns: Value, *, dtype: str) -> Value:
    count, width = (
        sizes_in(b, b.tensor(x if x.dtype.is_integer else int(scalar_in(b, x))))[0] for x in (rows, columns)
    )
    return b.identity(count, count if width == -1 else width, DType.of(dtype))
