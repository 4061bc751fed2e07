"""Elementwise arithmetic, comparison and logic, with NumPy's broadcasting and no type promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, TensorType
from trtcore.ops.rules import broadcast_shapes, need, need_floats, need_numbers, need_same_dtype


def erf(x: Array) -> Array:
    from scipy import special  # slow to import

    return np.asarray(special.erf(x))


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, _nonzero(b))) // b)


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype.kind != "f" and (divisor == 0).any():
        raise ZeroDivisionError("integer division by zero")
    return divisor


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.asarray(base**exponent)
    magnitude = base ** np.abs(exponent)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, magnitude)


_ON_FLOATS: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
_ROUNDINGS: dict[str, np.ufunc] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc}
_FLOAT_TESTS: dict[str, np.ufunc] = {"isnan": np.isnan, "isinf": np.isinf}
_ON_NUMBERS: dict[str, np.ufunc] = {"abs": np.abs, "negative": np.negative, "sign": np.sign}
_UNARY: dict[str, Callable[[Array], Array]] = {
    **_ON_FLOATS,
    **_ROUNDINGS,
    **_FLOAT_TESTS,
    **_ON_NUMBERS,
    "not": np.logical_not,
}
FLOAT_FUNCTIONS, ROUNDINGS, FLOAT_TESTS = frozenset(_ON_FLOATS), frozenset(_ROUNDINGS), frozenset(_FLOAT_TESTS)

_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "floor_divide": lambda a, b: np.floor_divide(a, _nonzero(b)),
    "remainder": lambda a, b: np.remainder(a, _nonzero(b)),
    "fmod": lambda a, b: np.fmod(a, _nonzero(b)),
    "power": _power,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
DIVISIONS = ("divide", "floor_divide", "remainder", "fmod")
_COMPARISONS: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal", "greater")
}
_LOGIC: dict[str, np.ufunc] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {**_ARITHMETIC, **_COMPARISONS, **_LOGIC}


class Elementwise(Op):
    """One FLOP per element of the result."""

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=results[0].element_count)


@dataclass(frozen=True)
class Unary(Elementwise):
    """`round` takes halves to even."""

    name = "unary"
    kind: str

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in _UNARY, f"the kind must be one of {', '.join(_UNARY)}")
        if self.kind == "not":
            need(x.dtype is DType.BOOL, "the operand must be bool")
        elif self.kind in _ON_NUMBERS:
            need_numbers(x)
        else:
            need_floats(x)
        return x.with_dtype(DType.BOOL) if self.kind in _FLOAT_TESTS else x

    def evaluate(self, x: Array) -> Array:
        return _UNARY[self.kind](x)


@dataclass(frozen=True)
class Binary(Elementwise):
    """`divide` on integers truncates. `remainder` has the divisor's sign and `fmod` the dividend's.

    `minimum` and `maximum` pass NaN on.
    """

    name = "binary"
    kind: str

    def infer(self, guards: Guards, a: TensorType, b: TensorType) -> TensorType:
        need(self.kind in _BINARY, f"the kind must be one of {', '.join(_BINARY)}")
        if self.kind in _LOGIC:
            need(a.dtype is b.dtype is DType.BOOL, "the operands must be bool")
        elif self.kind in ("equal", "not_equal"):
            need_same_dtype(a, b)
        else:
            need_numbers(a, b)
        dtype = DType.BOOL if self.kind in _COMPARISONS else a.dtype
        return TensorType(dtype, broadcast_shapes(guards, a.shape, b.shape))

    def evaluate(self, a: Array, b: Array) -> Array:
        return _BINARY[self.kind](a, b)


@dataclass(frozen=True)
class Where(Elementwise):
    name = "where"
    moves_data = True

    def infer(self, guards: Guards, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        need(condition.dtype is DType.BOOL, "the condition must be bool")
        need_same_dtype(a, b)
        return a.with_shape(broadcast_shapes(guards, condition.shape, a.shape, b.shape))

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class Cast(Op):
    """Floats truncate to integers, integers wrap, and all that is not zero is true."""

    name = "cast"
    dtype: DType

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.astype(np.int64) if self.dtype.is_integer else x

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost()
