"""Has Paddle write its programs as JSON, so that one importer serves every source."""

from __future__ import annotations

import importlib
import tempfile
from pathlib import Path
from typing import Any

from trtcore.sdk import FileError, MissingDependencyError


def import_paddle(purpose: str) -> Any:
    try:
        paddle = importlib.import_module("paddle")
    except ImportError as error:
        raise MissingDependencyError(f"{purpose} needs Paddle 3; install trtcore with its [paddle] extra") from error
    if not hasattr(paddle.base.core, "serialize_pir_program"):
        raise MissingDependencyError(f"{purpose} needs Paddle 3, not {paddle.__version__}")
    return paddle


def as_json(program: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "program.json"
        import_paddle("reading a program").base.core.serialize_pir_program(program, str(path))
        return path.read_bytes()


def translate_legacy(data: bytes, path: Path) -> bytes:
    paddle = import_paddle(f"reading the legacy program {path}")
    try:
        description = paddle.base.core.ProgramDesc(data)
        if not description.num_blocks():
            raise ValueError("it is empty")
        return as_json(paddle.pir.translate_to_pir(description))
    except Exception as error:
        raise FileError(f"Paddle cannot read {path} as a legacy program: {error}") from error
