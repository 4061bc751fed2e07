"""Small graphs written with the builder, each with its result from NumPy or torch."""

from tests.graph_cases import composed, control, elementwise, kernels, layers, layout  # noqa: F401
from tests.graph_cases.case import CASES, VARIANTS

__all__ = ["CASES", "VARIANTS"]
