"""Small graphs written with the builder, each with its result from NumPy or torch."""

from tests.graph_cases import (  # noqa: F401
    composed,
    control,
    data_sizes,
    detection,
    elementwise,
    empty,
    kernels,
    layers,
    layout,
    matrices,
    ordering,
    patches,
    quantised,
    random,
    signals,
)
from tests.graph_cases.case import CASES, VARIANTS

__all__ = ["CASES", "VARIANTS"]
