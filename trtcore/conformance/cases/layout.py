"""Reshaping, cutting, joining and padding, and values that come from shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.catalogue import INF, Family, H, M, N, between, case, constant, flags, given, integers, normal
from trtcore.ir import Array

family, shapes = Family("layout"), Family("shapes")

family.define("reshape", lambda x, *, shape: x.reshape(shape), "One size may be -1.")
family.define("squeeze", lambda x, *, axis: x.squeeze(axis))
family.define("unsqueeze", lambda x, *, axis: np.expand_dims(x, axis))
family.define("transpose", lambda x, *, permutation: x.transpose(permutation))
family.define("broadcast_like", lambda x, other: np.broadcast_to(x, other.shape))
family.define("tile", lambda x, *, repeats: np.tile(x, repeats))
family.define("repeat", lambda x, *, count, axis: x.repeat(count, axis), "Each element, `count` times in a row.")
family.define("concat", lambda *parts, axis: np.concatenate(parts, axis))
family.define("stack", lambda *parts, axis: np.stack(parts, axis))
family.define("split", lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes[:-1]), axis))
family.define("select", lambda x, *, axis, index: x.take(index, axis), "`x[index]` along an axis.")
family.define("flip", lambda x, *, axes: np.flip(x, axes))
family.define("roll", lambda x, *, shift, axis: np.roll(x, shift, axis))
family.define("tril", lambda x, *, diagonal: np.tril(x, diagonal))
family.define("triu", lambda x, *, diagonal: np.triu(x, diagonal))


@family.op
def shuffle_axes(x: Array, *, shape: tuple[int, ...], permutation: tuple[int, ...]) -> Array:
    """`x.reshape(shape).transpose(permutation).reshape(x.shape)`, through more than 8 axes. One size may be -1."""
    return x.reshape(shape).transpose(permutation).reshape(x.shape)


@family.op
def flatten(x: Array, *, first: int, last: int) -> Array:
    """Merges the axes from `first` to `last`, inclusive."""
    return x.reshape(*x.shape[:first], -1, *x.shape[last % x.ndim + 1 :])


@family.op
def slice_(x: Array, *, axis: int, start: int | None, stop: int | None, step: int) -> Array:
    """`x[start:stop:step]` along an axis."""
    return x.swapaxes(axis, 0)[start:stop:step].swapaxes(axis, 0)


@family.op
def pad(x: Array, *, padding: Any, mode: Any, value: float) -> Any:
    """(before, after) for every axis. NumPy's modes: constant, reflect, edge, wrap."""
    return np.pad(x, padding, constant_values=value) if mode == "constant" else np.pad(x, padding, mode)


