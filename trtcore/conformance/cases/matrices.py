"""Batches of small square matrices."""

from __future__ import annotations

import numpy as np

from trtcore.conformance.catalogue import Family, N, Values, case, normal
from trtcore.ir import Array, DType

family = Family("matrices")

family.define("inverse", lambda x: np.linalg.inv(x), "Of each matrix in a batch.")
family.define("determinant", lambda x: np.linalg.det(x), "Of each matrix in a batch.")
family.define("solve", lambda x, right: np.linalg.solve(x, right), "`inverse(x) @ right`.")


def _needing_pivots(generator: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """Well conditioned, with a first element of 0, and each matrix's large elements in other places."""
    count, side, _ = sizes
    large = [np.roll(np.eye(side), 1 + each % (side - 1), 0) for each in range(count)]
    matrices = np.multiply(large, side) + generator.uniform(-1, 1, sizes)
    matrices[:, 0, 0] = 0
    return matrices


_MATRICES = Values((N, 4, 4), DType.FLOAT32, _needing_pivots)
case("inverse", "needs_pivots", _MATRICES)
case("determinant", "needs_pivots", _MATRICES)
case("solve", "needs_pivots", _MATRICES, normal(N, 4, 2))
