"""Sizes: an int, or an expression over named, ranged dims."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from trtcore.errors import ConversionError

# Up to this many combinations of dim values, bounds are exact because every one is tried.
_MOST_ENUMERATED = 1 << 16


@dataclass(frozen=True)
class Dim:
    """A dynamic size. Equal names are one symbol. TensorRT tunes for `opt`, and needs `max` to build.

    Dims and integers add, subtract and multiply to the size of another axis, as in `past + new`.
    """

    name: str
    min: int = 1
    opt: int | None = None
    max: int | None = None
    _: KW_ONLY
    multiple_of: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConversionError(f"a Dim needs a name, not {self.name!r}")
        for field in ("min", "opt", "max", "multiple_of"):
            number = getattr(self, field)
            if number is None and field in ("opt", "max"):
                continue
            least = int(field == "multiple_of")
            if not isinstance(number, numbers.Integral) or number < least:
                raise ConversionError(
                    f"Dim {self.name!r}: {field} must be an integer of {least} or more, not {number!r}"
                )
            object.__setattr__(self, field, int(number))
        if self.lowest > self.highest:
            raise ConversionError(f"Dim {self.name!r}: no size fits {self.describe_range()}")
        if self.opt is not None and not self.allows(self.opt):
            raise ConversionError(f"Dim {self.name!r}: opt={self.opt} is outside {self.describe_range()}")

    @property
    def lowest(self) -> int:
        return -(-self.min // self.multiple_of) * self.multiple_of

    @property
    def highest(self) -> float:
        return math.inf if self.max is None else self.max // self.multiple_of * self.multiple_of

    @property
    def optimum(self) -> int:
        """`opt`, or else the allowed size nearest the geometric middle of the range, leaving out 0."""
        if self.opt is not None:
            return self.opt
        least = max(self.lowest, self.multiple_of)
        if self.max is None:
            return least
        return round(math.sqrt(least * self.highest) / self.multiple_of) * self.multiple_of

    @property
    def size(self) -> Size:
        """This dim as a size to compute with."""
        return self.lowest if self.lowest == self.highest else self.multiple_of * _wrap(_algebra().steps_of(self))

    def allows(self, size: int) -> bool:
        return self.lowest <= size <= self.highest and size % self.multiple_of == 0

    def describe_range(self) -> str:
        step = f" in multiples of {self.multiple_of}" if self.multiple_of > 1 else ""
        return f"{self.min}..{'' if self.max is None else self.max}{step}"

    def __add__(self, other: Size | Dim) -> Size:
        return self.size + as_size(other)

    def __sub__(self, other: Size | Dim) -> Size:
        return self.size - as_size(other)

    def __rsub__(self, other: Size) -> Size:
        return as_size(other) - self.size

    def __mul__(self, other: Size | Dim) -> Size:
        return self.size * as_size(other)

    __radd__ = __add__
    __rmul__ = __mul__


# An int; a Dim, standing for its size divided by its `multiple_of`; or (operator, operand, operand, ...).
Formula: TypeAlias = "int | Dim | tuple[Any, ...]"


class SymbolicSize:
    """An integer expression over dims. `==` compares forms; ask `provably_equal` about values."""

    def __init__(self, expression: Any) -> None:
        self._expression = expression

    @functools.cached_property
    def formula(self) -> Formula:
        formula: Formula = _algebra().formula_of(self._expression)
        return formula

    def __add__(self, other: Size | Dim) -> Size:
        return _wrap(self._expression + _unwrap(other))

    def __sub__(self, other: Size | Dim) -> Size:
        return _wrap(self._expression - _unwrap(other))

    def __rsub__(self, other: Size) -> Size:
        return _wrap(_unwrap(other) - self._expression)

    def __mul__(self, other: Size | Dim) -> Size:
        return _wrap(_algebra().multiply(self._expression, _unwrap(other)))

    def __neg__(self) -> Size:
        return _wrap(-self._expression)

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and bool(self._expression == other._expression)

    def __hash__(self) -> int:
        return hash(self._expression)

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the symbolic size {self} is not known at conversion")

    def __repr__(self) -> str:
        return str(_algebra().readable(self._expression))


Size: TypeAlias = int | SymbolicSize
Shape: TypeAlias = tuple[Size, ...]


def _algebra() -> ModuleType:
    from trtcore.ir import algebra  # sympy is slow to import, and static models never need it

    return algebra


def _wrap(expression: Any) -> Size:
    return int(expression) if expression.is_Integer else SymbolicSize(expression)


def as_size(size: Size | Dim) -> Size:
    if isinstance(size, Dim | SymbolicSize):
        return size.size if isinstance(size, Dim) else size
    if not isinstance(size, numbers.Integral):
        raise TypeError(f"sizes are integers, not {size!r}")
    return int(size)


def _unwrap(size: Size | Dim) -> Any:
    size = as_size(size)
    return size._expression if isinstance(size, SymbolicSize) else size


def _quotient(a: Size, b: Size) -> Size:
    """A divisor that is 0 for an empty input counts as 1 there, so that no engine divides by zero."""
    quotient = _algebra().floor_divide(_unwrap(a), _unwrap(b))
    if isinstance(b, SymbolicSize) and (parts := _algebra().parts_of_quotient(quotient)):
        divisor = _wrap(parts[1])
        if has_dim_from_zero(divisor) and bounds(divisor)[0] == 0:
            quotient = _algebra().floor_divide(parts[0], _unwrap(size_max(divisor, 1)))
    return _settle(quotient)


def _settle(expression: Any) -> Size:
    size = _wrap(expression)
    low, high = bounds(size)
    return int(low) if low == high else size


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def ceil_divide(size: Size, divisor: Size) -> Size:
    """`size / divisor` rounded up, for a positive divisor."""
    return (size + divisor - 1) // divisor


def size_min(a: Size, b: Size) -> Size:
    if provably_at_most(a, b):
        return a
    return b if provably_at_most(b, a) else _settle(_algebra().extreme("min", _unwrap(a), _unwrap(b)))


def size_max(a: Size, b: Size) -> Size:
    if provably_at_most(a, b):
        return b
    return a if provably_at_most(b, a) else _settle(_algebra().extreme("max", _unwrap(a), _unwrap(b)))


def provably_equal(a: Size, b: Size) -> bool:
    return a == b or bounds(a - b) == (0, 0)


def provably_at_most(a: Size, b: Size) -> bool:
    return bounds(b - a)[0] >= 0


def dims_in(*sizes: Size) -> list[Dim]:
    """The dims that the sizes depend on, each once."""
    found: dict[Dim, None] = {}
    pending: list[Formula] = [size.formula for size in reversed(sizes) if isinstance(size, SymbolicSize)]
    while pending:
        formula = pending.pop()
        if isinstance(formula, Dim):
            found[formula] = None
        elif isinstance(formula, tuple):
            pending += formula[:0:-1]
    return list(found)


def has_dim_from_zero(*sizes: Size) -> bool:
    return any(dim.lowest == 0 for dim in dims_in(*sizes))


def solved_for(size: Size, dim: Dim) -> tuple[int, Size] | None:
    """(factor, rest) if the size is `factor * (dim / dim.multiple_of) + rest`, and the rest is free of the dim."""
    form = _algebra().solved_for(_unwrap(size), dim)
    return None if form is None else (form[0], _wrap(form[1]))


def linear_form(size: Size) -> tuple[int, Dim, int] | None:
    """(factor, dim, offset) if the size is `factor * (dim / dim.multiple_of) + offset`."""
    form: tuple[int, Dim, int] | None = None if isinstance(size, int) else _algebra().linear_form(_unwrap(size))
    return form


def resolve(size: Size, values: Mapping[str, int]) -> int:
    """The size's value, given each dim's by name."""
    return size if isinstance(size, int) else int(_compute(size.formula, values))


def resolve_all(size: Size, values: Mapping[str, Any]) -> Any:
    """As `resolve`, for arrays of values that broadcast."""
    with np.errstate(all="ignore"):
        return size if isinstance(size, int) else _compute(size.formula, values)


def substitute(size: Size, replacements: Mapping[Dim, Size]) -> Size:
    return size if isinstance(size, int) else from_formula(size.formula, replacements)


def without_zeros(size: Size, dims: Iterable[Dim]) -> Size:
    """The size as it would be if these dims were never 0."""
    narrowed = {dim: replace(dim, min=1, opt=dim.opt or None).size for dim in dims if not dim.lowest}
    return substitute(size, narrowed) if narrowed else size


def from_formula(formula: Formula, replacements: Mapping[Dim, Size] | None = None) -> Size:
    if isinstance(formula, Dim):
        return (replacements or {}).get(formula, formula.size) // formula.multiple_of
    if isinstance(formula, int):
        return formula
    operators: dict[str, Callable[[Size, Size], Size]] = {
        "+": lambda a, b: a + b,
        "*": lambda a, b: a * b,
        "//": lambda a, b: a // b,
        "min": size_min,
        "max": size_max,
    }
    return functools.reduce(operators[formula[0]], (from_formula(operand, replacements) for operand in formula[1:]))


@functools.lru_cache(maxsize=4096)
def bounds(size: Size) -> tuple[float, float]:
    """Limits that hold over the ranges of all dims. They may be wider than the true ones, never narrower."""
    if isinstance(size, int):
        return size, size
    dims = dims_in(size)
    combinations = math.prod((dim.highest - dim.lowest) / dim.multiple_of + 1 for dim in dims)
    if combinations > _MOST_ENUMERATED:
        return interval(size.formula)
    # Object arrays would be slow and int64 could wrap; float64 is exact for any size that fits in memory.
    axes = [np.arange(dim.lowest, dim.highest + 1, dim.multiple_of, dtype=np.float64) for dim in dims]
    with np.errstate(all="ignore"):
        every = _compute(size.formula, dict(zip((dim.name for dim in dims), np.ix_(*axes), strict=True)))
    return (int(every.min()), int(every.max())) if np.abs(every).max() < 2**53 else interval(size.formula)


_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "*": np.multiply,
    "//": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
}


def _compute(formula: Formula, values: Mapping[str, Any]) -> Any:
    if isinstance(formula, tuple):
        return functools.reduce(_OPERATORS[formula[0]], (_compute(operand, values) for operand in formula[1:]))
    return values[formula.name] // formula.multiple_of if isinstance(formula, Dim) else formula


def interval(formula: Formula, narrowed: Mapping[Dim, tuple[int, int]] | None = None) -> tuple[float, float]:
    """Limits by interval arithmetic. `narrowed` has other ranges for some dims, in steps of their `multiple_of`."""
    if isinstance(formula, int):
        return formula, formula
    if isinstance(formula, Dim):
        whole = formula.lowest // formula.multiple_of, _floor_quotient(formula.highest, formula.multiple_of)
        return (narrowed or {}).get(formula, whole)
    operands = (interval(operand, narrowed) for operand in formula[1:])
    return functools.reduce(functools.partial(_combine_intervals, formula[0]), operands)


def _combine_intervals(operator: str, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if operator == "+":
        return a[0] + b[0], a[1] + b[1]
    if operator in ("min", "max"):
        pick = min if operator == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if operator == "*":
        corners = [x * y if x and y else 0 for x in a for y in b]
    elif b[0] > 0:
        corners = [_floor_quotient(x, y) for x in a for y in b]
    else:
        return -math.inf, math.inf
    return min(corners), max(corners)


def _floor_quotient(a: float, b: float) -> float:
    return a if math.isinf(a) else a // b
