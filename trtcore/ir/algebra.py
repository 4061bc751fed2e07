"""The sympy side of symbolic sizes: keeps expressions in a form in which equal sizes mostly look equal."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from typing import Any

import sympy

from trtcore.errors import GraphError
from trtcore.ir.data_dims import FOUND
from trtcore.ir.dims import Dim, Formula

# Undefined functions, because sympy's own floor, Min and Max reason over rationals and are slow.
_FUNCTIONS = {"//": sympy.Function("floordiv"), "min": sympy.Function("min"), "max": sympy.Function("max")}
_FLOOR_DIVIDE = _FUNCTIONS["//"]


def steps_of(dim: Dim) -> Any:
    """The symbol for `dim / dim.multiple_of`. Its name holds the whole Dim, so expressions need no side table."""
    return sympy.Symbol(json.dumps(dataclasses.asdict(dim)), integer=True)


@functools.lru_cache(maxsize=1024)
def _dim_of(symbol: Any) -> Dim:
    return Dim(**json.loads(symbol.name))


@functools.lru_cache(maxsize=4096)
def multiply(a: Any, b: Any) -> Any:
    return sympy.expand(a * b)


def extreme(kind: str, a: Any, b: Any) -> Any:
    return _FUNCTIONS[kind](*sorted(map(sympy.S, (a, b)), key=sympy.default_sort_key))


@functools.lru_cache(maxsize=4096)
def floor_divide(numerator: Any, divisor: Any) -> Any:
    numerator, divisor = sympy.S(numerator), sympy.S(divisor)
    if divisor == 0:
        raise GraphError("a size is divided by zero")
    if divisor.could_extract_minus_sign():
        numerator, divisor = -numerator, -divisor
    if divisor.is_Integer:
        return _divide_by_integer(numerator, int(divisor))
    top, bottom = sympy.fraction(sympy.together(sympy.cancel(numerator / divisor)))
    top, bottom = sympy.expand(top), sympy.expand(bottom)
    return floor_divide(top, bottom) if bottom.is_Integer else _FLOOR_DIVIDE(top, bottom)


def _divide_by_integer(numerator: Any, divisor: int) -> Any:
    whole, rest = sympy.S.Zero, {}
    for term, factor in numerator.as_coefficients_dict().items():
        if term == 1 or factor % divisor == 0:
            whole += factor // divisor * term
            factor %= divisor
        if factor:
            rest[term] = int(factor)
    offset = rest.pop(sympy.S.One, 0)
    if not rest:
        return whole
    common = math.gcd(divisor, *rest.values())
    inner = sympy.Add(*(factor // common * term for term, factor in rest.items()))
    offset, divisor = offset // common, divisor // common
    if inner.func == _FLOOR_DIVIDE and inner.args[1].is_Integer:
        # Chains of strided convolutions stay one division deep.
        return whole + floor_divide(inner.args[0] + offset * inner.args[1], inner.args[1] * divisor)
    return whole + _FLOOR_DIVIDE(inner + offset, divisor)


def linear_form(expression: Any) -> tuple[int, Dim, int] | None:
    offset, scaled = expression.as_coeff_Add()
    factor, symbol = scaled.as_coeff_Mul()
    return (int(factor), _dim_of(symbol), int(offset)) if symbol.is_Symbol else None


def solved_for(expression: Any, dim: Dim) -> tuple[int, Any] | None:
    symbol = steps_of(dim)
    rest, scaled = sympy.S(expression).as_independent(symbol, as_Add=True)
    factor, found = scaled.as_coeff_Mul()
    return (int(factor), rest) if found == symbol else None


def parts_of_quotient(expression: Any) -> tuple[Any, Any] | None:
    return tuple(expression.args) if expression.func == _FLOOR_DIVIDE else None


def formula_of(expression: Any) -> Formula:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return _dim_of(expression)
    if expression.is_Pow:
        return ("*", *[formula_of(expression.base)] * int(expression.exp))
    operators = {sympy.Add: "+", sympy.Mul: "*"} | {function: name for name, function in _FUNCTIONS.items()}
    return (operators[expression.func], *map(formula_of, expression.args))


def readable(expression: Any) -> Any:
    dims = {symbol: _dim_of(symbol) for symbol in expression.free_symbols}
    # A dim from data prints as the size that it is one more than.
    shown = {x: sympy.Symbol(dim.name) / dim.multiple_of + int(dim.name.startswith(FOUND)) for x, dim in dims.items()}
    return (
        sympy.expand(expression.xreplace(shown))
        if any(x.is_Add for x in shown.values())
        else expression.xreplace(shown)
    )
