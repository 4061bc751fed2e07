"""NVIDIA's libraries that kernels beside engines need. They come with the `kernels` extra."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from trtcore.errors import MissingDependencyError
from trtcore.ir.launches import GpuCall, LibraryCall
from trtcore.target.devices import gpu_count

NVRTC, CUDNN, CUBLASLT = "NVRTC", "cuDNN", "cuBLASLt"
# The module of each, and a call that loads the library behind it.
_MODULES: dict[str, tuple[str, Callable[[Any], object]]] = {
    NVRTC: ("cuda.bindings.nvrtc", lambda module: module.nvrtcVersion()),
    CUDNN: ("cudnn", lambda module: module.backend_version()),
    CUBLASLT: ("nvmath.bindings.cublasLt", lambda module: module.get_version()),
}


def library_of(call: GpuCall) -> str | None:
    """PTX, cubins and fills need only the driver."""
    if isinstance(call, LibraryCall):
        return {"cudnn": CUDNN, "cublaslt": CUBLASLT}.get(call.routine.partition(".")[0])
    return NVRTC if call.language == "cuda" else None


def load_library(name: str) -> ModuleType:
    if (problem := problem_with(name)) is not None:
        raise MissingDependencyError(problem)
    return importlib.import_module(_MODULES[name][0])


@functools.cache
def problem_with(name: str) -> str | None:
    """Why the library cannot be used here, or None if it can."""
    module, load = _MODULES[name]
    try:
        imported = importlib.import_module(module)
        if name == NVRTC or gpu_count():  # the others load only with a driver, and a build does not call them
            load(imported)
    except Exception as error:  # each has its own kind for a shared library that it does not find
        cause = str(error).partition("\n")[0][:200]
        return f"{name} cannot be loaded ({cause}); `pip install trtcore[kernels]` brings it"
    return None
