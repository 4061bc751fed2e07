"""Reads and writes through index tensors."""

from __future__ import annotations

import numpy as np

from trtcore.conformance.catalogue import Family, M, N, case, constant, given, integers, normal, uniform, weights
from trtcore.ir import Array

family, found = Family("indexing"), Family("sizes from data")  # data_sizes.py fills the second

family.define("gather", lambda x, indices, *, axis: x.take(indices, axis), "NumPy's `take`.")
family.define(
    "gather_elements", lambda x, indices, *, axis: np.take_along_axis(x, indices, axis), "NumPy's `take_along_axis`."
)
family.define("embedding", lambda table, indices: table[indices])
family.define("one_hot", lambda indices, *, depth: np.eye(depth)[indices], "As float32, along a new last axis.")


@family.op
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int) -> Array:
    """NumPy's `put_along_axis`, on a copy. No case writes twice to one place."""
    result = x.copy()
    np.put_along_axis(result, indices, updates, axis)
    return result


@family.op
def gather_nd(x: Array, coordinates: Array) -> Array:
    """Each row of `coordinates` indexes the leading axes of `x`."""
    return np.array([x[tuple(row)] for row in coordinates])


@family.op
def scatter_nd(x: Array, coordinates: Array, updates: Array) -> Array:
    """Writes where `gather_nd` reads, on a copy."""
    result = x.copy()
    for row, update in zip(coordinates, updates, strict=True):
        result[tuple(row)] = update
    return result


@family.op
def scatter_add(x: Array, indices: Array, updates: Array) -> Array:
    """Adds row i of `updates` to row `indices[i]` of a copy. Indices repeat."""
    result = x.copy()
    np.add.at(result, indices, updates)
    return result


@family.op
def scatter_reduce(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    """On vectors: the `max`, `min` or `prod` of each element of `x` and the updates whose index names it."""
    result = x.copy()
    {"max": np.maximum, "min": np.minimum, "prod": np.multiply}[reduction].at(result, indices, updates)
    return result


@family.op
def assign_slice(x: Array, update: Array, *, start: int, stop: int | None, step: int) -> Array:
    """`x[:, start:stop:step] = update`, on a copy."""
    result = x.copy()
    result[:, start:stop:step] = update
    return result


case("gather", "first_axis", normal(4, 4), integers(0, 4, M), axis=0)
case("gather", "negative_axis", normal(N, M), integers(0, 3, 5), axis=-1)
case("gather", "constant_indices", normal(N, 4, 2), constant(given([3, 0, 3], "int64")), axis=1)
case("gather", "int32_indices", integers(-99, 99, 4, 3), integers(0, 4, 6, dtype="int32"), axis=0)
case("gather", "negative_indices", normal(2, M), given([-1, 0, -3], "int64"), axis=1)
case("gather", "matrix_of_indices", normal(3, 5), integers(0, 5, 2, N), axis=1)
case("gather", "no_indices", normal(3, 4), integers(0, 3, 0), axis=0)
case("gather_elements", "negative_axis", normal(N, M), integers(0, 3, N, 2), axis=-1)
case("gather_elements", "first_axis", normal(4, 4), integers(0, 4, 4, 4), axis=0)
case("scatter_elements", "last_axis", normal(2, M), given([[2, 0], [1, 2]], "int64"), normal(2, 2), axis=1)
case("scatter_elements", "first_axis", normal(3, 3), given([[2, 0, 1]], "int64"), normal(1, 3), axis=0)
case("gather_nd", "elements", normal(3, M), integers(0, 3, N, 2))
case("gather_nd", "rows", normal(3, 3, 4), integers(0, 3, 5, 2))
case("scatter_nd", "elements", normal(3, M), given([[0, 2], [2, 1]], "int64"), normal(2))
case("scatter_nd", "rows", normal(M, 4), given([[2], [0]], "int64"), normal(2, 4))
case("scatter_add", "repeated_indices", normal(4, 3), integers(0, 2, M), normal(M, 3))
case("scatter_reduce", "long_max", normal(2100), integers(0, 2100, 2100), normal(2100), reduction="max")
case("scatter_reduce", "min", uniform(2, 3, 4), integers(0, 3, M), uniform(1, 3, M), reduction="min")
case("scatter_reduce", "prod", normal(4), integers(0, 3, M), normal(M), reduction="prod")
case("embedding", "dynamic", weights(10, 4), integers(0, 10, N, M))
case("embedding", "float16", weights(10, 4, dtype="float16"), integers(0, 10, 3))
case("one_hot", "dynamic", integers(0, 4, N, M), depth=4)
case("assign_slice", "middle", normal(N, M), normal(N, 2), start=1, stop=3, step=1)
case("assign_slice", "stepped_and_broadcast", normal(N, 6), normal(3), start=1, stop=None, step=2)
