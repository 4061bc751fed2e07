"""Reductions and orderings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtcore.conformance.catalogue import (
    INF,
    NAN,
    Family,
    M,
    N,
    between,
    case,
    distinct,
    flags,
    given,
    integers,
    normal,
    uniform,
)
from trtcore.ir import Array

family = Family("reductions")
Axes = tuple[int, ...] | None


def _reduced(function: Callable[..., Any], x: Array, *, axes: Axes, keepdim: bool) -> Any:
    return function(x, axis=axes, keepdims=keepdim)


def _position(function: Callable[..., Any], x: Array, *, axis: int, keepdim: bool) -> Any:
    return function(x, axis=axis, keepdims=keepdim).astype(np.int64)


for _name in ("sum", "mean", "prod", "min", "max", "any", "all"):
    family.define(_name, functools.partial(_reduced, getattr(np, _name)), "`axes=None` means all.")
for _name in ("argmin", "argmax"):
    family.define(_name, functools.partial(_position, getattr(np, _name)), "The first such position, as int64.")


@family.op
def logsumexp(x: Array, *, axes: Axes, keepdim: bool) -> Any:
    return x.max() + np.log(np.exp(x - x.max()).sum(axes, keepdims=keepdim))


@family.op
def variance(x: Array, *, axes: Axes, keepdim: bool, correction: int) -> Any:
    return np.var(x, axes, ddof=correction, keepdims=keepdim)


@family.op
def norm(x: Array, *, order: float, axis: int, keepdim: bool) -> Any:
    """The vector norm."""
    return np.linalg.norm(x, order, axis, keepdim)


@family.op
def cumulative_sum(x: Array, *, axis: int) -> Any:
    return np.add.accumulate(x, axis)


@family.op
def top_k(x: Array, *, k: int, axis: int, largest: bool) -> list[Array]:
    """The values in order, and their int64 positions. No case has equal values."""
    positions = np.argsort(-x if largest else x, axis).take(range(k), axis).astype(np.int64)
    return [np.take_along_axis(x, positions, axis), positions]


@family.op
def sort(x: Array, *, axis: int, descending: bool) -> Array:
    """Only the values."""
    return -np.sort(-x, axis) if descending else np.sort(x, axis)


@family.op
def stable_sort(x: Array) -> list[Array]:
    """A vector's values in rising order, and their int64 positions. Equal values keep their order."""
    positions = np.argsort(x, kind="stable").astype(np.int64)
    return [x[positions], positions]


for _name in ("sum", "mean", "prod", "min", "max"):
    case(_name, "all_axes", uniform(0.5, 1.5, N, M), axes=None, keepdim=False)
    case(_name, "first_axis", normal(3, 3, 3), axes=(0,), keepdim=False)
    case(_name, "negative_axis_kept", normal(N, M), axes=(-1,), keepdim=True)
    case(_name, "two_axes", uniform(0.5, 1.5, N, 3, M), axes=(0, 2), keepdim=False)
    case(
        _name, "nan_and_infinity", given([[1.0, NAN, 2.0], [INF, 1.0, 3.0], [2.0, -INF, 1.0]]), axes=(1,), keepdim=False
    )
    case(_name, "rank_0", normal(), axes=None, keepdim=False)
for _name in ("sum", "prod", "min", "max"):
    case(_name, "int64", integers(-9, 9, 3, 4), axes=(1,), keepdim=False)
for _name in ("sum", "prod"):
    case(_name, "of_nothing", normal(2, 0), axes=(1,), keepdim=False)
case("sum", "bool", flags(N, M), axes=(1,), keepdim=False)
case("sum", "beyond_32_bits", given([2**40, 2**33, 1], "int64"), axes=None, keepdim=False)
case("sum", "long_float16", uniform(0.5, 1.5, 2, 4096, dtype="float16"), axes=(1,), keepdim=False)
case("mean", "float16_sum_would_overflow", uniform(500, 900, 2, 256, dtype="float16"), axes=(1,), keepdim=False)
for _name in ("any", "all"):
    case(_name, "rows", given([[1, 1], [0, 1], [0, 0]], "bool"), axes=(-1,), keepdim=False)
    case(_name, "dynamic", flags(N, M), axes=(0,), keepdim=True)
for _name in ("argmin", "argmax"):
    case(_name, "negative_axis", normal(N, M), axis=-1, keepdim=False)
    case(_name, "first_axis_kept", normal(4, 4), axis=0, keepdim=True)
    case(_name, "ties", given([[1, 5, 5, 1], [2, 2, 2, 2]]), axis=1, keepdim=False)
    case(_name, "int32", integers(0, 4, 3, 6, dtype="int32"), axis=1, keepdim=False)
case("logsumexp", "dynamic", normal(N, M), axes=(1,), keepdim=False)
case("logsumexp", "large_values", uniform(500, 505, 3, 4), axes=(-1,), keepdim=True)
case("variance", "sample", normal(N, M), axes=(1,), keepdim=False, correction=1)
case("variance", "population", normal(2, 3, 4), axes=(0, -1), keepdim=True, correction=0)
case("variance", "large_mean", uniform(100, 104, 3, 8), axes=(1,), keepdim=False, correction=1)
for _order in (0, 1, 2, 3, INF, -INF):
    case("norm", f"order_{_order}", normal(N, M), order=float(_order), axis=-1, keepdim=math.isinf(_order))
case("cumulative_sum", "negative_axis", uniform(0.5, 2, N, M), axis=-1)
case("cumulative_sum", "int64", integers(-9, 9, 4, 4), axis=0)
case("top_k", "largest", normal(N, M), k=2, axis=-1, largest=True)
case("top_k", "smallest_on_first_axis", normal(5, 5), k=3, axis=0, largest=False)
case("top_k", "vector", normal(6), k=6, axis=0, largest=True)
case("top_k", "beyond_3840", distinct(4000), k=3900, axis=0, largest=True)
case("sort", "ascending", normal(N, M), axis=-1, descending=False)
case("sort", "descending_integers", integers(-9, 9, 5, 5), axis=0, descending=True)
case("stable_sort", "beyond_3840", integers(-99, 99, between("length", 5, 3841, 4000), dtype="float32"))