@family.op
def pixel_shuffle(x: Array, *, factor: int) -> Array:
    """Channel `(c * factor + i) * factor + j` gives the pixel at (i, j) in each block of channel c."""
    result = np.empty((len(x), x.shape[1] // factor**2, x.shape[2] * factor, x.shape[3] * factor), x.dtype)
    for row, column in np.ndindex(factor, factor):
        result[:, :, row::factor, column::factor] = x[:, row * factor + column :: factor**2]
    return result


shapes.define("size", lambda x, *, axis: np.int64(x.shape[axis]), "The length of an axis, as a 0-d int64.")
shapes.define("full_like", lambda x, *, value: np.full_like(x, value))
shapes.define("positions", lambda x, *, axis: np.arange(x.shape[axis], dtype=np.int64), "`arange(x.shape[axis])`.")
shapes.define("divide_by_size", lambda x, *, axis: x / x.shape[axis])
shapes.define("reshape_like", lambda x, other: x.reshape(other.shape))
shapes.define("first_half", lambda x: x[:, : x.shape[1] // 2], "`x[:, : x.shape[1] // 2]`.")

case("reshape", "static", normal(2, 3, 4), shape=(4, 6))
case("reshape", "inferred_size", normal(N, M, 4), shape=(-1, 2, 2))
case("reshape", "to_rank_0", normal(1, 1), shape=())
case("reshape", "from_rank_0", integers(0, 9), shape=(1, 1))
case("reshape", "bool", flags(N, 6), shape=(3, -1))
case("reshape", "uint8", integers(0, 256, 2, 6, dtype="uint8"), shape=(-1,))
case("flatten", "all_axes", normal(N, M, 2), first=0, last=-1)
case("flatten", "middle_axes", normal(N, 2, M, 3), first=1, last=2)
case("flatten", "negative_axes", normal(2, 3, 4), first=-2, last=-1)
case("squeeze", "one_of_two", normal(1, M, 1), axis=0)
case("squeeze", "negative_axis", normal(1, M, 1), axis=-1)
case("unsqueeze", "middle", normal(N, M), axis=1)
case("unsqueeze", "negative_axis", normal(3, 4), axis=-1)
case("unsqueeze", "rank_0", normal(), axis=0)
case("transpose", "cycle", normal(3, 3, 3), permutation=(1, 2, 0))
case("transpose", "dynamic", normal(N, 2, M, 3), permutation=(0, 2, 3, 1))
case("transpose", "six_axes", integers(0, 99, 2, 1, 3, 2, 1, 2, dtype="int32"), permutation=(5, 3, 1, 0, 2, 4))
case("transpose", "empty", normal(0, 3), permutation=(1, 0))
case("broadcast_like", "new_axes", normal(M, 1), normal(N, M, 4))
case("broadcast_like", "rank_0", normal(), normal(N, 3))
case("tile", "dynamic", normal(N, M), repeats=(2, 3))
case("tile", "integers", integers(0, 9, 2, 3), repeats=(1, 2))
case("repeat", "first_axis", normal(3, 3), count=2, axis=0)
case("repeat", "negative_axis", normal(N, M), count=3, axis=-1)
case("shuffle_axes", "rank_9", normal(N, 384), shape=(-1, 3, *[2] * 7), permutation=(0, 8, 6, 4, 2, 7, 5, 3, 1))
case("concat", "dynamic_axis", normal(N, 3), normal(M, 3), axis=0)
case("concat", "negative_axis", normal(3, 3), normal(3, 3), normal(3, 3), axis=-1)
case("concat", "with_a_constant", constant(normal(2, 1)), normal(2, M), axis=1)
case("concat", "with_an_empty_part", normal(2, 3), normal(2, 0), axis=1)
case("concat", "dynamic_from_empty", normal(2, between("past", 0, 2, 4)), normal(2, M), axis=1)
case("concat", "bool", flags(2, 3), flags(1, 3), axis=0)
case("stack", "middle", normal(N, M), normal(N, M), axis=1)
case("stack", "negative_axis", integers(0, 9, 2, 2), integers(0, 9, 2, 2), axis=-1)
case("stack", "rank_0", normal(), normal(), axis=0)
case("split", "uneven", normal(N, 6), sizes=(1, 3, 2), axis=1)
case("split", "negative_axis", normal(4, 4), sizes=(2, 2), axis=-2)
for _label, (_start, _stop, _step) in {
    "middle": (1, 3, 1),
    "from_the_end": (-2, None, 1),
    "all_but_the_last": (None, -1, 1),
    "stepped": (1, None, 2),
    "beyond_the_end": (2, 99, 1),
    "before_the_start": (-99, 2, 1),
    "sometimes_clamped": (0, 5, 1),
    "reversed": (None, None, -1),
    "reversed_and_stepped": (-1, 0, -2),
}.items():
    case("slice", _label, normal(N, M), axis=1, start=_start, stop=_stop, step=_step)
case("slice", "negative_axis", normal(4, 4, 4), axis=-2, start=1, stop=3, step=1)
case("slice", "to_nothing", normal(3, 4), axis=1, start=3, stop=1, step=1)
case("select", "first_axis", normal(3, 3), axis=0, index=1)
case("select", "from_the_end", normal(N, M), axis=-1, index=-2)
case("select", "to_rank_0", integers(0, 99, M), axis=0, index=2)
case("flip", "one_axis", normal(3, 3), axes=(0,))
case("flip", "dynamic_axes", normal(N, 2, M), axes=(0, -1))
case("roll", "forward", normal(4, 4), shift=1, axis=0)
case("roll", "backward", normal(N, 5), shift=-2, axis=-1)
for _name in ("tril", "triu"):
    case(_name, "dynamic", normal(N, M), diagonal=0)
    case(_name, "batched_and_shifted", normal(2, 4, 4), diagonal=-1)
for _mode in ("constant", "reflect", "edge", "wrap"):
    case("pad", _mode, normal(N, 2, H, 4), padding=((0, 0), (0, 0), (2, 1), (0, 3)), mode=_mode, value=0.0)
case("pad", "with_a_value", normal(N, M), padding=((1, 0), (0, 2)), mode="constant", value=1.5)
case("pad", "with_infinity", normal(2, 3), padding=((0, 0), (1, 1)), mode="constant", value=-INF)
case("pad", "integers", integers(1, 9, 2, 3), padding=((0, 1), (2, 0)), mode="constant", value=-1)
case("pixel_shuffle", "dynamic", normal(N, 8, M, 3), factor=2)

case("size", "dynamic", normal(N, M), axis=-1)
case("full_like", "dynamic", normal(N, M), value=2.5)
case("full_like", "integers", given([[1, 2]], "int32"), value=-3)
case("positions", "dynamic", normal(N, M), axis=1)
case("divide_by_size", "dynamic", normal(N, M), axis=1)
case("reshape_like", "dynamic", normal(N, M), normal(M, N))
case("first_half", "dynamic", normal(N, M))
