"""Reductions and orderings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from trtcore.sdk import Builder, DType, Value
from trtcore_onnx.converters.common import Listed, ints_in, register

Axes = list[int] | None


def _extreme(kind: str, b: Builder, x: Value, axes: Axes, keepdim: bool) -> Value:
    if 0 not in x.shape or x.dtype is DType.BOOL:
        return b.reduce(kind, x, axes, keepdim)
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    return b.full(b.reduce("sum", x, axes, keepdim).shape, lowest if kind == "max" else highest, x.dtype)


def _mean(b: Builder, x: Value, axes: Axes, keepdim: bool) -> Value:
    if x.dtype.is_float:
        return b.reduce("mean", x, axes, keepdim)
    return b.truncate_divide(*(b.reduce("sum", each, axes, keepdim) for each in (x, b.full(x.shape, 1))))


_REDUCTIONS: dict[str, Callable[[Builder, Value, Axes, bool], Value]] = {
    "Sum": lambda b, x, *over: b.reduce("sum", x, *over),
    "Prod": lambda b, x, *over: b.reduce("prod", x, *over),
    "Mean": _mean,
    "Min": functools.partial(_extreme, "min"),
    "Max": functools.partial(_extreme, "max"),
    "L1": lambda b, x, *over: b.reduce("sum", b.unary("abs", x), *over),
    "L2": lambda b, x, *over: b.norm(x, 2, *over),
    "SumSquare": lambda b, x, *over: b.reduce("sum", b.multiply(x, x), *over),
    "LogSum": lambda b, x, *over: b.unary("log", b.reduce("sum", x, *over)),
    "LogSumExp": Builder.log_sum_exp,
}


def _reduce(
    name: str,
    b: Builder,
    x: Value,
    listed: Value | None = None,
    *,
    keepdims: int,
    axes: Listed = (),
    noop_with_empty_axes: int = 0,
) -> Value:
    over = ints_in(b, listed or axes) or ([] if noop_with_empty_axes else None)
    return b.cast(_REDUCTIONS[name](b, x, over, bool(keepdims)), x.dtype)


def _position(
    find: Callable[..., Value], b: Builder, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    if select_last_index:
        return b.subtract(x.shape[axis] - 1, find(b, b.flip(x, axis), axis, bool(keepdims)))
    return find(b, x, axis, bool(keepdims))


for _name in _REDUCTIONS:
    register(f"Reduce{_name}")(functools.partial(_reduce, _name))
register("ArgMax")(functools.partial(_position, Builder.argmax))
register("ArgMin")(functools.partial(_position, Builder.argmin))


@register("CumSum")
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return b.cumulative_sum(x, ints_in(b, axis)[0], exclusive=bool(exclusive), reverse=bool(reverse))


@register("TopK")
def top_k(
    b: Builder, x: Value, count: Value | None = None, *, axis: int, k: int = 0, largest: int = 1, sorted: int = 1
) -> list[Value]:
    return b.top_k(
        x, b.as_size(k if count is None else b.scalars(count)[0], x.shape[axis]), axis, bool(largest), stable=True
    )
