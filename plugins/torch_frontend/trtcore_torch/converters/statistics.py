"""Medians, modes, histograms and reductions of segments."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value, bounds, normalise_axis, product
from trtcore_torch.converters.reductions import sort
from trtcore_torch.converters.registry import converters


def _placed(b: Builder, results: Sequence[Value], axis: int, keepdim: bool) -> list[Value]:
    return [b.move_axis(each, -1, axis) if keepdim else b.squeeze(each, -1) for each in results]


@converters.register("aten.nanmedian.dim")
def median_of_numbers(b: Builder, x: Value, axis: int, keepdim: bool) -> list[Value]:
    if x.rank == 0:
        return [x, b.constant(0)]
    rows = b.move_axis(x, axis, -1)
    is_number = b.equal(rows, rows)
    count = b.reduce("sum", is_number, -1, keepdim=True)
    ordered = sort(b, b.where(is_number, rows, math.inf) if x.dtype.is_float else rows, -1, False)[0]
    middle = b.gather_elements(ordered, b.floor_divide(b.maximum(b.subtract(count, 1), 0), 2), -1)
    position = b.argmax(b.equal(rows, middle), -1, keepdim=True)
    return _placed(b, [b.gather_elements(rows, position, -1), position], axis, keepdim)


@converters.register("aten.nanmedian.default")
def median_of_all_numbers(b: Builder, x: Value) -> Value:
    padded = b.pad(b.flatten(x), [(0, 1)], value=math.nan) if x.dtype.is_float else b.flatten(x)  # NaN, if empty
    return median_of_numbers(b, padded, 0, False)[0]


@converters.register("aten.mode.default")
def most_frequent(b: Builder, x: Value, axis: int, keepdim: bool) -> list[Value]:
    """The smallest of the most frequent values, and where it occurs last."""
    if x.rank == 0:
        return [x, b.constant(0)]
    rows = b.move_axis(x, axis, -1)
    ordered, places = sort(b, rows, -1, False)[0], b.iota(rows.shape[-1])
    is_first = b.not_equal(ordered, b.gather(ordered, b.maximum(b.subtract(places, 1), 0), -1))
    starts = converters["aten.cummax.default"](b, b.where(is_first, places, 0), -1)[0]
    value = b.gather_elements(ordered, b.argmax(b.subtract(places, starts), -1, keepdim=True), -1)
    is_match = b.logical_or(b.equal(rows, value), b.logical_and(b.not_equal(rows, rows), b.not_equal(value, value)))
    return _placed(b, [value, b.reduce("max", b.where(is_match, places, 0), -1, keepdim=True)], axis, keepdim)


def _count_up_to(b: Builder, ordered: Value, x: Value) -> Value:
    """How many of the ordered values are at most x, by bisection along the last axis."""
    length, count = ordered.shape[-1], b.full(x.shape, 0)
    if (longest := bounds(length)[1]) == math.inf:
        raise UnsupportedFormError("the number of its bins or segments needs an upper limit")
    for bit in reversed(range(int(longest).bit_length())):
        tried = b.minimum(b.add(count, 1 << bit), length)
        count = b.where(b.less_equal(b.gather_elements(ordered, b.subtract(tried, 1), -1), x), tried, count)
    return count


@converters.register("aten._histogramdd_from_bin_tensors")
def joint_histogram(b: Builder, x: Value, edges: Sequence[Value], *, weight: Value | None, density: bool) -> Value:
    shape, count = [each.shape[0] - 1 for each in edges], product(x.shape[:-1])
    place, is_inside = b.full((count,), 0), b.constant(True)
    for column, marks, bins in zip(b.unbind(b.reshape(x, (count, len(edges))), 1), edges, shape, strict=True):
        place = b.add(b.multiply(place, bins), b.clamp(b.subtract(_count_up_to(b, marks, column), 1), 0, bins - 1))
        is_within = b.logical_and(
            b.less_equal(b.select(marks, 0, 0), column), b.less_equal(column, b.select(marks, 0, -1))
        )
        is_inside = b.logical_and(is_inside, is_within)
    # Counts are integers, which half precision leaves alone.
    amounts = b.where(is_inside, b.constant(1, DType.INT32) if weight is None else b.flatten(weight), 0)
    sums = b.index_reduce("sum", b.full((product(shape),), 0, amounts.dtype), [place], amounts)
    result = b.reshape(b.cast(sums, x.dtype), shape)
    if not density:
        return result
    widths = [
        b.unsqueeze(b.subtract(b.slice(marks, 0, 1), b.slice(marks, 0, 0, -1)), range(1, len(edges) - axis))
        for axis, marks in enumerate(edges)
    ]
    return functools.reduce(b.divide, widths, b.divide(result, b.reduce("sum", result)))


@converters.register("aten.histogram.bins_tensor")
def histogram(b: Builder, x: Value, edges: Value, *, weight: Value | None, density: bool) -> list[Value]:
    return [joint_histogram(b, b.unsqueeze(b.flatten(x), 1), [edges], weight=weight, density=density), edges]


def _even_edges(b: Builder, x: Value, bins: int, ends: Sequence[float] | None) -> Value:
    if not ends and 0 not in x.shape:
        low, high = b.reduce("min", x), b.reduce("max", x)
    else:
        low, high = (b.tensor(each, x.dtype) for each in ends or (0.0, 1.0))
    margin = b.multiply(b.cast(b.equal(low, high), x.dtype), 0.5)
    low, high, steps = b.subtract(low, margin), b.add(high, margin), b.iota(bins + 1, x.dtype)
    width = b.divide(b.subtract(high, low), bins)
    # From the nearer end, so that both ends are exact.
    rising, falling = b.add(low, b.multiply(steps, width)), b.subtract(high, b.multiply(b.subtract(bins, steps), width))
    return b.where(b.less(steps, (bins + 1) // 2), rising, falling)


@converters.register("aten.histogram.bin_ct")
def even_histogram(b: Builder, x: Value, bins: int, *, range: Sequence[float] | None, **settings: Any) -> list[Value]:
    return histogram(b, x, _even_edges(b, x, bins, range), **settings)


@converters.register("aten._histogramdd_bin_edges")
def even_edges(
    b: Builder, x: Value, bins: Sequence[int], *, range: Sequence[float] | None, **settings: Any
) -> list[Value]:
    return [
        _even_edges(b, b.select(x, -1, axis), count, range and range[2 * axis : 2 * axis + 2])
        for axis, count in enumerate(bins)
    ]


@converters.register("aten._histogramdd_from_bin_cts")
def even_joint_histogram(
    b: Builder, x: Value, bins: Sequence[int], *, range: Sequence[float] | None, **settings: Any
) -> Value:
    return joint_histogram(b, x, even_edges(b, x, bins, range=range), **settings)


@converters.register("aten.segment_reduce")
def reduce_segments(
    b: Builder,
    x: Value,
    kind: str,
    *,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Value:
    if offsets is None:
        if lengths is None:
            raise UnsupportedFormError("it needs lengths or offsets")
        offsets = b.pad(b.cumulative_sum(lengths, -1), [(1, 0)])
    axis, kind, offsets = normalise_axis(axis, x.rank), kind.removeprefix("a"), b.cast(offsets, DType.INT64)
    count, later = offsets.shape[-1] - 1, range(axis + 1, x.rank)
    # What lies before the first segment or after the last goes to two places that are then cut off.
    places = _count_up_to(b, offsets, b.broadcast_to(b.iota(x.shape[axis]), x.shape[: axis + 1]))
    neutral = {"max": -math.inf, "min": math.inf, "prod": 1.0}.get(kind, 0.0)
    start = b.full((*x.shape[:axis], count + 2, *x.shape[axis + 1 :]), neutral if initial is None else initial, x.dtype)
    spread = b.broadcast_to(b.unsqueeze(places, later), x.shape)
    result = b.narrow(b.scatter_reduce(kind.replace("mean", "sum"), start, spread, x, axis), axis, 1, count)
    if kind != "mean":
        return result
    sizes = b.unsqueeze(b.subtract(b.slice(offsets, -1, 1), b.slice(offsets, -1, 0, -1)), later)
    return b.divide(result, sizes if initial is None else b.maximum(sizes, 1))
