"""What torch.export assumed about sizes while it traced. The trace is right only where all of it holds."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from trtcore.sdk import (
    Builder,
    ConversionError,
    Coverage,
    Dim,
    Guard,
    SizeCondition,
    SizeSymbols,
    TensorArgument,
    UnsupportedFormError,
    bounds,
    dims_in,
    linear_form,
)
from trtcore_torch.size_lines import Line, lines_of_assumptions

Path = tuple[str | int, ...]

_ASSUMING = "the model was traced assuming"
_AXIS = r"[\w.]+\.shape\[\d+\]"
_LONGEST_CONDITION = 90
_ABOUT_MEMORY_LAYOUT = re.compile(r"\.(stride|storage_offset)\(\)")


class RangeWarning(UserWarning):
    """The model was compiled, but will refuse some sizes in the range of its dims."""


class AssumptionError(ConversionError):
    """The trace does not hold over the whole range of a dim. `narrowed` has dims that would do."""

    def __init__(self, message: str, narrowed: Sequence[Dim] = (), line: Line | None = None) -> None:
        super().__init__(message)
        self.narrowed, self.line = narrowed, line or Line()

    @classmethod
    def fixing(cls, subject: str, size: int, dim: Dim | None, line: Line) -> AssumptionError:
        return cls(
            f"{subject} is marked dynamic, but the model fixes it at {size}{line}. Leave it out of `dynamic`, and "
            "compile a model for each size; or write that code with tensor ops, since a Python loop over a size, "
            "`float` or `range` of one, and a fixed shape all fix it",
            [dim] if dim else [],
            line,
        )

    @property
    def is_fixed(self) -> bool:
        return any(dim.lowest == dim.highest for dim in self.narrowed)


@dataclass(frozen=True)
class Assumption:
    """One that does not follow from the ranges. `code` is torch's text for it."""

    code: str
    guard: Guard
    line: Line


def assumptions_of(program: ExportedProgram, inputs: Mapping[Path, TensorArgument]) -> list[Assumption]:
    found, lines = [], lines_of_assumptions(program)
    for code in dict.fromkeys(program._guards_code):
        if _ABOUT_MEMORY_LAYOUT.search(code):
            continue
        text, symbols, line = code.replace("torch.sym_", ""), SizeSymbols(), lines.get(code, Line())
        readable = text
        try:
            for symbol in symbols.unknown_in(text):
                argument, axis = _axis_named(symbol, inputs)
                symbols[symbol] = argument.shape[axis]
                readable = readable.replace(symbol, f"{argument.name}.shape[{axis}]")
            margin = symbols.condition_of(text).margin
        except (UnsupportedFormError, LookupError) as error:
            raise AssumptionError(
                f"torch.export assumed `{code}`{line}, which trtcore cannot check; make that axis static", line=line
            ) from error
        if bounds(margin)[0] < 0:
            found.append(Assumption(code, Guard(0, "<=", margin, f"{_ASSUMING} {_in_words(readable)}{line}"), line))
    return found


def _in_words(condition: str) -> str:
    with contextlib.suppress(SyntaxError):  # an argument's name may be no identifier
        condition = ast.unparse(ast.parse(condition, mode="eval"))
    if len(condition) > _LONGEST_CONDITION:
        return f"a condition on {' and '.join(dict.fromkeys(re.findall(_AXIS, condition)))}"
    if match := re.fullmatch(r"(\S+) % (\d+) (==|!=) 0", condition):
        return f"{match[1]} is {'a' if match[3] == '==' else 'no'} multiple of {match[2]}"
    return condition.replace(" == ", " is ").replace(" != ", " is not ")


def require_dynamic(arguments: Sequence[TensorArgument], fakes: Sequence[Any], known: Sequence[Assumption]) -> None:
    """Decomposing can fix a size as well as tracing can, and neither always records it as an assumption."""
    for argument, fake in zip(arguments, fakes, strict=True):
        for axis, (size, traced) in enumerate(zip(argument.shape, fake.shape, strict=True)):
            if not isinstance(size, int) and (isinstance(traced, int) or traced.node.expr.is_number):
                fixed = (
                    (dim, each.line)
                    for each in known
                    for dim in Coverage([each.guard]).narrowed()
                    if dim.lowest == dim.highest and dim.name in {own.name for own in dims_in(size)}
                )
                dim, line = next(fixed, (None, Line()))
                raise AssumptionError.fixing(f"axis {axis} of input {argument.name!r}", int(traced), dim, line)


def require(b: Builder, condition: SizeCondition, reason: str, line: Line | None = None) -> None:
    """One that cuts into a dim's range is an error now; any other becomes a guard."""
    low, high = bounds(condition.margin)
    if low < 0 and (form := linear_form(condition.margin)) and not form[1].lowest and form[0] > 0:
        low += form[0]  # torch's own default range starts at 0, so to rule that out takes only a guard
    if high < 0 or (low < 0 and linear_form(condition.margin) and not b.depends_on_data(condition.margin)):
        ranges = ", ".join(f"{dim.name} in {dim.describe_range()}" for dim in dims_in(condition.margin))
        narrowed = Coverage([Guard(0, "<=", condition.margin, reason)]).narrowed()
        remedy = "".join(f" to {dim.describe_range()}" for dim in narrowed[:1])
        raise AssumptionError(
            f"{reason.removesuffix(line or '')}, which does not hold for all of {ranges or 'the sizes given'}"
            f"{line or ''}; narrow the range{remedy}",
            narrowed,
            line,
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
