"""Reads a framework's size expressions, given as SymPy or as text."""

from __future__ import annotations

import ast
import contextlib
import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from trtcore.errors import UnsupportedFormError
from trtcore.ir import Dim, Guards, Size, SymbolicSize, bounds, dims_in, linear_form, resolve, size_max, size_min
from trtcore.ir.dims import without_zeros
from trtcore.sdk.sizes import SizeCondition, scaled_size, size_power


class SizeSymbols(dict[str, Size]):
    """The size that each of a framework's symbols stands for, by the symbol's name.

    An expression is an int, a SymPy expression, or anything that prints as Python, such as "2*n + max(m, 1)".
    Text is parsed and never run. In it, `x.shape[0]` is a symbol like `n`.
    """

    def size_of(self, expression: Any) -> Size:
        """The size for an expression. It raises UnsupportedFormError for an unknown symbol or function."""
        size = self._read(expression)
        if not isinstance(size, int | SymbolicSize):
            raise UnsupportedFormError(f"{expression} is no size")
        return size

    def condition_of(self, expression: Any) -> SizeCondition:
        """The condition for text such as "n % 2 == 0 and n < m"."""
        condition = self._read(expression)
        if not isinstance(condition, SizeCondition):
            raise UnsupportedFormError(f"{expression} is no condition on sizes")
        return condition

    def require_known(self, assumptions: Iterable[str], guards: Guards) -> None:
        """Refuse the op unless each condition holds over the whole range of the dims, or is a guard already.

        One that fails only where a dim is 0 becomes a guard.
        """
        known = {each.right - each.left for each in guards.unproved if each.relation == "<="}
        for text in assumptions:
            if (margin := self.condition_of(text).margin) in known or bounds(margin)[0] >= 0:
                continue
            if bounds(without_zeros(margin, dims_in(margin)))[0] >= 0:
                guards.require(0, "<=", margin, f"its trace assumes {text}")  # only an empty input is refused
            else:
                meanings = ", ".join(f"{name} is {self[name]}" for name in sorted({*_symbols_in(_term_of(text))}))
                raise UnsupportedFormError(
                    f"its trace assumes {text}, where {meanings}, and that does not hold over the whole range"
                )

    @staticmethod
    def example_of(size: Size) -> int:
        """A value to trace a dynamic size at. It is 2 or more, since frameworks treat 0 and 1 apart."""
        return max(resolve(size, {dim.name: max(dim.optimum, 2) for dim in dims_in(size)}), 2)

    def unknown_in(self, expression: Any) -> list[str]:
        """The names of an expression's symbols that stand for nothing yet, sorted."""
        return sorted({name for name in _symbols_in(_term_of(expression)) if name not in self})

    def learn(self, expression: Any, size: Size) -> None:
        """Solve `expression == size`, if the expression is `factor * symbol + offset` for a symbol that is new."""
        if len(unknown := self.unknown_in(expression)) == 1:
            with contextlib.suppress(UnsupportedFormError, TypeError):
                if form := linear_form(_evaluate(_term_of(expression), {unknown[0]: Dim("n").size}, _POLYNOMIAL)):
                    factor, _, offset = form
                    self[unknown[0]] = (size - offset) // factor

    def _read(self, expression: Any) -> object:
        try:
            return _evaluate(_term_of(expression), self, _FUNCTIONS)
        except (TypeError, AttributeError, ZeroDivisionError) as error:
            raise UnsupportedFormError(f"{expression} is not integer arithmetic on sizes") from error


# A number, a symbol's name, or (function, operand, ...).
_Term: TypeAlias = "int | float | str | tuple[Any, ...]"


def _folding(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(combine, operands)


def _on_conditions(function: Callable[..., SizeCondition]) -> Callable[..., SizeCondition]:
    return lambda *operands: function(*(SizeCondition(each.margin) for each in operands))


_POLYNOMIAL: dict[str, Callable[..., Any]] = {
    "add": _folding(operator.add),
    "sub": operator.sub,
    "usub": operator.neg,
    "mul": _folding(operator.mul),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_POLYNOMIAL,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pythonmod": operator.mod,
    "pow": size_power,
    "min": _folding(size_min),
    "max": _folding(size_max),
    "scaled": scaled_size,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "invert": operator.invert,
    "and": _on_conditions(_folding(operator.and_)),
    "or": _on_conditions(_folding(operator.or_)),
    "not": _on_conditions(operator.invert),
    "bool": lambda truth: SizeCondition(0 if truth else -1),
    **{name: functools.partial(SizeCondition.compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_AST_NAMES = {"mult": "mul", "noteq": "ne", "lte": "le", "gte": "ge"}


def _term_of(expression: Any) -> _Term:
    if isinstance(expression, numbers.Integral):
        return int(expression)
    if hasattr(expression, "free_symbols"):
        if expression.is_Symbol:
            return str(expression.name)
        return (type(expression).__name__.lower(), *map(_term_of, expression.args))
    try:
        return _parsed(ast.parse(str(expression).strip(), mode="eval").body)
    except SyntaxError:
        raise UnsupportedFormError(f"{expression} cannot be read as Python") from None


def _parsed(node: ast.expr) -> _Term:
    match node:
        case ast.Constant(bool(truth)):
            return "bool", int(truth)
        case ast.Constant(int(number)):
            return number
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return ast.unparse(node)
        case ast.UnaryOp(op, operand):
            return _name_of(op), _parsed(operand)
        case ast.BinOp(left, op, right):
            return _name_of(op), _parsed(left), _parsed(right)
        case ast.BoolOp(op, operands):
            return (_name_of(op), *map(_parsed, operands))
        case ast.Compare(left, relations, others):
            sides = [_parsed(each) for each in (left, *others)]
            return ("and", *zip(map(_name_of, relations), sides, sides[1:], strict=False))
        case ast.Call(
            ast.Attribute(_, "floor" | "trunc"),
            [ast.BinOp(ast.Constant(float(factor)), ast.Mult(), ast.Call(ast.Name("float"), [size]))],
        ):
            return "scaled", _parsed(size), factor
        case ast.Call(ast.Name(function), operands, []):
            return (function.lower(), *map(_parsed, operands))
    return (ast.unparse(node),)  # as a function that nothing defines


def _name_of(op: ast.AST) -> str:
    name = type(op).__name__.lower()
    return _AST_NAMES.get(name, name)


def _symbols_in(term: _Term) -> Iterator[str]:
    if isinstance(term, str):
        yield term
    for operand in term[1:] if isinstance(term, tuple) else ():
        yield from _symbols_in(operand)


def _evaluate(term: _Term, symbols: Mapping[str, Size], functions: Mapping[str, Callable[..., Any]]) -> Any:
    if isinstance(term, str):
        if term not in symbols:
            raise UnsupportedFormError(f"the size {term} does not follow from the input shapes")
        return symbols[term]
    if not isinstance(term, tuple):
        return term
    if term[0] not in functions:
        raise UnsupportedFormError(f"a size uses {term[0]}, which is not integer arithmetic that trtcore follows")
    return functions[term[0]](*(_evaluate(operand, symbols, functions) for operand in term[1:]))
