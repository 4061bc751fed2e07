"""Compares detections row by row, since near-tied scores change their order, and which of them make the cut."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.api.verify.comparison import OutputReport, compare
from trtcore.api.verify.near_ties import nudged_results
from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Array, DType, Graph, Size, Value, bounds
from trtcore.ops.detection import NonMaxSuppression

_WIDEST_ROW = 8  # of a result of fixed size, such as a box with its score and its class
_RADIUS = 2  # in tolerances, within which two rows are the same one
_LEEWAY = 2  # over what the nudged graph shows
_SHARE_UNEXAMINED = 0.1  # of the rows, which may come or go if the graph cannot be evaluated
_MOST_PAIRS, _MOST_PARTNERS = 2**32, 8


def reranked(
    graph: Graph,
    arguments: Sequence[Any] | None,
    actual: Sequence[Array],
    expected: Sequence[Array],
    tolerance: float,
    failed: Mapping[int, OutputReport],
) -> dict[int, OutputReport]:
    """New reports for the failed outputs whose rows differ only as near ties make them.

    The measure is how far rows move, and how many come or go, when the graph's decisions are off by the tolerance.
    With no `arguments` it is not evaluated, and the rows may have any order.
    """
    reports: dict[int, OutputReport] = {}
    runs: list[list[Array]] | None = None
    for axes in _tables(graph):
        if failed.keys().isdisjoint(axes) or (match := _Match.of(axes, actual, expected, tolerance)) is None:
            continue
        shared = {
            place: compare(failed[place].name, got, wanted, tolerance)
            for place, (got, wanted) in match.shared.items()
            if place in failed
        }
        if not all(each.ok for each in shared.values()):
            continue
        most_lost, most_moved = _SHARE_UNEXAMINED * match.count, math.inf
        if arguments is not None:
            runs = _runs(graph, arguments, tolerance) if runs is None else runs
            nudged = [found for each in runs[1:] if (found := _Match.of(axes, each, runs[0], tolerance))]
            most_lost = _LEEWAY * max((each.lost for each in nudged), default=0)
            most_moved = _LEEWAY * max((each.moved for each in nudged), default=0)
        if match.lost <= most_lost and match.moved <= most_moved:
            note = f"near ties change the order of its {match.count} rows, or add or drop some ({match.lost})"
            reports |= {place: dataclasses.replace(each, problem=note) for place, each in shared.items()}
    return reports


def share_rows(actual: Array, expected: Array, tolerance: float) -> bool:
    """A quick test, which any two results pass that differ by near ties alone."""
    if (actual.dtype, actual.ndim) != (expected.dtype, expected.ndim):
        return False
    if actual.shape != expected.shape or not DType.of(actual.dtype).is_float or actual.size <= _WIDEST_ROW**2:
        return True
    return compare("", np.sort(actual, None), np.sort(expected, None), max(_SHARE_UNEXAMINED, tolerance)).ok


def _runs(graph: Graph, arguments: Sequence[Any], tolerance: float) -> list[list[Array]]:
    try:
        return nudged_results(graph, arguments, tolerance)
    except UnsupportedFormError:  # a kernel with no meaning
        return []


def _tables(graph: Graph) -> list[dict[int, tuple[int, ...]]]:
    """The results that follow from a ranking and have the same rows, each with the axes that number those."""
    ranked: set[Value] = set()
    for node in graph.body.walk():
        if isinstance(node.op, NonMaxSuppression | ops.TopK) or not ranked.isdisjoint(node.reads()):
            ranked.update(node.results)
    tables: dict[tuple[Size, ...], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for place, y in enumerate(graph.outputs[: len(graph.signature.result_ports)]):
        if y in ranked:
            axes = tuple(axis for axis, size in enumerate(y.shape) if Builder.depends_on_data(size))[:1]
            axes = axes or tuple(range(y.rank - (y.rank > 1 and bounds(y.shape[-1])[1] <= _WIDEST_ROW)))
            tables[tuple(y.shape[axis] for axis in axes if y.shape[axis] != 1)][place] = axes
    return list(tables.values())


@dataclass(frozen=True)
class _Match:
    count: int  # of the rows that are expected
    lost: int  # the rows that only one side has
    moved: int  # the sum of the distances between the places of the others
    shared: dict[int, tuple[Array, Array]]  # those others, of each result

    @classmethod
    def of(
        cls, axes: Mapping[int, tuple[int, ...]], actual: Sequence[Array], expected: Sequence[Array], tolerance: float
    ) -> _Match | None:
        if any((actual[i].dtype, actual[i].ndim) != (expected[i].dtype, expected[i].ndim) for i in axes):
            return None
        got, wanted = ([_as_rows(side[i], axes[i]) for i in axes] for side in (actual, expected))
        if any(len({len(x) for x in side}) > 1 for side in (got, wanted)):
            return None
        if any(x.shape[1] != y.shape[1] for x, y in zip(got, wanted, strict=True)):
            return None
        if len(got[0]) * sum(each.size for each in wanted) > _MOST_PAIRS:
            return None
        ours, theirs = _pairs(got, wanted, tolerance)
        shared = {place: (x[ours], y[theirs]) for place, x, y in zip(axes, got, wanted, strict=True)}
        moved = _displacement(ours, theirs)
        return cls(len(wanted[0]), len(got[0]) + len(wanted[0]) - 2 * len(ours), moved, shared)


def _displacement(ours: Array, theirs: Array) -> int:
    first, second = (np.argsort(np.argsort(each)) for each in (ours, theirs))
    return int(np.abs(first - second).sum())


def _as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    moved = np.moveaxis(x, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), math.prod(moved.shape[len(axes) :]))


def _pairs(got: Sequence[Array], wanted: Sequence[Array], tolerance: float) -> tuple[Array, Array]:
    """The numbers of the rows that are the same, on each side. Integers must be equal. The closest pair off first."""
    ours, theirs = (np.nan_to_num(np.hstack([x.astype(np.float64) for x in side])) for side in (got, wanted))
    if not (len(ours) and len(theirs)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    is_float = np.concatenate([np.full(x.shape[1], DType.of(x.dtype).is_float) for x in wanted])
    radii = np.maximum(np.abs(theirs), np.median(np.abs(theirs), 0)) * (_RADIUS * tolerance) * is_float
    close = []
    with np.errstate(all="ignore"):
        for row, near in enumerate(_within(ours, theirs, radii.max(0))):
            gaps = np.abs(theirs[near] - ours[row])
            fits = (gaps <= radii[near]).all(1)
            near, gaps = near[fits], gaps[fits]
            sizes = np.where(gaps > 0, gaps / radii[near], 0).max(1, initial=0)
            best = np.lexsort((np.abs(near - row), sizes))[:_MOST_PARTNERS]
            close += [(sizes[i], abs(near[i] - row), row, near[i]) for i in best]
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, _, row, other in sorted(close):
        if row not in partners and other not in taken:
            partners[row] = other
            taken.add(other)
    return np.array(list(partners), np.int64), np.array(list(partners.values()), np.int64)


def _within(ours: Array, theirs: Array, reaches: Array) -> Iterator[Array]:
    """For each of our rows, those of theirs that are within reach in the column that leaves the fewest."""
    orders = np.argsort(theirs, 0).T
    spans = [(np.zeros(len(ours), np.int64), np.full(len(ours), len(theirs)))]
    for values, column, order, reach in zip(ours.T, theirs.T, orders, reaches * 1.01, strict=True):  # for rounding
        ordered = column[order]
        spans.append((np.searchsorted(ordered, values - reach), np.searchsorted(ordered, values + reach, "right")))
    starts, stops = np.moveaxis(np.array(spans), 1, 0)
    for row, best in enumerate((stops - starts).argmin(0)):
        yield np.sort(orders[best - 1, starts[best, row] : stops[best, row]]) if best else np.arange(len(theirs))
