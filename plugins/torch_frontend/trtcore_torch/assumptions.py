"""What torch.export assumed about sizes while it traced. The trace is right only where all of it holds."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram

from trtcore.sdk import (
    Builder,
    ConversionError,
    Graph,
    Size,
    TensorArgument,
    UnsupportedFormError,
    bounds,
    dims_in,
    linear_form,
    size_max,
    size_min,
)
from trtcore_torch.sizes import Condition, scaled_size, size_power

Path = tuple[str | int, ...]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: size_power,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
_RELATIONS: dict[type, str] = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_EXTREMES = {"min": size_min, "max": size_max, "torch.sym_min": size_min, "torch.sym_max": size_max}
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
        reader = _Reader(inputs)
        try:
            condition = reader.read(ast.parse(code, mode="eval").body)
        except (UnsupportedFormError, SyntaxError, TypeError, LookupError) as error:
            raise AssumptionError(
                f"torch.export assumed `{code}`, which trtcore cannot check; make that axis static"
            ) from error
        if isinstance(condition, Condition):
            require(b, condition, f"{_ASSUMING} {reader.readable(code)}")


def require_dynamic(arguments: Sequence[TensorArgument], fakes: Sequence[Any]) -> None:
    """Decomposing can fix a size as well as tracing can, and neither always records it as an assumption."""
    for argument, fake in zip(arguments, fakes, strict=True):
        for axis, (size, traced) in enumerate(zip(argument.shape, fake.shape, strict=True)):
            if not isinstance(size, int) and (isinstance(traced, int) or traced.node.expr.is_number):
                raise AssumptionError(
                    f"axis {axis} of input {argument.name!r} is marked dynamic, but the model fixes it at {traced}"
                )


def require(b: Builder, condition: Condition, reason: str) -> None:
    low, high = bounds(condition.margin)
    if high < 0 or (low < 0 and linear_form(condition.margin) and not b.depends_on_data(condition.margin)):
        ranges = ", ".join(f"{dim.name} in {dim.describe_range()}" for dim in dims_in(condition.margin))
        raise AssumptionError(
            f"{reason}, which does not hold for all of {ranges or 'the sizes given'}; narrow the range"
        )
    b.guards.require(0, "<=", condition.margin, reason)


class _Reader:
    """Reads torch's Python text without running it."""

    def __init__(self, inputs: Mapping[Path, TensorArgument]) -> None:
        self._inputs = inputs
        self._names: dict[str, str] = {}

    def readable(self, code: str) -> str:
        for text, name in self._names.items():
            code = code.replace(text, name)
        return code

    def read(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))):
                argument = self._inputs[_path(tensor)]
                self._names[ast.unparse(node)] = f"{argument.name}.shape[{axis}]"
                return argument.shape[axis]
            case ast.UnaryOp(ast.USub(), operand):
                return -self.read(operand)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.read(operand)
            case ast.BinOp(left, op, right):
                return _ARITHMETIC[type(op)](self.read(left), self.read(right))
            case ast.BoolOp(op, values):
                return functools.reduce(
                    operator.and_ if isinstance(op, ast.And) else operator.or_, map(self.read, values)
                )
            case ast.Compare(left, relations, others):
                sizes = [self.read(each) for each in (left, *others)]
                names = (_RELATIONS[type(relation)] for relation in relations)
                return functools.reduce(operator.and_, map(Condition.compare, names, sizes, sizes[1:]))
            case ast.Call(function, arguments) if ast.unparse(function) in _EXTREMES:
                return functools.reduce(_EXTREMES[ast.unparse(function)], map(self.read, arguments))
            case ast.Call(
                ast.Attribute(_, "trunc" | "floor"),
                [ast.BinOp(ast.Constant(float(factor)), ast.Mult(), ast.Call(_, [size]))],
            ):
                scaled: Size = scaled_size(self.read(size), factor)
                return scaled
        raise UnsupportedFormError(ast.unparse(node))


def _path(node: ast.expr) -> Path:
    match node:
        case ast.Subscript(base, ast.Constant(str(key) | int(key))) | ast.Attribute(base, key):
            return (*_path(base), key)
        case ast.Name("L"):
            return ()
    raise UnsupportedFormError(ast.unparse(node))
