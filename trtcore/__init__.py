"""Converts models to TensorRT engines through a neutral IR."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from trtcore._moved import MovedModules
from trtcore.errors import (
    AccuracyWarning,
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
    from trtcore.api.ending import end_at
    from trtcore.api.estimation import estimate
    from trtcore.api.files import load_graph, save_graph
    from trtcore.api.handoff import export_engine, export_triton
    from trtcore.api.holding import holding
    from trtcore.api.model import CompiledModel, load
    from trtcore.api.refitting import refit
    from trtcore.api.verification import VerifyReport, verify
    from trtcore.cost import CostReport
    from trtcore.generation.building import build_generator
    from trtcore.generation.generator import Generator, load_generator
    from trtcore.ir import Dim, Graph
    from trtcore.options import BuildOptions
    from trtcore.passes import PartitionReport
    from trtcore.runtime import gpu_count
    from trtcore.sdk import Input
    from trtcore.storage.scales import Scales

__version__ = "0.1.0"

sys.meta_path.append(MovedModules())

# Imported at first use, so that `import trtcore` costs next to nothing.
_HOMES = {
    "compile": "api.conversion",
    "convert": "api.conversion",
    "end_at": "api.ending",
    "evaluate": "api.conversion",
    "partition": "api.conversion",
    "PartitionReport": "passes",
    "estimate": "api.estimation",
    "CostReport": "cost",
    "VerifyReport": "api.verification",
    "verify": "api.verification",
    "Dim": "ir",
    "Graph": "ir",
    "BuildOptions": "options",
    "CompiledModel": "api.model",
    "gpu_count": "runtime",
    "holding": "api.holding",
    "load": "api.model",
    "Input": "sdk",
    "refit": "api.refitting",
    "save_graph": "api.files",
    "load_graph": "api.files",
    "export_engine": "api.handoff",
    "export_triton": "api.handoff",
    "Scales": "storage.scales",
    "Generator": "generation.generator",
    "build_generator": "generation.building",
    "load_generator": "generation.generator",
}

__all__ = [
    "AccuracyWarning",
    "BuildError",
    "BuildOptions",
    "CompiledModel",
    "ConversionError",
    "CostReport",
    "Dim",
    "ExecutionError",
    "FileError",
    "Generator",
    "Graph",
    "GraphError",
    "Input",
    "InputError",
    "MissingDependencyError",
    "NoGpuError",
    "PartitionReport",
    "PluginError",
    "Scales",
    "TrtcoreError",
    "UnsupportedOpError",
    "VerifyReport",
    "build_generator",
    "compile",
    "convert",
    "end_at",
    "estimate",
    "evaluate",
    "export_engine",
    "export_triton",
    "gpu_count",
    "holding",
    "load",
    "load_generator",
    "load_graph",
    "partition",
    "refit",
    "save_graph",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtcore' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"trtcore.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
