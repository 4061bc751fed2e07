"""Reads and writes through index tensors."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.sdk import Builder, DType, Operand, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters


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
    if isinstance(updates, Value):
        for each, size in enumerate(indices.shape[: updates.rank]):
            updates = b.narrow(updates, each, 0, size)
    return b.reshape(b.scatter_elements(b.with_rank(x, 1), b.with_rank(indices, 1), updates, axis), x.shape)


@converters.register("aten.index.Tensor")
def index(b: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    return b.index(x, indices)


@converters.register("aten.index_put")
def index_put(b: Builder, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool) -> Value:
    if accumulate:
        raise UnsupportedFormError("TensorRT cannot accumulate while it scatters")
    *skipped, last = indices
    if last is not None and last.dtype is DType.BOOL and not any(skipped) and updates.type.element_count == 1:
        mask = b.reshape(last, (*last.shape, *[1] * (x.rank - len(skipped) - last.rank)))
        return b.where(mask, b.reshape(b.cast(updates, x.dtype), ()), x)
    return b.index_put(x, indices, updates)
