"""Paddle's own result, for `verify`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtcore_paddle.paths import OLDEST_PROGRAM, program_file, weight_files
from trtcore_paddle.predictor import predict, predictor_of
from trtcore_paddle.program import Block, parse_program
from trtcore_paddle.saved import read_program
from trtcore_paddle.serialising import as_json, import_paddle
from trtcore_paddle.weights import stored_parameters


def run_in_paddle(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    paddle = import_paddle("comparing with Paddle")
    if isinstance(source, paddle.nn.Layer):
        from trtcore_paddle.tensors import from_numpy

        args, kwargs = paddle.utils.map_structure(
            lambda item: from_numpy(item) if isinstance(item, np.ndarray) else item, (list(args), dict(kwargs))
        )
        with paddle.no_grad():
            return source(*args, **kwargs)
    program = (
        read_program(program_file(source))
        if isinstance(source, Path)
        else parse_program(as_json(source), "the program")
    )
    named = {**dict(zip((each.attributes["name"] for each in program.inputs), args, strict=False)), **kwargs}
    feed = {name: np.asarray(tensor, order="C") for name, tensor in named.items()}
    is_saved = isinstance(source, Path)
    results = _run_saved(paddle, program_file(source), program, feed) if is_saved else _execute(paddle, source, feed)
    return results[0] if len(results) == 1 else results


def _run_saved(paddle: Any, path: Path, program: Block, feed: Mapping[str, Any]) -> list[Any]:
    if path.name != OLDEST_PROGRAM:
        return predict(predictor_of(paddle, path), feed)
    with tempfile.TemporaryDirectory() as folder:  # Paddle 3 no longer opens such a folder
        copy = Path(shutil.copy(path, Path(folder, "model.pdmodel")))
        if names := list(stored_parameters(program)):
            copy.with_suffix(".pdiparams").write_bytes(b"".join(map(Path.read_bytes, weight_files(path, names))))
        return predict(predictor_of(paddle, copy), feed)


def _execute(paddle: Any, program: Any, feed: Mapping[str, Any]) -> list[Any]:
    from trtcore_paddle.tensors import to_numpy

    with paddle.pir_utils.IrGuard():
        program = program.clone()  # the executor adds ops
        operations = program.global_block().ops
        fetches = sorted(
            (each for each in operations if each.name() == "pd_op.fetch"), key=lambda each: each.attrs()["col"]
        )
        unread = [
            each
            for each in operations
            if each.num_operands() and each.num_results() and all(r.use_empty() for r in each.results())
        ]
        outputs = [each.operand_source(0) for each in fetches] or [each.result(0) for each in unread]
        # Paddle's own conversion fails on sequence marks that earlier programs leave in the scope.
        results = paddle.static.Executor(paddle.CPUPlace()).run(program, dict(feed), outputs, return_numpy=False)
        return [to_numpy(each).copy() for each in results]
