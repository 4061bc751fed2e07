"""Ops whose result's size comes from data."""

from __future__ import annotations

from trtcore.sdk import Builder, DType, Value
from trtcore_paddle.converters.common import int_in, register


@register("unique")
def unique(b: Builder, x: Value, *, axis: list[int], dtype: str, **wishes: bool) -> tuple[Value, ...]:
    values, *others = b.unique(x, *axis)
    return values, *(b.cast(b.flatten(each), dtype) for each in others)


@register("unique_consecutive")
def unique_runs(b: Builder, x: Value, *, axis: list[int], dtype: str, **wishes: bool) -> tuple[Value, ...]:
    values, _, *others = b.unique(x, *axis, consecutive=True)
    return values, *(b.cast(b.flatten(each), dtype) for each in others)


@register("repeat_interleave_with_tensor_index")
def repeat_by(b: Builder, x: Value, counts: Value, *, axis: int, output_size: int = -1) -> Value:
    return b.gather(x, b.repeated_places(counts, output_size if output_size >= 0 else None), axis)


@register("bincount")
def bincount(b: Builder, x: Value, weights: Value | None, least: Value) -> Value:
    is_count = weights is None or not weights.dtype.is_float
    return b.bincount(x, b.cast(weights, DType.INT64) if weights and is_count else weights, int_in(b, least))


@register("sequence_mask")
def sequence_mask(b: Builder, lengths: Value, most: Value, *, out_dtype: str) -> Value:
    known = b.known_sizes(most)
    longest = b.reduce("max", lengths) if known == (-1,) else most
    return b.cast(b.less(b.iota(b.as_size(longest)), b.unsqueeze(lengths, -1)), out_dtype)
