"""Reads a .pdiparams file: records back to back, in the order of the parameters' names, which it does not hold."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from trtcore.sdk import Array, ComplexType, DType, FileError, argument_type
from trtcore_paddle.paths import weight_files
from trtcore_paddle.program import Block, Result

DTYPE_CODES = {0: "bool", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"}
DTYPE_CODES |= {20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128"}
_LONGEST_DESCRIPTION = 128
_MOST_LOD_LEVELS = 16


def stored_parameters(program: Block) -> dict[str, Result]:
    stored = [each for each in program.named("builtin.parameter") if each.attributes["is_stored"]]
    return {
        each.attributes["name"]: each.results[0] for each in sorted(stored, key=lambda each: each.attributes["name"])
    }


def read_weights(path: Path, program: Block) -> dict[str, Array]:
    """Memory-mapped. Only counts, dtypes and shapes can show that the file belongs to another program."""
    return _read_records(path, stored_parameters(program))


def weights_beside(path: Path, program: Block) -> dict[str, Array]:
    """Those of the program that is saved at this path."""
    parameters = stored_parameters(program)
    files = weight_files(path, list(parameters))
    if len(files) == 1:
        return read_weights(files[0], program)
    pairs = zip(files, parameters.items(), strict=True)
    # Copied, since each map would keep a file open.
    return {name: _read_records(file, {name: each})[name].copy() for file, (name, each) in pairs}


def _read_records(path: Path, parameters: Mapping[str, Result]) -> dict[str, Array]:
    if not parameters:
        return {}
    data, offset, weights = _mapped(path), 0, {}
    for name, expected in parameters.items():
        try:
            dtype, shape, offset = _read_header(data, offset)
        except struct.error:
            raise FileError(f"{path} is cut short: it ends before the parameter {name!r}") from None
        except ValueError as error:
            raise FileError(f"{path} is no .pdiparams file, or is damaged at the parameter {name!r}: {error}") from None
        if (dtype, shape) != (expected.dtype, expected.shape):
            raise FileError(
                f"{path} belongs to another program: {name!r} should be {expected.dtype}{list(expected.shape or ())}, "
                f"but is {dtype}{list(shape)}"
            )
        if offset + math.prod(shape) * dtype.numpy.itemsize > len(data):
            raise FileError(f"{path} is cut short: it ends inside the parameter {name!r}")
        weights[name] = np.frombuffer(data, dtype.numpy, math.prod(shape), offset).reshape(shape)
        offset += weights[name].nbytes
    if offset != len(data):
        raise FileError(f"{path} belongs to another program: {len(data) - offset} bytes follow the last parameter")
    return weights


def _mapped(path: Path) -> mmap.mmap | bytes:
    try:
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise FileError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    except FileNotFoundError:
        raise FileError(f"{path} is missing; the program's weights must lie beside it") from None
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error


def _read_header(data: mmap.mmap | bytes, offset: int) -> tuple[DType | ComplexType, tuple[int, ...], int]:
    version, levels = struct.unpack_from("<IQ", data, offset)
    if version or levels > _MOST_LOD_LEVELS:
        raise ValueError("the record does not start as one should")
    offset += 12
    for _ in range(levels):
        offset = min(offset + 8 + struct.unpack_from("<Q", data, offset)[0], len(data))
    version, length = struct.unpack_from("<Ii", data, offset)
    if version or not 0 < length <= _LONGEST_DESCRIPTION:
        raise ValueError("the tensor has no valid description")
    numbers = list(_varints(struct.unpack_from(f"{length}s", data, offset + 8)[0]))
    tags, values = numbers[::2], numbers[1::2]
    if len(tags) != len(values) or tags != [8] + [16] * (len(tags) - 1) or values[0] not in DTYPE_CODES:
        raise ValueError("the tensor has an unknown dtype or layout")
    return argument_type(DTYPE_CODES[values[0]]), tuple(values[1:]), offset + 8 + length


def _varints(message: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in message:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0
