"""A record is a folder with a program, calls of it, and Paddle's results. Checking one needs no Paddle."""

import json
import struct
from pathlib import Path

import numpy as np

import trtcore
from tests.support import EXACT_FLOAT32, assert_same, labels
from trtcore_paddle.saved import read_program
from trtcore_paddle.weights import DTYPE_CODES, stored_parameters

SHARED = Path(__file__).parents[3] / "shared/paddle-models"
RECORDS = Path(__file__).parents[2] / ".paddle-records"


def write_record(folder, inputs, calls, **notes):
    """`inputs` has, for each input, a size or [name, min, opt, max] per axis; `calls` has (arrays, results)."""
    (folder / "record.json").write_text(json.dumps({"inputs": inputs, "calls": len(calls), **notes}))
    for index, (arrays, results) in enumerate(calls):
        np.savez_compressed(folder / f"in{index}.npz", *arrays)
        np.savez_compressed(folder / f"out{index}.npz", *results)


def read_record(folder):
    notes = json.loads((folder / "record.json").read_text())
    inputs = [
        trtcore.Input(trtcore.Dim(*size) if isinstance(size, list) else size for size in shape)
        for shape in notes["inputs"]
    ]
    calls = [
        [list(np.load(folder / f"{side}{index}.npz").values()) for side in ("in", "out")]
        for index in range(notes["calls"])
    ]
    return notes, inputs, calls


def as_list(results):
    return results if isinstance(results, list) else [results]


def check_op_record(folder, run):
    """`run(model)` gives the function to compare with Paddle."""
    _, inputs, calls = read_record(folder)
    model = trtcore.compile(folder / "inference.json", inputs, options=EXACT_FLOAT32)
    for arrays, expected in calls:
        for actual, wanted in zip(as_list(run(model)(*arrays)), expected, strict=True):
            assert_same(actual, wanted)


def check_ptq_record(folder, run):
    """No result is more than one step of the last layer's input off, and nearly all are exact."""
    notes, _, [(arrays, (expected,))] = read_record(folder)
    model = trtcore.compile(folder / "inference.json", options=EXACT_FLOAT32)
    assert "quantize_dequantize" in labels(model.graph)
    difference = np.abs(run(model)(*arrays) - expected)
    assert difference.max() <= notes["step"]
    assert (difference > 1e-4).mean() < 0.05


def errors_of(results, expected):
    for actual, wanted in zip(as_list(results), expected, strict=True):
        assert actual.shape == wanted.shape
        yield float(np.linalg.norm(actual - wanted) / np.linalg.norm(wanted))


def write_weights(path, arrays):
    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    codes = {name: code for code, name in DTYPE_CODES.items()}
    with path.open("wb") as file:
        for array in arrays:
            description = (
                b"\x08" + varint(codes[array.dtype.name]) + b"".join(b"\x10" + varint(size) for size in array.shape)
            )
            file.write(struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes())


def write_seeded_weights(program_path, gain):
    """Each weight keeps the spread of its input, times `gain`, so that the output depends on the input."""
    program, generator = read_program(program_path), np.random.default_rng(0)
    uses = {operand: (each.name, place) for each in program.walk() for place, operand in enumerate(each.operands)}

    def seeded(parameter):
        (name, place), shape = uses.get(parameter.id, ("", 0)), parameter.shape
        noise = generator.standard_normal(shape)
        if ("batch_norm" in name and place in (2, 3)) or ("layer_norm" in name and place == 1) or "multiply" in name:
            return 1 + noise / 20
        if len(shape) < 2:
            return noise / 20
        return noise * gain / np.sqrt(shape[0] if "matmul" in name or "transpose" in name else np.prod(shape[1:]))

    parameters = stored_parameters(program).values()
    write_weights(program_path.with_suffix(".pdiparams"), (seeded(each).astype(each.dtype) for each in parameters))
