"""The entry point. It imports Paddle only for Paddle's own objects, and for legacy files."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore.sdk import CaseWriter, Frontend, Graph, Request, TensorAdapter, hookimpl
from trtcore_paddle.paths import program_files


class PaddleFrontend(Frontend):
    name = "paddle"
    sources = (
        "a saved program (.json, .pdmodel or __model__, its prefix or its folder), a paddle.nn.Layer or a pir.Program"
    )

    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path):
            return bool(program_files(source))
        paddle = sys.modules.get("paddle")
        return paddle is not None and isinstance(source, paddle.nn.Layer | paddle.pir.Program)

    def convert(self, request: Request) -> Graph:
        if isinstance(request.source, Path):
            from trtcore_paddle.saved import convert_saved

            return convert_saved(request)
        from trtcore_paddle.live import convert_live

        return convert_live(request)

    def run(self, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from trtcore_paddle.running import run_in_paddle

        return run_in_paddle(source, args, kwargs)


@hookimpl
def trtcore_frontend() -> Frontend:
    return PaddleFrontend()


@hookimpl
def trtcore_tensor_adapter(tensor_type: type) -> TensorAdapter | None:
    paddle = sys.modules.get("paddle")
    if paddle is None or not issubclass(tensor_type, paddle.Tensor):
        return None
    from trtcore_paddle.tensors import PaddleAdapter

    return PaddleAdapter()


@hookimpl
def trtcore_case_writer(frontend: str) -> CaseWriter | None:
    if frontend != PaddleFrontend.name:
        return None
    from trtcore_paddle.conformance import PaddleCaseWriter

    return PaddleCaseWriter()
