"""Torch's dims, symbols and size conditions, as trtcore's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from trtcore.sdk import ConversionError, Dim, Size, UnsupportedFormError, bounds, product, size_max, size_min

_MOST_SIZES_TRIED = 1 << 20


@dataclass(frozen=True)
class Condition:
    """A statement about sizes, true where `margin` is 0 or more."""

    margin: Size

    @classmethod
    def compare(cls, relation: str, a: Size, b: Size) -> Condition:
        """`relation` is the name of a comparison in `operator`."""
        if relation in ("eq", "ne"):
            equal = cls(size_min(a - b, b - a))
            return equal if relation == "eq" else ~equal
        return cls({"lt": b - a - 1, "le": b - a, "gt": a - b - 1, "ge": a - b}[relation])

    def __invert__(self) -> Condition:
        return Condition(-1 - self.margin)

    def __and__(self, other: Condition) -> Condition:
        return Condition(size_min(self.margin, other.margin))

    def __or__(self, other: Condition) -> Condition:
        return Condition(size_max(self.margin, other.margin))


def size_for_torch_dim(mark: Any, name: str) -> Size | None:
    """The size for a `torch.export.Dim`, one derived from it, or a hint such as `Dim.DYNAMIC`."""
    if hasattr(mark, "root"):
        root = size_for_torch_dim(mark.root, name)
        assert root is not None
        offset = int(mark.fn(0))
        return root * (int(mark.fn(1)) - offset) + offset
    hint = getattr(getattr(mark, "type", None), "name", None)
    if hint == "STATIC":
        return None
    if hint is None and not isinstance(mark, torch.export.Dim):
        raise ConversionError(f"a dynamic axis is marked with a trtcore.Dim or a torch.export.Dim, not {mark!r}")
    highest = mark.max if isinstance(mark.max, int) else None
    return Dim(name if hint else mark.__name__, max(mark.min or 1, 1), max=highest).size


def traced_size(size: Any) -> int:
    """The size of the example that torch traced with."""
    return size if isinstance(size, int) else int(size.node.hint or 2)


def scaled_size(size: Size, factor: float) -> Size:
    """`int(size * factor)`, with the product rounded as a double."""
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio = Fraction(factor).limit_denominator(1000)
    if ratio != factor:
        low, high = bounds(size)
        every = np.arange(low, min(high, low + _MOST_SIZES_TRIED) + 1, dtype=np.int64)
        if every[-1] < high or (np.floor(every * factor) != every * ratio.numerator // ratio.denominator).any():
            raise UnsupportedFormError(f"a dynamic size times {factor} rounds unevenly; give the size itself")
    return size * ratio.numerator // ratio.denominator


class Symbols(dict[Any, Size]):
    """The size that each of torch's symbols stands for."""

    def learn(self, traced: Any, size: Size) -> None:
        """Solve `traced == size` for its symbol, if it has just one that is new and is linear in it."""
        if unknown := self.unknown_in(traced):
            offset, scaled = traced.node.expr.as_coeff_Add()
            factor, symbol = scaled.as_coeff_Mul()
            if unknown == [symbol]:
                self[symbol] = (size - int(offset)) // int(factor)

    def unknown_in(self, traced: Any) -> list[Any]:
        return [] if isinstance(traced, int) else sorted(traced.node.expr.free_symbols - self.keys(), key=str)

    def size_of(self, traced: Any) -> Size:
        return traced if isinstance(traced, int) else self._translate(traced.node.expr)

    def _translate(self, expression: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression in self:
            return self[expression]
        combine = _SYMPY_FUNCTIONS.get(type(expression).__name__)
        if combine is None:
            raise UnsupportedFormError(f"the size {expression} depends on data, or on floating-point arithmetic")
        return functools.reduce(combine, map(self._translate, expression.args))


def size_power(base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or exponent < 0:
        raise UnsupportedFormError("a size can be raised only to a fixed power of 0 or more")
    return product([base] * exponent)


_SYMPY_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": size_power,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": size_min,
    "Max": size_max,
}
