"""Runs a refused op in Paddle, on the CPU, as a program of its own."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtcore.sdk import Array, Value
from trtcore_paddle.predictor import predict, predictor_of
from trtcore_paddle.program import ELEMENT_NAMES, Operation
from trtcore_paddle.serialising import import_paddle

Operand = Value | list[Value] | None


def can_run_alone(operation: Operation, operands: Sequence[Any]) -> bool:
    """Not an op that writes in place, nor one with no tensor to read: those may have effects, such as on files."""
    is_pure = operation.name.startswith(("pd_op.", "custom_op.")) and not operation.name.endswith("_")
    tensors = flattened(operands)
    return is_pure and not operation.blocks and bool(tensors) and all(isinstance(each, Value) for each in tensors)


def flattened(operands: Sequence[Any]) -> list[Any]:
    return [x for each in operands if each is not None for x in (each if isinstance(each, list) else [each])]


class LoneOp:
    """Gives the results at `places`. Paddle is imported at the first call."""

    def __init__(self, operation: Operation, operands: Sequence[Operand], places: Sequence[int]) -> None:
        self._name = operation.name
        self._text = json.dumps(_program(operation, operands, places)).encode()
        self._lock = threading.Lock()
        self._predictor: Any = None  # unlike an executor, it needs none of Paddle's global modes

    def __call__(self, *arrays: Array) -> list[Array]:
        paddle = import_paddle(f"running {self._name} outside TensorRT")
        with self._lock:
            if self._predictor is None:
                with tempfile.TemporaryDirectory() as folder:
                    (path := Path(folder, "op.json")).write_bytes(self._text)
                    self._predictor = predictor_of(paddle, path)
            return predict(self._predictor, {_name_of(place): each for place, each in enumerate(arrays)})


def _program(operation: Operation, operands: Sequence[Operand], places: Sequence[int]) -> dict[str, Any]:
    """The op's own JSON, between inputs and fetches. Its results keep their ids, and new ids follow them."""
    version, own = operation.source
    entries: list[dict[str, Any]] = []
    first_id = max(each.id for each in operation.results) + 1
    names = map(_name_of, range(len(flattened(operands))))

    def add(name: str, reads: Sequence[int], kind: Any, /, **attributes: tuple[str, Any]) -> int:
        listed = [{"N": key, "AT": {"#": tag, "D": content}} for key, (tag, content) in attributes.items()]
        result = first_id + len(entries)
        entries.append({"#": name, "A": listed, "I": [{"%": x} for x in reads], "O": [{"%": result, "TT": kind}]})
        return result

    def add_input(x: Value) -> int:
        form = {"shape": ("1.a_intarray", [-1] * x.rank), "dtype": ("1.a_dtype", str(x.dtype))}
        return add("1.data", [], _kind(x), name=("0.a_str", next(names)), place=("1.a_place", [1, 0, ""]), **form)

    def add_operand(operand: Operand) -> int:
        if not isinstance(operand, list):
            return 0 if operand is None else add_input(operand)
        return add("0.combine", list(map(add_input, operand)), {"#": "0.t_vec", "D": list(map(_kind, operand))})

    reads = [{"%": add_operand(each)} for each in operands]
    entries.append({key: own[key] for key in ("#", "A", "O") if key in own} | {"I": reads})
    for column, result in enumerate(own["O"][place] for place in places):
        add("1.fetch", [result["%"]], result["TT"], name=("0.a_str", f"result_{column}"), col=("0.a_i32", column))
    regions = [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": entries}]}]
    return {"base_code": {"magic": "pir", "trainable": False, "version": version}, "program": {"regions": regions}}


def _kind(x: Value) -> dict[str, Any]:
    element = next((short for short, name in ELEMENT_NAMES.items() if name == x.dtype), str(x.dtype))
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, [-1] * x.rank, "NCHW", [], 0]}


def _name_of(place: int) -> str:
    return f"operand_{place}"
