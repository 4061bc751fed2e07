"""The torch frontend of trtcore. `trtcore_torch.converters.converters` is its registry."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtcore_torch.generation.compiling import compile_generator
    from trtcore_torch.generation.generator import load_generator

# Imported at first use, since the plugin is loaded where there is no torch.
_HOMES = {
    "compile_generator": "generation.compiling",
    "load_generator": "generation.generator",
}

__all__ = ["compile_generator", "load_generator"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtcore_torch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtcore_torch.{_HOMES[name]}"), name)
