"""What torch.export assumed about sizes while it traced. The trace is right only where all of it holds."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram

from trtcore.sdk import (
    Builder,
    ConversionError,
    Graph,
    SizeCondition,
    SizeSymbols,
    TensorArgument,
    UnsupportedFormError,
    bounds,
    dims_in,
    linear_form,
)

Path = tuple[str | int, ...]

_ASSUMING = "the model was traced assuming"
_ABOUT_MEMORY_LAYOUT = re.compile(r"\.(stride|storage_offset)\(\)")


class AssumptionError(ConversionError):
    """The trace does not hold over the whole range of a dim."""


def assumption_count(graph: Graph) -> int:
    return sum(_ASSUMING in guard.reason for guard in graph.guards)


def require_assumptions(b: Builder, program: ExportedProgram, inputs: Mapping[Path, TensorArgument]) -> None:
    """One that cuts into a dim's range is an error now; any other becomes a guard."""
    for code in program._guards_code:
        if _ABOUT_MEMORY_LAYOUT.search(code):
            continue
        text, symbols = code.replace("torch.sym_", ""), SizeSymbols()
        readable = code
        try:
            for symbol in symbols.unknown_in(text):
                argument, axis = _axis_named(symbol, inputs)
                symbols[symbol] = argument.shape[axis]
                readable = readable.replace(symbol, f"{argument.name}.shape[{axis}]")
            condition = symbols.condition_of(text)
        except (UnsupportedFormError, LookupError) as error:
            raise AssumptionError(
                f"torch.export assumed `{code}`, which trtcore cannot check; make that axis static"
            ) from error
        require(b, condition, f"{_ASSUMING} {readable}")


def require_dynamic(arguments: Sequence[TensorArgument], fakes: Sequence[Any]) -> None:
    """Decomposing can fix a size as well as tracing can, and neither always records it as an assumption."""
    for argument, fake in zip(arguments, fakes, strict=True):
        for axis, (size, traced) in enumerate(zip(argument.shape, fake.shape, strict=True)):
            if not isinstance(size, int) and (isinstance(traced, int) or traced.node.expr.is_number):
                raise AssumptionError(
                    f"axis {axis} of input {argument.name!r} is marked dynamic, but the model fixes it at {traced}"
                )


def require(b: Builder, condition: SizeCondition, reason: str) -> None:
    low, high = bounds(condition.margin)
    if low < 0 and (form := linear_form(condition.margin)) and not form[1].lowest and form[0] > 0:
        low += form[0]  # torch's own default range starts at 0, so to rule that out takes only a guard
    if high < 0 or (low < 0 and linear_form(condition.margin) and not b.depends_on_data(condition.margin)):
        ranges = ", ".join(f"{dim.name} in {dim.describe_range()}" for dim in dims_in(condition.margin))
        raise AssumptionError(
            f"{reason}, which does not hold for all of {ranges or 'the sizes given'}; narrow the range"
        )
    b.guards.require(0, "<=", condition.margin, reason)


def _axis_named(symbol: str, inputs: Mapping[Path, TensorArgument]) -> tuple[TensorArgument, int]:
    """From text such as `L['x'].size()[0]`."""
    match ast.parse(symbol, mode="eval").body:
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))):
            return inputs[_path(tensor)], axis
    raise UnsupportedFormError(symbol)


def _path(node: ast.expr) -> Path:
    match node:
        case ast.Subscript(base, ast.Constant(str(key) | int(key))) | ast.Attribute(base, key):
            return (*_path(base), key)
        case ast.Name("L"):
            return ()
    raise UnsupportedFormError(ast.unparse(node))
