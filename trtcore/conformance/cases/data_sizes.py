"""Results whose size depends on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.cases.indexing import found as family
from trtcore.conformance.catalogue import M, N, Values, case, flags, integers, normal, uniform
from trtcore.ir import Array, DType

family.define("nonzero", lambda x: np.argwhere(x).astype(np.int64), "One row of coordinates for each true element.")
family.define("select_by_mask", lambda x, mask: x[mask], "`x[mask]`.")
family.define("repeat_by_counts", lambda x, counts: x.repeat(counts, 0), "Row i, `counts[i]` times in a row.")
family.define("range_to_total", lambda counts: np.arange(counts.sum()), "`arange(counts.sum())`.")
family.define("slice_to_count", lambda x, mask: x[: mask.sum()], "`x[: mask.sum()]`.")
family.define("bincount", lambda x: np.bincount(x))
family.define("sort_masked", lambda x, mask: np.sort(x[mask]), "`x[mask]` of a vector, in rising order.")


@family.op
def unique(x: Array) -> list[Array]:
    """A vector's distinct values in rising order, which of them each element is, and how often each occurs."""
    return list(np.unique(x, return_inverse=True, return_counts=True))


@family.op
def update_by_mask(x: Array, mask: Array) -> Array:
    """`x[mask] = x[mask].cumsum(0)`, on a copy. The mask picks rows."""
    result = x.copy()
    result[mask] = x[mask].cumsum(0)
    return result


@family.op
def reduce_masked_rows(x: Array, mask: Array, *, reduction: str) -> Any:
    """The `sum`, `mean` or `max` of `x[mask]` along axis 0. The mask picks rows."""
    return getattr(np, reduction)(x[mask], 0)


def _selection(*others: int, fewest: int = 0, times: int = 1) -> Values:
    """A case's three calls select `fewest`, some and all. With `times`, these are counts of up to that."""

    def make(generator: np.random.Generator, sizes: tuple[int, ...]) -> Array:
        size = int(np.prod(sizes))
        count = {M.min: fewest, M.max: size}.get(sizes[0], size // 2 + 1)
        return (generator.permutation(size) < count) * generator.integers(1, times + 1, size)

    return Values((M, *others), DType.BOOL if times == 1 else DType.INT64, make)


case("nonzero", "matrix", flags(3, 4))
case("nonzero", "none_some_and_all", _selection(2))
case("select_by_mask", "dynamic", normal(N, M), flags(N, M))
case("select_by_mask", "none_some_and_all", normal(M, 2), _selection(2))
case("unique", "dynamic", integers(-2, 3, M))
case("repeat_by_counts", "none_some_and_all", normal(M, 2), _selection(times=3))
case("range_to_total", "from_zero", _selection(times=3))
case("slice_to_count", "none_some_and_all", normal(M, 2), _selection())
case("bincount", "dynamic", integers(0, 9, M))
case("update_by_mask", "none_some_and_all", uniform(1, 2, M, 2), _selection())
case("reduce_masked_rows", "sum", uniform(1, 2, M, 2), _selection(), reduction="sum")
case("reduce_masked_rows", "mean", uniform(1, 2, M, 2), _selection(fewest=1), reduction="mean")
case("reduce_masked_rows", "max_of_negatives", uniform(-2, -1, M, 2), _selection(fewest=1), reduction="max")
case("sort_masked", "none_some_and_all", normal(M), _selection())
