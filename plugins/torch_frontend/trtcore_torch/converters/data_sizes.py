"""Ops whose result's size comes from data, and numbers from data that stand where sizes do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, size_max
from trtcore_torch.converters.registry import converters

# In ATen's schemas, these are lengths. Any other integer may be negative, or an axis.
_LENGTHS = {"size", "shape", "sizes", "split_sizes", "repeats", "output_size", "k", "length", "n", "m", "num_classes"}


def with_sizes(b: Builder, schema: Any, arguments: Mapping[str, Any], traced: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with a size for each integer from data that is a length. `traced` has their FX nodes."""

    def as_size(given: Any, node: Any) -> Any:
        if isinstance(given, list | tuple):
            return list(map(as_size, given, node))
        number = getattr(node, "meta", {}).get("val")
        if not isinstance(given, Value) or not isinstance(number, torch.SymInt):
            return given
        most = number.node.shape_env.bound_sympy(number.node.expr).upper  # as `torch._check` states it
        return b.as_size(given, int(most) if most.is_Integer and most < 2**31 else None)

    lengths = (x.name for x in schema.arguments if x.name in _LENGTHS and x.name in traced and x.name in arguments)
    return {**arguments, **{name: as_size(arguments[name], traced[name]) for name in lengths}}


@converters.register("aten._unique2", "aten._unique")
def unique(b: Builder, x: Value, *wishes: bool) -> list[Value | None]:
    values, _, inverse, counts = b.unique(x)
    return [values, *_wanted((inverse, counts), wishes[1:])]


@converters.register("aten.unique_dim")
def unique_slices(b: Builder, x: Value, axis: int, is_sorted: bool, *wishes: bool) -> list[Value]:
    values, _, inverse, counts = b.unique(x, axis)
    return [values, inverse, counts]


@converters.register("aten.unique_consecutive")
def unique_runs(b: Builder, x: Value, has_inverse: bool, has_counts: bool, axis: int | None) -> list[Value | None]:
    values, _, inverse, counts = b.unique(x, axis, consecutive=True)
    return [values, *_wanted((inverse, counts), (has_inverse or axis is not None, has_counts or axis is not None))]


def _wanted(results: Sequence[Value], wishes: Sequence[bool]) -> list[Value | None]:
    return [each if is_wanted else None for each, is_wanted in zip(results, wishes, strict=False)]


@converters.register("aten.repeat_interleave.Tensor")
def repeated_places(b: Builder, counts: Value, *, output_size: Size | None) -> Value:
    return b.cast(b.repeated_places(counts, output_size), counts.dtype)


@converters.register("aten.bincount")
def bincount(b: Builder, x: Value, weights: Value | None, least: Size) -> Value:
    if x.rank != 1 or not x.dtype.is_integer:
        raise UnsupportedFormError(f"it counts a vector of integers, not {x.type}")
    if weights is not None and weights.dtype is not DType.FLOAT32:
        weights = b.cast(weights, DType.FLOAT64)
    return b.bincount(x, weights, least)


@converters.register("aten.nonzero_static")
def nonzero_static(b: Builder, x: Value, *, size: Size, fill_value: int) -> Value:
    found = b.slice(b.narrow(b.nonzero(b.with_rank(x, 1)), 1, 0, x.rank), 0, 0, size)
    filled = b.pad(found, [(0, size_max(size - found.shape[0], 0)), (0, 0)], value=fill_value)
    return b.reshape(filled, (size, x.rank))
