"""Converters for ATen ops. Each takes the op's arguments in the order of its schema, with defaults filled in."""

from trtcore_torch.converters import (  # noqa: F401
    control,
    data_sizes,
    deformable,
    detection,
    elementwise,
    functions,
    indexing,
    layers,
    layout,
    matrices,
    python,
    quantised,
    random,
    reductions,
    resizing,
    signals,
    special,
    statistics,
    views,
    vision,
    windows,
)
from trtcore_torch.converters.registry import converters

__all__ = ["converters"]
