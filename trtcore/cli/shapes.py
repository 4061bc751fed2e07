"""The two spellings of shape ranges: `--input x:1..8..32x3:float32`, and trtexec's `--minShapes x:1x3`.

In the first, brackets name a dim, as in `[past=0..512]`, and use it, as in `[past]` or `[past+new]`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import typer

from trtcore.errors import ConversionError
from trtcore.ir import Dim, Size
from trtcore.sdk import Input

_NUMBER = r"[0-9]{1,18}"
_RANGE = rf"{_NUMBER}(?:\.\.{_NUMBER}){{0,2}}"
_NAME = r"[A-Za-z_]\w*"
_TERM = rf"(?:{_NAME}(?:={_RANGE})?|{_NUMBER})"
_AXIS = rf"(?:{_RANGE}|\[{_TERM}(?:\+{_TERM})*\])"
_INPUT = re.compile(rf"(?P<name>.+?):(?P<shape>scalar|{_AXIS}(?:x{_AXIS})*)(?::(?P<dtype>[a-z]\w*))?")
_CONSTANT = re.compile(r"(?P<name>[^=\[]+)=(?P<value>[Tt]rue|[Ff]alse|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?)")
_TRTEXEC_SHAPE = re.compile(rf"(?P<name>.+):(?P<shape>scalar|{_NUMBER}(?:x{_NUMBER})*)")


def parse_inputs(specs: Sequence[str], trtexec: Mapping[str, str | Sequence[str] | None]) -> dict[str, Any]:
    """An `Input` for each shape, and a number or a bool for each `NAME=VALUE`.

    `trtexec` has the values of --minShapes, --optShapes and --maxShapes, in that order and by those names.
    """
    constants = [match for spec in specs if (match := _CONSTANT.fullmatch(spec.strip()))]
    specs = [spec for spec in specs if not _CONSTANT.fullmatch(spec.strip())]
    matches: dict[str, re.Match[str]] = {}
    for spec in [*specs, *_as_input_specs(trtexec)]:
        match = _INPUT.fullmatch(spec.strip())
        if match is None:
            raise typer.BadParameter(f"{spec!r} is not NAME:SHAPE[:DTYPE], as in x:1..8..32x3x224x224:float32")
        if matches.setdefault(match["name"], match) is not match:
            raise typer.BadParameter(f"the input {match['name']!r} is given twice")
    ranges: dict[str, str] = {}
    for match in matches.values():
        for name, text in re.findall(rf"({_NAME})=({_RANGE})", match["shape"]):
            if ranges.setdefault(name, text) != text:
                raise typer.BadParameter(f"the dim {name!r} is given as both {ranges[name]} and {text}")
    inputs: dict[str, Any] = {match["name"]: json.loads(match["value"].lower()) for match in constants}
    if len({*inputs, *matches}) < len(constants) + len(matches):
        raise typer.BadParameter("an input with a value is given twice")
    for name, match in matches.items():
        try:
            axes = enumerate(_axes(match["shape"]))
            shape = [_sum(text, ranges) if text[0] == "[" else _size(f"{name}_{axis}", text) for axis, text in axes]
            inputs[name] = Input(shape, match["dtype"], borrows_names=True)
        except ConversionError as error:
            raise typer.BadParameter(f"in {match[0]!r}, {error}") from None
    return inputs


def _axes(shape: str) -> list[str]:
    return [] if shape == "scalar" else re.findall(_AXIS, shape)


def _sum(text: str, ranges: Mapping[str, str]) -> Size | Dim:
    names = [term.partition("=")[0] for term in text[1:-1].split("+")]
    if unknown := [name for name in names if not name.isdigit() and name not in ranges]:
        raise ConversionError(f"the dim {unknown[0]!r} has no range; give it one, as in [{unknown[0]}=1..64]")
    first, *others = (_size(name, ranges.get(name, name)) for name in names)
    return sum(others, first)


def _size(name: str, text: str) -> int | Dim:
    numbers = [int(number) for number in text.split("..")]
    if len(set(numbers)) == 1:
        return numbers[0]
    return Dim(name, min=numbers[0], opt=numbers[1] if len(numbers) == 3 else None, max=numbers[-1])


def _as_input_specs(trtexec: Mapping[str, str | Sequence[str] | None]) -> list[str]:
    texts = {flag: [each] if isinstance(each, str) else each for flag, each in trtexec.items()}
    given = {flag: _trtexec_shapes(flag, ",".join(each)) for flag, each in texts.items() if each}
    if given and list(given) != ["--optShapes"] and not {"--minShapes", "--maxShapes"} <= given.keys():
        raise typer.BadParameter("give --minShapes and --maxShapes together, or --optShapes alone")
    specs = []
    for name in dict.fromkeys(name for shapes in given.values() for name in shapes):
        shapes = [each.get(name) for each in given.values()]
        if len({None if shape is None else len(shape) for shape in shapes}) > 1:
            raise typer.BadParameter(f"{', '.join(given)} must each give {name!r} a shape, all of one rank")
        axes = zip(*(shape for shape in shapes if shape is not None), strict=True)
        specs.append(f"{name}:{'x'.join('..'.join(sizes) for sizes in axes) or 'scalar'}")
    return specs


def _trtexec_shapes(flag: str, text: str) -> dict[str, list[str]]:
    shapes = {}
    for entry in text.split(","):
        match = _TRTEXEC_SHAPE.fullmatch(entry.strip())
        if match is None:
            raise typer.BadParameter(f"{entry!r} in {flag} is not NAME:SHAPE, as in x:1x3x224x224")
        name = match["name"].strip("'\"")
        if name in shapes:
            raise typer.BadParameter(f"{flag} gives {name!r} twice")
        shapes[name] = _axes(match["shape"])
    return shapes
