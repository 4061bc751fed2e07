"""Making, casting, reshaping, cutting and joining tensors."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.sdk import (
    Builder,
    DType,
    Operand,
    Scalar,
    Size,
    UnsupportedFormError,
    Value,
    normalise_axis,
    size_max,
    size_min,
)
from trtcore_torch.converters.registry import converters

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

cast = converters.register("aten._to_copy")(Builder.cast)
full = converters.register("aten.full.default")(Builder.full)
scalar_tensor = converters.register("aten.scalar_tensor")(Builder.tensor)
reshape = converters.register("aten.view.default", "aten._unsafe_view")(Builder.reshape)
converters.register("aten.reshape", "aten._reshape_copy", "aten.view_copy.default")(reshape)
permute = converters.register("aten.permute", "aten.permute_copy")(Builder.transpose)
unsqueeze = converters.register("aten.unsqueeze")(Builder.unsqueeze)
squeeze = converters.register("aten.squeeze.dims")(Builder.squeeze_ones)
repeat = converters.register("aten.repeat")(Builder.tile)
strided_slice = converters.register("aten.slice.Tensor")(Builder.slice_by_data)
split = converters.register("aten.split_with_sizes")(Builder.split)


@converters.register("aten.clone", "aten.alias", "aten.detach", "aten.lift_fresh_copy")
def identity(b: Builder, x: Value) -> Value:
    return x


@converters.register("aten.copy")
def copy(b: Builder, destination: Value, source: Operand, non_blocking: bool) -> Value:
    return b.full(destination.shape, source, destination.dtype)


@converters.register("aten.full_like")
def full_like(b: Builder, x: Value, value: Operand, *, dtype: DType) -> Value:
    return b.full(x.shape, value, dtype)


@converters.register("aten.empty.memory_format")
def empty(b: Builder, shape: Sequence[Size], *, dtype: DType) -> Value:
    return b.full(shape, 0, dtype)


@converters.register("aten.empty_like")
def empty_like(b: Builder, x: Value, *, dtype: DType) -> Value:
    return b.full(x.shape, 0, dtype)


@converters.register("aten.arange.start_step")
def arange(b: Builder, start: Scalar, stop: Scalar, step: Scalar, *, dtype: DType) -> Value:
    if any(isinstance(each, Value) for each in (start, stop, step)):
        return b.arange_by_data(start, stop, step, dtype)
    if dtype.is_integer and any(isinstance(each, float) and not each.is_integer() for each in (start, stop, step)):
        raise UnsupportedFormError("an integer range needs whole numbers")
    return b.arange(start, stop, step, dtype)


@converters.register("aten.arange.default", "aten.arange.start")
def arange_by_ones(b: Builder, *limits: Scalar, dtype: DType) -> Value:
    return arange(b, limits[0] if len(limits) == 2 else 0, limits[-1], 1, dtype=dtype)


@converters.register("aten.expand")
def expand(b: Builder, x: Value, shape: Sequence[Size], *, implicit: bool) -> Value:
    return b.broadcast_to(x, (x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))))


@converters.register("aten.cat.default")
def concat(b: Builder, tensors: Sequence[Value], axis: int) -> Value:
    parts = b.promote(*tensors)
    kept = [part for part in parts if part.shape != (0,)]  # torch lets an empty vector join any rank
    return b.concat(kept, axis) if kept else parts[0]


@converters.register("aten.select.int")
def select(b: Builder, x: Value, axis: int, index: Size | Value) -> Value:
    return b.gather(x, index, axis) if isinstance(index, Value) else b.select(x, axis, index)


@converters.register("aten.flip")
def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.flip(x, axes) if x.rank else x


@converters.register("aten.pad")
def pad(b: Builder, x: Value, amounts: Sequence[Size], mode: str, value: Operand | None) -> Value:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    if mode == "circular":  # torch crops first here, and last in the other modes
        x = b.pad(x, [(-size_max(-before, 0), -size_max(-after, 0)) for before, after in pairs])
        pairs = [(size_max(before, 0), size_max(after, 0)) for before, after in pairs]
    return b.pad(x, pairs, _PAD_MODES[mode], 0 if value is None else value)


@converters.register("aten.constant_pad_nd")
def constant_pad(b: Builder, x: Value, amounts: Sequence[Size], value: Operand) -> Value:
    return pad(b, x, amounts, "constant", value)


@converters.register("aten.slice_scatter")
def slice_scatter(
    b: Builder, x: Value, update: Value, axis: int, start: Size | None, stop: Size | None, step: int
) -> Value:
    axis = normalise_axis(axis, x.rank)
    if step == 1 and start in (0, None) and update.shape == x.shape:
        return b.cast(update, x.dtype)
    return b.index_put(x, [*[None] * axis, b.slice(b.iota(x.shape[axis]), 0, start, stop, step)], update)


@converters.register("aten.select_scatter")
def select_scatter(b: Builder, x: Value, update: Value, axis: int, index: Size) -> Value:
    axis = normalise_axis(axis, x.rank)
    return b.index_put(x, [*[None] * axis, b.select(b.iota(x.shape[axis]), 0, index)], update)


def _diagonal_indices(b: Builder, x: Value, offset: Size) -> list[Value]:
    rows, columns = size_max(-offset, 0), size_max(offset, 0)
    steps = b.iota(size_max(size_min(x.shape[-2] - rows, x.shape[-1] - columns), 0))
    return [b.add(steps, rows), b.add(steps, columns)]


def _axes_last(x: Value, *axes: int) -> list[int]:
    last = [normalise_axis(axis, x.rank) for axis in axes]
    return [*(axis for axis in range(x.rank) if axis not in last), *last]


@converters.register("aten.diagonal.default")
def diagonal(b: Builder, x: Value, offset: int, first: int, second: int) -> Value:
    x = b.transpose(x, _axes_last(x, first, second))
    return b.index(x, [*[None] * (x.rank - 2), *_diagonal_indices(b, x, offset)])


@converters.register("aten.diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, update: Value, offset: int, first: int, second: int) -> Value:
    order = _axes_last(x, first, second)
    moved = b.transpose(x, order)
    written = b.index_put(moved, [*[None] * (x.rank - 2), *_diagonal_indices(b, moved, offset)], update)
    return b.transpose(written, map(order.index, range(x.rank)))


@converters.register("aten.unfold")
def unfold(b: Builder, x: Value, axis: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return b.narrow(b.with_rank(x, 1), 0, 0, size)
    axis = normalise_axis(axis, x.rank)
    starts = b.multiply(b.iota((x.shape[axis] - size) // step + 1), step)
    return b.move_axis(b.gather(x, b.add(b.unsqueeze(starts, 1), b.iota(size)), axis), axis + 1, -1)


def _addresses(b: Builder, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Value:
    last = 0 if offset is None else offset
    addresses = b.tensor(last)
    for size, stride in zip(shape, strides, strict=True):
        addresses = b.add(b.unsqueeze(addresses, -1), b.multiply(b.iota(size), stride))
        last += (size - 1) * stride
    if 0 not in shape:
        b.guards.require(last + 1, "<=", x.type.element_count, "it must stay inside its operand")
    return addresses


@converters.register("aten.as_strided", "aten.as_strided_copy")
def as_strided(b: Builder, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Value:
    return b.gather(b.flatten(x), _addresses(b, x, shape, strides, offset))


@converters.register("aten.as_strided_scatter")
def as_strided_scatter(
    b: Builder, x: Value, update: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    return b.reshape(b.index_put(b.flatten(x), [_addresses(b, x, shape, strides, offset)], update), x.shape)
