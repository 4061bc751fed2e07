"""Reads and writes through index tensors."""

from __future__ import annotations

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value, constant_of, normalise_axis
from trtcore_onnx.converters.common import register, sizes_in
from trtcore_onnx.converters.quantisation import gather_packed

_REDUCTIONS = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}
_SMALLEST_PACKED = 1 << 16

gather_elements = register("GatherElements")(Builder.gather_elements)


@register("Gather")
def gather(b: Builder, x: Value, indices: Value, axis: int = 0) -> Value:
    table = constant_of(x) if x.dtype in (DType.INT8, DType.UINT8) and (x.rank, axis) == (2, 0) else None
    if table is not None and table.size >= _SMALLEST_PACKED:
        return b.cast(gather_packed(b, table, indices, 8), x.dtype)
    return b.gather(x, indices, axis)


def _kind(reduction: str) -> str:
    if reduction not in _REDUCTIONS:
        raise UnsupportedFormError(f"the reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction}")
    return _REDUCTIONS[reduction]


def _columns(b: Builder, coordinates: Value) -> list[Value]:
    depth = coordinates.shape[-1]
    if not isinstance(depth, int):
        raise UnsupportedFormError("the last axis of the indices must have a fixed size")
    return [b.select(coordinates, -1, column) for column in range(depth)]


@register("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    batches = [
        b.reshape(b.iota(size), (size, *[1] * (indices.rank - 2 - axis)))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return b.index(x, [*batches, *_columns(b, indices)])


@register("ScatterElements", "Scatter")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    if reduction == "none":
        return b.scatter_elements(x, indices, updates, axis)
    return b.scatter_reduce(_kind(reduction), x, indices, updates, axis)


@register("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction == "none":
        return b.index_put(x, _columns(b, indices), updates)
    return b.index_reduce(_kind(reduction), x, _columns(b, indices), updates)


@register("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    (count,), indices = sizes_in(b, depth), b.cast(indices, DType.INT64)
    hot = b.equal(b.unsqueeze(b.where(b.less(indices, 0), b.add(indices, count), indices), -1), b.iota(count))
    return b.move_axis(b.where(hot, b.select(values, 0, 1), b.select(values, 0, 0)), -1, axis)


@register("NonZero")
def nonzero(b: Builder, x: Value) -> Value:
    return b.transpose(b.nonzero(x), (1, 0))


@register("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return b.gather(b.flatten(x) if axis is None else x, b.squeeze(b.nonzero(condition), 1), axis or 0)


@register("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    steps, lengths = b.unsqueeze(b.iota(x.shape[time_axis]), batch_axis), b.unsqueeze(lengths, time_axis)
    order = b.where(b.less(steps, lengths), b.subtract(b.subtract(lengths, 1), steps), steps)
    spread = b.broadcast_to(b.reshape(order, (*order.shape, *[1] * (x.rank - 2))), x.shape)
    return b.gather_elements(x, spread, normalise_axis(time_axis, x.rank))


@register("TensorScatter")
def write_to_cache(b: Builder, cache: Value, new: Value, starts: Value | None = None, *, axis: int, mode: str) -> Value:
    axis = normalise_axis(axis, cache.rank)
    places = b.reshape(b.iota(new.shape[axis]), (-1, *[1] * (cache.rank - 1 - axis)))
    places = places if starts is None else b.add(b.reshape(starts, (-1, *[1] * (cache.rank - 1))), places)
    places = b.remainder(places, cache.shape[axis]) if mode == "circular" else places
    return b.scatter_elements(cache, b.broadcast_to(places, new.shape), new, axis)
