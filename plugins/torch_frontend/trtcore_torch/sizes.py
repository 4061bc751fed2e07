"""Torch's dims and traced sizes, as trtcore's."""

from __future__ import annotations

from typing import Any

import torch

from trtcore.sdk import ConversionError, Dim, Size, SizeCondition, SizeSymbols
from trtcore.sdk import scaled_size as scaled_size
from trtcore.sdk import size_power as size_power

Condition, Symbols = SizeCondition, SizeSymbols  # converters for SDK 1.1 import all four from here


def size_for_torch_dim(mark: Any, name: str) -> Size | None:
    """The size for a `torch.export.Dim`, one derived from it, or a hint such as `Dim.DYNAMIC`."""
    if hasattr(mark, "root"):
        root = size_for_torch_dim(mark.root, name)
        assert root is not None
        offset = int(mark.fn(0))
        return root * (int(mark.fn(1)) - offset) + offset
    hint = getattr(getattr(mark, "type", None), "name", None)
    if hint == "STATIC":
        return None
    if hint is None and not isinstance(mark, torch.export.Dim):
        raise ConversionError(f"a dynamic axis is marked with a trtcore.Dim or a torch.export.Dim, not {mark!r}")
    highest = mark.max if isinstance(mark.max, int) else None
    return Dim(name if hint else mark.__name__, 1 if mark.min is None else int(mark.min), max=highest).size


def traced_size(size: Any) -> int:
    """The size of the example that torch traced with."""
    return size if isinstance(size, int) else int(size.node.hint or 2)


def expression_of(size: Any) -> Any:
    """A traced size as an int or in SymPy."""
    return size if isinstance(size, int) else size.node.expr
