"""Converters for ATen ops. Each takes the op's arguments in the order of its schema, with defaults filled in."""

from trtcore_torch.converters import elementwise, indexing, layers, layout, python, reductions, windows  # noqa: F401
from trtcore_torch.converters.registry import converters

__all__ = ["converters"]
