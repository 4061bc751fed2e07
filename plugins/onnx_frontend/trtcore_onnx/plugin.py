"""The entry point. It imports onnx only once a source is accepted."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore.sdk import CaseWriter, Frontend, Graph, Request, hookimpl


class OnnxFrontend(Frontend):
    name = "onnx"
    sources = "an onnx.ModelProto or an .onnx file"
    requires = ("onnx",)

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path):
            return source.suffix.lower() == ".onnx"
        return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)

    def convert(self, request: Request) -> Graph:
        from trtcore_onnx.models import convert

        return convert(request)

    def run(self, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from trtcore_onnx.models import run

        return run(source, args, kwargs)


@hookimpl
def trtcore_requires_sdk() -> str:
    return ">=1.4,<2"


@hookimpl
def trtcore_frontend() -> Frontend:
    return OnnxFrontend()


@hookimpl
def trtcore_case_writer(frontend: str) -> CaseWriter | None:
    if frontend != OnnxFrontend.name:
        return None
    from trtcore_onnx.conformance import OnnxCaseWriter

    return OnnxCaseWriter()
