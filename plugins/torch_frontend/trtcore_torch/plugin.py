"""The entry point. It is loaded for every conversion and call, so it imports torch only for torch's objects."""

from __future__ import annotations

import functools
import importlib.util
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore.sdk import CaseWriter, Frontend, Graph, MissingDependencyError, Request, TensorAdapter, hookimpl
from trtcore_torch.caches import TransformersCaches


class TorchFrontend(Frontend):
    name = "torch"
    sources = "an nn.Module, a function or a method, an fx.GraphModule, an ExportedProgram or a .pt2 file"
    requires = ("torch",)

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path):
            return source.suffix.lower() == ".pt2"
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(source, types.FunctionType | types.MethodType | functools.partial):
            from trtcore_torch.functions import uses_torch

            return uses_torch(source)
        return torch is not None and isinstance(
            source, (torch.nn.Module, torch.export.ExportedProgram, torch.jit.ScriptFunction)
        )

    def convert(self, request: Request) -> Graph:
        _require_torch()
        from trtcore_torch import sources

        return sources.convert(request)

    def run(self, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        _require_torch()
        from trtcore_torch import sources

        return sources.run(source, args, kwargs)

    def examples(self, source: Any) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
        from trtcore_torch import sources

        return sources.examples(source)


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise MissingDependencyError("reading a .pt2 file needs torch; install trtcore with its [torch] extra")


@hookimpl
def trtcore_frontend() -> Frontend:
    return TorchFrontend()


@hookimpl
def trtcore_tensor_adapter(tensor_type: type) -> TensorAdapter | None:
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(tensor_type, torch.Tensor):
        return None
    from trtcore_torch.tensors import TorchAdapter

    return TorchAdapter()


@hookimpl
def trtcore_container_adapter() -> TransformersCaches:
    return TransformersCaches()


@hookimpl
def trtcore_case_writer(frontend: str) -> CaseWriter | None:
    if frontend != TorchFrontend.name:
        return None
    from trtcore_torch.conformance import TorchCaseWriter

    return TorchCaseWriter()
