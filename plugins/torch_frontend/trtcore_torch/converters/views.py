"""The shape ops that torch would only rename. With these, most programs need no decomposing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, DType, Operand, Size, UnsupportedFormError, Value, ceil_divide, normalise_axis, product
from trtcore_torch.converters.layout import empty, identity
from trtcore_torch.converters.registry import converters

converters.register("aten.contiguous")(identity)

flatten = converters.register("aten.flatten.using_ints")(Builder.flatten)
unbind = converters.register("aten.unbind.int", "aten.unbind_copy.int")(Builder.unbind)
zeros = converters.register("aten.zeros.default")(empty)
stack = converters.register("aten.stack")(Builder.stack)


@converters.register("aten.to.dtype")
def to_dtype(b: Builder, x: Value, dtype: DType, *placement: Any) -> Value:
    return b.cast(x, dtype)


@converters.register("aten.to.dtype_layout")
def to_dtype_and_layout(b: Builder, x: Value, *, dtype: DType, copy: bool) -> Value:
    return b.cast(x, dtype)


@converters.register("aten.to.device")
def to_device(b: Builder, x: Value, device: Any, dtype: DType, *placement: Any) -> Value:
    return b.cast(x, dtype)


@converters.register("aten.type_as")
def type_as(b: Builder, x: Value, other: Value) -> Value:
    return b.cast(x, other.dtype)


@converters.register("aten.view_as", "aten.reshape_as")
def reshape_as(b: Builder, x: Value, other: Value) -> Value:
    return b.reshape(x, other.shape)


@converters.register("aten.expand_as")
def expand_as(b: Builder, x: Value, other: Value) -> Value:
    return b.broadcast_to(x, other.shape)


@converters.register("aten.unflatten.int")
def unflatten(b: Builder, x: Value, axis: int, sizes: Sequence[Size]) -> Value:
    axis, rest = normalise_axis(axis, x.rank), product(size for size in sizes if size != -1)
    parts = [x.shape[axis] // rest if size == -1 else size for size in sizes]
    return b.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


@converters.register("aten.transpose.int")
def transpose(b: Builder, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if x.rank:
        order[first], order[second] = order[second], order[first]
    return b.transpose(x, order)


@converters.register("aten.t", "aten.numpy_T")
def reverse_axes(b: Builder, x: Value) -> Value:
    return b.transpose(x, range(x.rank)[::-1])


@converters.register("aten.squeeze.dim", "aten.squeeze.default")
def squeeze_some(b: Builder, x: Value, axis: int | None = None) -> Value:
    return b.squeeze_ones(x, axis)


@converters.register("aten.narrow.default", "aten.narrow_copy")
def narrow(b: Builder, x: Value, axis: int, start: Size | Value, length: Size | Value) -> Value:
    if isinstance(length, Value):
        raise UnsupportedFormError("its length comes from data")
    if isinstance(start, Value):
        return b.gather(x, b.add(b.iota(length), start), axis)
    return b.narrow(b.slice(x, axis, start), axis, 0, length)


@converters.register("aten.split.Tensor")
def split(b: Builder, x: Value, length: Size, axis: int) -> list[Value]:
    count = ceil_divide(x.shape[axis], length) if length != 0 else 1
    if not isinstance(count, int):
        raise UnsupportedFormError(f"the number of its results, {count}, is dynamic")
    return [b.slice(x, axis, part * length, (part + 1) * length) for part in range(max(count, 1))]


@converters.register("aten.ones.default")
def ones(b: Builder, shape: Sequence[Size], *, dtype: DType) -> Value:
    return b.full(shape, 1, dtype)


@converters.register("aten.new_zeros", "aten.new_empty")
def new_zeros(b: Builder, x: Value, shape: Sequence[Size], *, dtype: DType) -> Value:
    return b.full(shape, 0, dtype)


@converters.register("aten.new_ones")
def new_ones(b: Builder, x: Value, shape: Sequence[Size], *, dtype: DType) -> Value:
    return b.full(shape, 1, dtype)


@converters.register("aten.empty_strided", "aten.empty_permuted")
def empty_in_some_layout(b: Builder, shape: Sequence[Size], layout: Sequence[Size], *, dtype: DType) -> Value:
    return b.full(shape, 0, dtype)


@converters.register("aten.new_empty_strided")
def new_empty_in_some_layout(
    b: Builder, x: Value, shape: Sequence[Size], layout: Sequence[Size], *, dtype: DType
) -> Value:
    return b.full(shape, 0, dtype)


@converters.register("aten.fill")
def fill(b: Builder, x: Value, value: Operand) -> Value:
    return b.full(x.shape, value, x.dtype)
