"""Converts models to TensorRT engines through a neutral IR."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trtcore.errors import (
    BuildError,
    ConversionError,
    ExecutionError,
    FileError,
    GraphError,
    InputError,
    MissingDependencyError,
    NoGpuError,
    PluginError,
    TrtcoreError,
    UnsupportedOpError,
)

if TYPE_CHECKING:
    from trtcore.api.conversion import compile, convert, evaluate, partition
    from trtcore.api.estimation import estimate
    from trtcore.api.verification import VerifyReport, verify
    from trtcore.cost import CostReport
    from trtcore.ir import Dim, Graph
    from trtcore.lowering import BuildOptions
    from trtcore.passes import PartitionReport
    from trtcore.runtime import CompiledModel, gpu_count, load
    from trtcore.sdk import Input

__version__ = "0.1.0"

# Imported at first use, so that `import trtcore` costs next to nothing.
_HOMES = {
    "compile": "api.conversion",
    "convert": "api.conversion",
    "evaluate": "api.conversion",
    "partition": "api.conversion",
    "PartitionReport": "passes",
    "estimate": "api.estimation",
    "CostReport": "cost",
    "VerifyReport": "api.verification",
    "verify": "api.verification",
    "Dim": "ir",
    "Graph": "ir",
    "BuildOptions": "lowering",
    "CompiledModel": "runtime",
    "gpu_count": "runtime",
    "load": "runtime",
    "Input": "sdk",
}

__all__ = [
    "BuildError",
    "BuildOptions",
    "CompiledModel",
    "ConversionError",
    "CostReport",
    "Dim",
    "ExecutionError",
    "FileError",
    "Graph",
    "GraphError",
    "Input",
    "InputError",
    "MissingDependencyError",
    "NoGpuError",
    "PartitionReport",
    "PluginError",
    "TrtcoreError",
    "UnsupportedOpError",
    "VerifyReport",
    "compile",
    "convert",
    "estimate",
    "evaluate",
    "gpu_count",
    "load",
    "partition",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtcore' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"trtcore.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
