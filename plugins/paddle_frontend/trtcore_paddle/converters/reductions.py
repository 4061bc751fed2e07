"""Reductions and orderings."""

from __future__ import annotations

import functools

from trtcore.sdk import Builder, DType, Value
from trtcore_paddle.converters.common import Listed, int_in, ints_in, register, sizes_in


def _reduce(
    kind: str,
    b: Builder,
    x: Value,
    axes: Listed | None = None,
    *,
    keepdim: bool,
    axis: list[int] | None = None,
    reduce_all: bool = False,
) -> Value:
    listed = axis if axes is None else ints_in(b, axes)
    result = b.reduce(kind, x, listed if listed and x.rank and not reduce_all else None, keepdim)
    return b.cast(result, x.dtype) if kind == "mean" else result


def _position(
    kind: str, b: Builder, x: Value, axis: Value, *, keepdims: bool, flatten: bool, dtype: str | None
) -> Value:
    find = b.argmax if kind == "max" else b.argmin
    if flatten or x.rank == 0:
        return b.cast(b.with_rank(find(b.flatten(x), 0), x.rank if keepdims else 0), dtype or DType.INT64)
    return b.cast(find(x, int_in(b, axis), keepdims), dtype or DType.INT64)


for _kind in ("mean", "prod", "min", "max", "any", "all"):
    register(_kind)(functools.partial(_reduce, _kind))
for _kind in ("min", "max"):
    register(f"a{_kind}")(functools.partial(_reduce, _kind))
    register(f"arg{_kind}")(functools.partial(_position, _kind))


@register("sum")
def sum_(b: Builder, x: Value, axes: Listed, *, dtype: str | None, keepdim: bool) -> Value:
    wanted = DType.of(dtype or (DType.INT64 if x.dtype in (DType.BOOL, DType.INT32) else x.dtype))
    return b.cast(_reduce("sum", b, b.cast(x, wanted), axes, keepdim=keepdim), wanted)


@register("mean_all")
def mean_all(b: Builder, x: Value) -> Value:
    return b.reduce("mean", x)


@register("logsumexp")
def logsumexp(b: Builder, x: Value, *, axis: list[int], keepdim: bool, reduce_all: bool) -> Value:
    return b.log_sum_exp(x, axis if axis and x.rank and not reduce_all else None, keepdim)


@register("p_norm")
def p_norm(b: Builder, x: Value, *, porder: float, axis: int, epsilon: float, keepdim: bool, asvector: bool) -> Value:
    return b.norm(x, porder, None if asvector or x.rank == 0 else axis, keepdim)


@register("cumsum")
def cumsum(b: Builder, x: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    flat = b.flatten(x) if flatten or x.rank == 0 else x
    sums = b.cumulative_sum(flat, int_in(b, axis) % flat.rank, exclusive=exclusive, reverse=reverse)
    return b.reshape(sums, flat.shape if flatten else x.shape)


@register("cumprod")
def cumprod(b: Builder, x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    along = b.move_axis(b.with_rank(x, 1), dim, -1)
    along = b.flip(along, -1) if reverse else along
    along = b.pad(along, [(1, -1)], value=1) if exclusive else along
    products = b.cumulative_product(along, -1)
    return b.reshape(b.move_axis(b.flip(products, -1) if reverse else products, -1, dim), x.shape)


@register("topk")
def topk(b: Builder, x: Value, k: Value, *, axis: int, largest: bool, sorted: bool) -> tuple[Value, ...]:
    return tuple(b.top_k(x, sizes_in(b, k)[0], axis, largest))


@register("argsort")
def argsort(b: Builder, x: Value, *, axis: int, descending: bool, stable: bool = False) -> tuple[Value, ...]:
    return tuple(b.top_k(x, x.shape[axis], axis, descending, stable=stable))
