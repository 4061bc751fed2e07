"""From a program's files to a graph."""

from __future__ import annotations

from pathlib import Path

from trtcore.sdk import FileError, Graph, Request
from trtcore_paddle.inputs import convert_program
from trtcore_paddle.paths import OLDEST_PROGRAM, program_file
from trtcore_paddle.program import LARGEST_PROGRAM_BYTES, Block, parse_program
from trtcore_paddle.ranges import read_ranges
from trtcore_paddle.weights import weights_beside


def convert_saved(request: Request) -> Graph:
    path = program_file(request.source)
    program = read_program(path)
    weights = weights_beside(path, program)
    return convert_program(program, weights, request, lambda: read_ranges(path.with_name("inference.yml")), str(path))


def read_program(path: Path) -> Block:
    try:
        if path.stat().st_size > LARGEST_PROGRAM_BYTES:
            raise FileError(f"{path} is too large to be a Paddle program (over {LARGEST_PROGRAM_BYTES >> 20} MiB)")
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    if path.suffix == ".pdmodel" or path.name == OLDEST_PROGRAM:
        from trtcore_paddle.serialising import translate_legacy

        data = translate_legacy(data, path)
    return parse_program(data, str(path))
