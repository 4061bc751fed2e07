"""The torch frontend of trtcore. `trtcore_torch.converters.converters` is its registry."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtcore.sdk import Constant
    from trtcore_torch.acceleration.handle import Handle, accelerate, load_accelerated
    from trtcore_torch.assumptions import RangeWarning
    from trtcore_torch.generation.compiling import compile_generator
    from trtcore_torch.generation.generator import load_generator

# Imported at first use, since the plugin is loaded where there is no torch.
_HOMES = {
    "accelerate": "acceleration.handle",
    "load_accelerated": "acceleration.handle",
    "Handle": "acceleration.handle",
    "Constant": "constants",
    "RangeWarning": "assumptions",
    "compile_generator": "generation.compiling",
    "load_generator": "generation.generator",
}

__all__ = [
    "Constant",
    "Handle",
    "RangeWarning",
    "accelerate",
    "compile_generator",
    "load_accelerated",
    "load_generator",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtcore_torch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtcore_torch.{_HOMES[name]}"), name)
