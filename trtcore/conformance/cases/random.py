"""Random numbers, scaled by zero so that the result is known."""

from __future__ import annotations

import numpy as np

from trtcore.conformance.catalogue import Family, M, N, case, given, normal
from trtcore.ir import Array

family = Family("random numbers")


@family.op
def add_noise(x: Array, scale: Array, *, distribution: str) -> Array:
    """`x + scale * noise`, with `normal` or `uniform` noise in the shape of `x`. In every case the scale is 0."""
    return np.where(scale == 0, x, np.nan)


for _name in ("normal", "uniform"):
    case("add_noise", _name, normal(N, M), given([0.0]), distribution=_name)
