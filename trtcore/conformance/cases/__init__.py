"""The neutral ops and their cases. Expected values come from plain NumPy here, never from the IR's evaluator."""

from trtcore.conformance.cases import (  # noqa: F401
    activations,
    control,
    data_sizes,
    detection,
    elementwise,
    indexing,
    layers,
    layout,
    matrices,
    quantisation,
    random,
    reductions,
    signals,
    windows,
)
from trtcore.conformance.catalogue import ENTRIES, OPS

__all__ = ["ENTRIES", "OPS"]
