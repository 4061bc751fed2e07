"""Paddle's PIR JSON, versions 1 to 4, as plain records. The versions differ only in widths and added attributes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trtcore.sdk import FileError

NEWEST_VERSION = 4
LARGEST_PROGRAM_BYTES = 256 << 20
_DEEPEST_NESTING = 8
_MOST_ELEMENTS = 1 << 40
_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
ELEMENT_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "ui8": "uint8"}
ELEMENT_NAMES |= {"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64"}
ELEMENT_NAMES |= {"c64": "complex64", "c128": "complex128"}
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
# These never change what an op computes.
_BOOKKEEPING = {"place", "stop_gradient", "persistable", "op_callstack", "op_namescope", "op_role", "origin_id"}
_BOOKKEEPING |= {"use_mkldnn", "use_onednn", "use_cudnn", "op_device", "is_inplace", "chunk_id", "op_dist_attr"}


@dataclass(frozen=True)
class Result:
    """`dtype` and `shape` are None unless it is a tensor. A size of -1 is dynamic."""

    id: int
    dtype: str | None
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Operation:
    name: str
    operands: tuple[int, ...]  # 0 for one that is left out
    results: tuple[Result, ...]
    attributes: dict[str, Any]
    blocks: tuple[Block, ...] = ()
    layer: str = ""
    source: Any = field(default=None, compare=False, repr=False)  # the format's version and the op's JSON


@dataclass(frozen=True)
class Block:
    arguments: tuple[int, ...]
    operations: tuple[Operation, ...]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()

    def named(self, *names: str) -> list[Operation]:
        return [operation for operation in self.walk() if operation.name in names]

    @property
    def inputs(self) -> list[Operation]:
        return sorted(self.named("pd_op.data", "pd_op.feed"), key=lambda each: each.attributes.get("col", 0))

    @property
    def fetches(self) -> list[Operation]:
        return sorted(self.named("pd_op.fetch"), key=lambda each: each.attributes["col"])

    @property
    def outputs(self) -> list[int]:
        """What is fetched; in a program with no fetch, what no op reads."""
        if fetches := self.fetches:
            return [each.operands[0] for each in fetches]
        read = {operand for operation in self.walk() for operand in operation.operands}
        computed = [each for each in self.operations if each.operands and each.results]
        return [each.results[0].id for each in computed if read.isdisjoint(result.id for result in each.results)]


def parse_program(text: bytes, origin: str) -> Block:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise FileError(f"{origin} is not valid JSON: {cause}") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise FileError(f"{origin} is JSON, but no Paddle program; paddle.jit.save writes one")
    if header.get("version") not in range(1, NEWEST_VERSION + 1):
        raise FileError(
            f"{origin} has format version {header.get('version')!r}, and trtcore reads versions 1 to {NEWEST_VERSION}; "
            "upgrade trtcore, or save it with Paddle 3.3"
        )
    try:
        program = _block(document["program"]["regions"][0], header["version"], 0)
        _check_ports(program)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{origin} is a damaged Paddle program ({type(error).__name__}: {error})") from None
    return program


def _block(region: Any, version: int, depth: int) -> Block:
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"control flow is nested more than {_DEEPEST_NESTING} deep")
    (block,) = region["blocks"] or [{"args": [], "ops": []}]
    arguments = tuple(int(each["#"]) for each in block["args"])
    return Block(arguments, tuple(_operation(each, version, depth) for each in block["ops"]))


def _operation(entry: Any, version: int, depth: int) -> Operation:
    if entry["#"] == "p":
        name = str(entry["A"][3])
        is_stored = bool(entry["OA"][0]) if "OA" in entry else "non_persistable" not in name
        return Operation("builtin.parameter", (), (_result(entry["O"]),), {"name": name, "is_stored": is_stored})
    dialect, _, name = entry["#"].partition(".")
    attributes = {
        str(each["N"]): _attribute(each["AT"]) for each in entry.get("A", ()) if each["N"] not in _BOOKKEEPING
    }
    layer = str(attributes.pop("struct_name", "")).strip("/")
    return Operation(
        f"{_DIALECTS.get(dialect, dialect)}.{name}",
        tuple(int(each["%"]) for each in entry.get("I", ())),
        tuple(map(_result, entry.get("O", ()))),
        attributes,
        tuple(_block(region, version, depth + 1) for region in entry.get("regions", ())),
        layer,
        (version, entry),
    )


def _result(entry: Any) -> Result:
    if entry["TT"]["#"] != "0.t_dtensor":
        return Result(int(entry["%"]), None, None)
    element, sizes = entry["TT"]["D"][0]["#"].removeprefix("0.t_"), tuple(map(int, entry["TT"]["D"][1]))
    if len(sizes) > 9 or math.prod(size for size in sizes if size > 0) > _MOST_ELEMENTS:
        raise ValueError(f"a tensor has the absurd shape {list(sizes[:10])}")
    return Result(int(entry["%"]), ELEMENT_NAMES.get(element, element), tuple(max(size, -1) for size in sizes))


def _attribute(entry: Any) -> Any:
    if entry["#"] == "0.a_array":
        return [_attribute(each) for each in entry["D"]]
    if entry["#"] == "1.a_dtype" and entry["D"].startswith("Undefined"):
        return None
    return _NON_FINITE[entry["VD"]] if "VD" in entry else entry.get("D")


def _check_ports(program: Block) -> None:
    for operation in (*program.inputs, *program.named("builtin.parameter")):
        if not isinstance(operation.attributes["name"], str) or operation.results[0].shape is None:
            raise ValueError(f"{operation.attributes['name']!r} is not a tensor")
    if not program.outputs:
        raise ValueError("it has no output")
