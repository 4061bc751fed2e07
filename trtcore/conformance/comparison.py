"""When results count as the expected ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtcore.ir import Array, DType

# Relative to each element; and as a floor for those near zero, relative to the median size of the elements.
TOLERANCES = {
    DType.FLOAT64: (1e-4, 1e-5),
    DType.FLOAT32: (1e-4, 1e-5),
    DType.FLOAT16: (4e-3, 4e-3),
    DType.BFLOAT16: (3e-2, 3e-2),
}


def difference(results: Sequence[Array], expected: Sequence[Array]) -> str | None:
    """The first way in which the results differ, in words; None if they do not."""
    if len(results) != len(expected):
        return f"there are {len(results)} results, not {len(expected)}"
    for index, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            return f"result {index} is {actual.dtype}{list(actual.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        if (misses := ~_is_close(actual, wanted)).any():
            place = tuple(map(int, np.argwhere(misses)[0]))
            return (
                f"result {index} differs in {misses.sum()} of {misses.size} elements; "
                f"at {list(place)} it is {actual[place]!s}, not {wanted[place]!s}"
            )
    return None


def _is_close(actual: Array, wanted: Array) -> Array:
    dtype = DType.of(wanted.dtype)
    if not dtype.is_float:
        return np.asarray(actual == wanted)
    actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    relative, floor = TOLERANCES[dtype]
    return np.asarray(np.isclose(actual, wanted, relative, floor * np.median(sizes) if sizes.size else 0, True))
