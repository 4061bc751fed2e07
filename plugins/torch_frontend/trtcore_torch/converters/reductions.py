"""Reductions and orderings."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value
from trtcore_torch.converters.registry import converters

Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> Axes:
    """In torch, an empty list means every axis, and a 0-d tensor has an axis 0."""
    return None if x.rank == 0 or axes in ([], ()) else axes


def _reduce(
    kind: str, b: Builder, x: Value, axes: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    dtype = dtype or x.dtype
    return b.cast(b.reduce(kind, b.cast(x, dtype), _axes(x, axes), keepdim), dtype)


def _test(kind: str, b: Builder, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    result = b.reduce(kind, x, axes if x.rank else None, keepdim)
    return b.cast(result, DType.UINT8) if x.dtype is DType.UINT8 else result


def _position(kind: str, b: Builder, x: Value, axis: int | None, keepdim: bool) -> Value:
    find = b.argmax if kind == "max" else b.argmin
    if axis is None or x.rank == 0:
        return b.with_rank(find(b.flatten(x), 0), x.rank if keepdim else 0)
    return find(x, axis, keepdim)


def _extreme_and_position(kind: str, b: Builder, x: Value, axis: int, keepdim: bool) -> list[Value]:
    return [_reduce(kind, b, x, axis, keepdim), _position(kind, b, x, axis, keepdim)]


for _kind in ("sum", "mean", "prod"):
    converters.register(f"aten.{_kind}")(functools.partial(_reduce, _kind))
for _kind in ("any", "all"):
    converters.register(f"aten.{_kind}")(functools.partial(_test, _kind))
for _kind in ("min", "max"):
    converters.register(f"aten.a{_kind}", f"aten.{_kind}.default")(functools.partial(_reduce, _kind))
    converters.register(f"aten.arg{_kind}")(functools.partial(_position, _kind))
    converters.register(f"aten.{_kind}.dim")(functools.partial(_extreme_and_position, _kind))


@converters.register("aten.var.correction")
def variance(b: Builder, x: Value, axes: Axes, *, correction: float | None, keepdim: bool) -> Value:
    if correction is not None and correction != int(correction):
        raise UnsupportedFormError("the correction must be a whole number")
    return b.variance(x, _axes(x, axes), 1 if correction is None else int(correction), keepdim)


@converters.register("aten.var_mean.correction")
def variance_and_mean(b: Builder, x: Value, axes: Axes, *, correction: float | None, keepdim: bool) -> list[Value]:
    return [variance(b, x, axes, correction=correction, keepdim=keepdim), _reduce("mean", b, x, axes, keepdim)]


@converters.register("aten.linalg_vector_norm")
def vector_norm(b: Builder, x: Value, order: float, axes: Axes, keepdim: bool, *, dtype: DType) -> Value:
    return b.norm(b.cast(x, dtype), order, _axes(x, axes), keepdim)


@converters.register("aten.cumsum.default")
def cumulative_sum(b: Builder, x: Value, axis: int, *, dtype: DType) -> Value:
    return b.cast(b.cumulative_sum(b.cast(x, dtype), axis) if x.rank else x, dtype)


@converters.register("aten.topk")
def top_k(b: Builder, x: Value, k: Size, axis: int, largest: bool, in_order: bool) -> list[Value]:
    return b.top_k(x, k, axis, largest) if x.rank else [x, b.constant(0)]


@converters.register("aten.sort.default")
def sort(b: Builder, x: Value, axis: int, descending: bool) -> list[Value]:
    return top_k(b, x, x.shape[axis] if x.rank else 1, axis, descending, True)
