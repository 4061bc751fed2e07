"""Reads and writes through index tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from trtcore.sdk import Builder, DType, Operand, Size, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters

masked_select = converters.register("aten.masked_select")(Builder.masked_select)


@converters.register("aten.embedding")
def embedding(b: Builder, table: Value, indices: Value, *gradient_settings: int | bool) -> Value:
    return b.gather(table, indices)


@converters.register("aten.index_select.default")
def index_select(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    return b.gather(x, b.flatten(indices), axis) if x.rank else x


@converters.register("aten.gather.default")
def gather(b: Builder, x: Value, axis: int, indices: Value, *, sparse_grad: bool) -> Value:
    return b.reshape(b.gather_elements(b.with_rank(x, 1), b.with_rank(indices, 1), axis), indices.shape)


@converters.register("aten.scatter.src", "aten.scatter.value")
def scatter(b: Builder, x: Value, axis: int, indices: Value, updates: Operand) -> Value:
    if 0 in indices.shape:
        return x
    written = b.scatter_elements(b.with_rank(x, 1), b.with_rank(indices, 1), _cut_to(b, updates, indices), axis)
    return b.reshape(written, x.shape)


def _cut_to(b: Builder, updates: Operand, indices: Value) -> Operand:
    if isinstance(updates, Value):
        for each, size in enumerate(indices.shape[: updates.rank]):
            updates = b.narrow(updates, each, 0, size)
    return updates


def _combining(
    b: Builder,
    kind: str,
    x: Value,
    scatter: Callable[[str, Value, Operand], Value],
    updates: Operand,
    include_self: bool,
) -> Value:
    kind = {"add": "sum", "multiply": "prod", "amin": "min", "amax": "max"}.get(kind, kind)
    if include_self and kind != "mean":
        return scatter(kind, x, updates)
    counts = scatter("sum", b.full(x.shape, int(include_self), DType.INT32), 1)
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    neutral = b.constant({"prod": 1, "min": highest, "max": lowest}.get(kind, 0), x.dtype)
    combined = scatter(
        kind.replace("mean", "sum"), x if include_self else b.where(b.greater(counts, 0), neutral, x), updates
    )
    if kind != "mean":
        return combined
    return b.cast((b.divide if x.dtype.is_float else b.floor_divide)(combined, b.maximum(counts, 1)), x.dtype)


@converters.register("aten.scatter_reduce.two", "aten.scatter_add")
def scatter_reduce(
    b: Builder, x: Value, axis: int, indices: Value, updates: Operand, kind: str = "sum", *, include_self: bool = True
) -> Value:
    def write(kind: str, base: Value, values: Operand) -> Value:
        return b.scatter_reduce(kind, base, b.with_rank(indices, 1), values, axis)

    if 0 in indices.shape:
        return x
    return b.reshape(_combining(b, kind, b.with_rank(x, 1), write, _cut_to(b, updates, indices), include_self), x.shape)


@converters.register("aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter_and_combine(b: Builder, x: Value, axis: int, indices: Value, updates: Operand, *, reduce: str) -> Value:
    return scatter_reduce(b, x, axis, indices, updates, reduce)


@converters.register("aten.index_reduce")
def index_reduce(
    b: Builder, x: Value, axis: int, indices: Value, updates: Value, kind: str, *, include_self: bool
) -> Value:
    def write(kind: str, base: Value, values: Operand) -> Value:
        return b.index_reduce(kind, base, [*[None] * (axis % base.rank), b.flatten(indices)], values)

    return b.reshape(_combining(b, kind, b.with_rank(x, 1), write, updates, include_self), x.shape)


def _unmasked(b: Builder, indices: Sequence[Value | None]) -> list[Value | None]:
    """A mask stands for the coordinates of its true elements, whose number depends on the data."""
    plain: list[Value | None] = []
    for each in indices:
        if each is None or each.dtype not in (DType.BOOL, DType.UINT8):
            plain.append(each)
        elif each.rank == 0:
            raise UnsupportedFormError("a 0-d mask adds an axis whose size depends on the data")
        else:
            found = b.nonzero(each)
            plain += [b.select(found, 1, axis) for axis in range(each.rank)]
    return plain


@converters.register("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(b: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    return b.index(x, _unmasked(b, indices))


@converters.register("aten.index_put", "aten._unsafe_index_put")
def index_put(b: Builder, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool) -> Value:
    *skipped, last = indices
    if last is not None and last.dtype is DType.BOOL and not any(skipped):
        trailing = x.rank - len(skipped) - last.rank
        mask = b.reshape(last, (*last.shape, *[1] * trailing))
        if updates.rank <= trailing or updates.type.element_count == 1:  # the same for every true element
            value = b.cast(updates if updates.rank <= trailing else b.reshape(updates, ()), x.dtype)
            return b.where(mask, b.add(x, value) if accumulate else value, x)
    plain = _unmasked(b, indices)
    addressed_rank = x.rank + max(each.rank for each in plain if each) - sum(each is not None for each in plain)
    updates = b.squeeze(updates, range(updates.rank - addressed_rank))
    return b.index_reduce("sum", x, plain, updates) if accumulate else b.index_put(x, plain, updates)


@converters.register("aten.nonzero.default")
def nonzero(b: Builder, x: Value) -> Value:
    found = b.nonzero(b.with_rank(x, 1))
    return b.narrow(found, 1, 0, x.rank)


@converters.register("aten.masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    x, mask = b.broadcast(x, mask)
    if 0 in source.shape:
        return x
    places = b.clamp(b.subtract(b.cumulative_sum(b.flatten(mask), 0), 1), 0, source.type.element_count - 1)
    return b.where(mask, b.reshape(b.gather(b.flatten(source), places), x.shape), x)


@converters.register("aten.one_hot")
def one_hot(b: Builder, indices: Value, depth: Size) -> Value:
    if depth == -1:
        raise UnsupportedFormError("its number of classes comes from data; give num_classes")
    return b.cast(b.equal(b.unsqueeze(indices, -1), b.iota(depth)), DType.INT64)


@converters.register("aten.searchsorted.Tensor", "aten.searchsorted.Scalar")
def search_sorted(
    b: Builder,
    edges: Value,
    x: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """The place is the number of edges before it, whatever their order. NaN sorts last."""
    edges, x = b.promote(edges, x)
    edges, x = edges if edges.rank == 1 else b.unsqueeze(edges, -2), b.unsqueeze(x, -1)
    is_after = b.greater(edges, x) if right or side == "right" else b.greater_equal(edges, x)
    is_before = b.logical_and(b.logical_not(is_after), b.logical_or(b.equal(edges, edges), b.not_equal(x, x)))
    return b.cast(b.reduce("sum", is_before, -1), DType.INT32 if out_int32 else DType.INT64)


@converters.register("aten.bucketize")
def bucketize(b: Builder, x: Operand, edges: Value, *, out_int32: bool, right: bool) -> Value:
    return search_sorted(b, edges, x, out_int32=out_int32, right=right)


@converters.register("aten._embedding_bag", "aten._embedding_bag_forward_only")
def embedding_bag(
    b: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    scale_gradient: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    includes_last_offset: bool,
    padding_index: int,
) -> list[Value]:
    bags, places = offsets.shape[0] - includes_last_offset, b.iota(indices.shape[0])
    owners = b.subtract(b.reduce("sum", b.less_equal(b.narrow(offsets, 0, 0, bags), b.unsqueeze(places, 1)), 1), 1)
    is_member = b.logical_and(b.equal(owners, b.unsqueeze(b.iota(bags), 1)), b.not_equal(indices, padding_index))
    rows = b.gather(table, indices)
    rows = rows if weights is None else b.multiply(rows, b.unsqueeze(weights, 1))
    counts, is_member = b.reduce("sum", is_member, 1, keepdim=True), b.unsqueeze(is_member, -1)
    if mode == 2:
        return [b.where(b.greater(counts, 0), b.reduce("max", b.where(is_member, rows, -math.inf), 1), 0)]
    total = b.reduce("sum", b.where(is_member, rows, 0), 1)
    return [b.divide(total, b.maximum(counts, 1)) if mode == 1 else total]
