"""Complex tensors while a model is imported, as two real ones, and their arithmetic.

An operand may be a `Complex`, a Python complex number, or any real operand of the builder's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from trtcore.builder import Builder, Operand, result_type
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import Array, DType, Shape, Value
from trtcore.ir.pairs import ComplexType
from trtcore.sdk.fallback import leaves_of, map_leaves

_LARGEST_MULTIPLIED_POWER = 64
_MOST_CONTRACTED = 4  # each one doubles the work


@dataclass(frozen=True, eq=False)
class Complex:
    """The parts have one type. `source` has the pairs that they were read from, if they were."""

    real: Value
    imag: Value
    source: Value | None = None

    @classmethod
    def of(cls, b: Builder, real: Operand, imag: Operand = 0) -> Complex:
        """From parts that broadcast. They become float32 unless one is float64."""
        dtype = ComplexType.with_parts(result_type(real, imag)).part
        return cls(*b.broadcast(b.tensor(real, dtype), b.tensor(imag, dtype)))

    @classmethod
    def of_pairs(cls, b: Builder, pairs: Value) -> Complex:
        if pairs.shape[-1:] != (2,):
            raise GraphError(f"complex numbers are pairs along the last axis, which {pairs.type} does not have")
        pairs = b.cast(pairs, ComplexType.with_parts(pairs.dtype).part)
        return cls(b.select(pairs, -1, 0), b.select(pairs, -1, 1), pairs)

    def pairs(self, b: Builder) -> Value:
        return self.source or b.stack([self.real, self.imag], -1)

    def cast(self, b: Builder, dtype: ComplexType) -> Complex:
        return self if dtype is self.dtype else Complex(b.cast(self.real, dtype.part), b.cast(self.imag, dtype.part))

    @property
    def dtype(self) -> ComplexType:
        return ComplexType.with_parts(self.real.dtype)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def rank(self) -> int:
        return self.real.rank


Number: TypeAlias = Complex | complex | Operand
SignalT = TypeVar("SignalT", bound=Complex | Value)


def is_complex(x: object) -> bool:
    return isinstance(x, Complex | complex)


def has_complex(operands: Any) -> bool:
    """Lists, tuples and dicts are searched."""
    return any(map(is_complex, leaves_of(operands)))


def parts(x: Number) -> tuple[Any, Any]:
    """The imaginary part of a real operand is the number 0."""
    return (x.real, x.imag) if isinstance(x, (Complex, complex)) else (x, 0)


def lifted(b: Builder, x: Number) -> Complex:
    return x if isinstance(x, Complex) else Complex.of(b, *parts(x))


def array_pairs(array: Array) -> Array:
    """A complex array's pairs, in the same memory."""
    return np.asarray(array)[..., None].view(array.real.dtype)


def partwise(function: Callable[[Value], Value], x: SignalT) -> SignalT:
    """A function of each part, or of a real tensor itself."""
    result: Any = Complex(function(x.real), function(x.imag)) if isinstance(x, Complex) else function(x)
    return cast(SignalT, result)


def linear(
    b: Builder,
    function: Callable[..., Any],
    operands: Sequence[Any],
    places: Container[int],
    dtype: DType | ComplexType | None,
) -> Any:
    """A function that is linear with real coefficients, as a sum or any rearrangement is. It may give a list.

    The numbers are in the operands at `places`; of any other, it gets the real part. With no places, the imaginary part
    of the result is 0. `dtype` is the result's, if that is known.
    """

    def part(index: int, is_number: bool, x: Any) -> Any:
        if is_number and isinstance(x, Value | Complex) and isinstance(dtype, ComplexType):
            x = converted(b, x, dtype)
        return None if x is None else parts(x)[index if is_number else 0]

    def on_part(index: int) -> Any:
        return function(*(map_leaves(functools.partial(part, index, i in places), x) for i, x in enumerate(operands)))

    real = on_part(0)
    if isinstance(real, tuple | list):
        return list(map(Complex, real, on_part(1)))
    if isinstance(dtype, ComplexType):
        return Complex.of(b, real, on_part(1) if places else 0)
    return b.logical_or(real, on_part(1)) if dtype is DType.BOOL and places else real


def bilinear(b: Builder, function: Callable[[Any, Any], Value], x: Number, y: Number) -> Complex:
    """A function that is linear in each operand, as a product, a matmul or a convolution is."""
    (p, q), (r, s) = parts(x), parts(y)
    if not is_complex(y):
        return Complex.of(b, function(p, r), function(q, r) if is_complex(x) else 0)
    if not is_complex(x):
        return Complex.of(b, function(p, r), function(p, s))
    return Complex.of(b, b.subtract(function(p, r), function(q, s)), b.add(function(p, s), function(q, r)))


def einsum(b: Builder, equation: str, *operands: Complex | Value) -> Complex:
    """A sum over each choice of parts, times i for each imaginary one."""
    if sum(map(is_complex, operands)) > _MOST_CONTRACTED:
        raise UnsupportedFormError(f"it takes at most {_MOST_CONTRACTED} complex operands; split it")
    sums: dict[int, Value] = {}
    for chosen in itertools.product(*(enumerate(parts(x)[: 1 + is_complex(x)]) for x in operands)):
        turns, term = sum(index for index, _ in chosen), b.einsum(equation, *(part for _, part in chosen))
        term = b.unary("negative", term) if turns % 4 > 1 else term
        sums[turns % 2] = b.add(sums[turns % 2], term) if turns % 2 in sums else term
    return Complex.of(b, sums[0], sums.get(1, 0))


def add(b: Builder, x: Number, y: Number) -> Complex:
    return Complex.of(b, *map(b.add, parts(x), parts(y)))


def subtract(b: Builder, x: Number, y: Number) -> Complex:
    return Complex.of(b, *map(b.subtract, parts(x), parts(y)))


def multiply(b: Builder, x: Number, y: Number) -> Complex:
    return bilinear(b, b.multiply, x, y)


def divide(b: Builder, x: Number, y: Number) -> Complex:
    """The divisor is scaled first, so that its square neither overflows nor vanishes."""
    (p, q), (r, s) = parts(x), parts(y)
    if not is_complex(y):
        return Complex.of(b, b.divide(p, r), b.divide(q, r))
    r, s = (b.tensor(each, result_type(p, r, s)) for each in (r, s))
    is_wide = b.greater_equal(b.unary("abs", r), b.unary("abs", s))
    long, short = b.where(is_wide, r, s), b.where(is_wide, s, r)
    ratio = b.where(b.equal(long, 0), 0, b.divide(short, long))
    scaled = Complex(b.where(is_wide, 1, ratio), b.unary("negative", b.where(is_wide, ratio, 1)))
    return divide(b, multiply(b, x, scaled), b.add(long, b.multiply(short, ratio)))


def conjugate(b: Builder, x: SignalT) -> SignalT:
    return cast(SignalT, Complex(x.real, b.unary("negative", x.imag))) if isinstance(x, Complex) else x


def polar(b: Builder, length: Operand, turn: Operand) -> Complex:
    return Complex.of(b, b.multiply(length, b.unary("cos", turn)), b.multiply(length, b.unary("sin", turn)))


def magnitude(b: Builder, z: Complex) -> Value:
    return hypot(b, z.real, z.imag)


def angle(b: Builder, x: Complex | Value) -> Value:
    if isinstance(x, Complex):
        return atan2(b, x.imag, x.real)
    x = b.as_float(x)
    return b.where(b.unary("isnan", x), x, b.multiply(b.cast(b.less(x, 0), x.dtype), math.pi))


def exp(b: Builder, z: Complex) -> Complex:
    result = polar(b, b.unary("exp", z.real), z.imag)
    return Complex(result.real, b.where(b.equal(z.imag, 0), z.imag, result.imag))  # or an overflow would give NaN


def log(b: Builder, z: Complex) -> Complex:
    return Complex(b.unary("log", magnitude(b, z)), angle(b, z))


def sqrt(b: Builder, z: Complex) -> Complex:
    large = b.unary("sqrt", b.add(b.multiply(magnitude(b, z), 0.5), b.multiply(b.unary("abs", z.real), 0.5)))
    small = b.where(b.equal(large, 0), 0, b.divide(b.unary("abs", z.imag), b.multiply(large, 2)))
    is_left = b.less(z.real, 0)
    return Complex(b.where(is_left, small, large), with_sign(b, b.where(is_left, large, small), z.imag))


def cos(b: Builder, z: Complex) -> Complex:
    real = b.multiply(b.unary("cos", z.real), b.unary("cosh", z.imag))
    return conjugate(b, Complex(real, b.multiply(b.unary("sin", z.real), b.unary("sinh", z.imag))))


def sin(b: Builder, z: Complex) -> Complex:
    real = b.multiply(b.unary("sin", z.real), b.unary("cosh", z.imag))
    return Complex(real, b.multiply(b.unary("cos", z.real), b.unary("sinh", z.imag)))


def power(b: Builder, base: Number, exponent: Number) -> Complex:
    z = lifted(b, base)
    if isinstance(exponent, int | float) and abs(exponent) <= _LARGEST_MULTIPLIED_POWER and exponent % 1 == 0:
        return _whole_power(b, z, int(exponent))
    result = exp(b, multiply(b, log(b, z), exponent))
    is_one = equal(b, exponent, 0)
    is_plain = b.logical_or(is_one, b.logical_and(equal(b, z, 0), b.greater(parts(exponent)[0], 0)))
    return Complex(b.where(is_plain, b.cast(is_one, result.real.dtype), result.real), b.where(is_plain, 0, result.imag))


def _whole_power(b: Builder, z: Complex, exponent: int) -> Complex:
    if exponent < 0:
        return divide(b, 1, _whole_power(b, z, -exponent))
    if exponent < 2:
        return z if exponent else Complex.of(b, b.full(z.shape, 1, z.real.dtype))
    root = _whole_power(b, z, exponent // 2)
    return functools.reduce(functools.partial(multiply, b), [root, root, z][: 2 + exponent % 2])


def equal(b: Builder, x: Number, y: Number) -> Value:
    return b.logical_and(*map(b.equal, parts(x), parts(y)))


def not_equal(b: Builder, x: Number, y: Number) -> Value:
    return b.logical_not(equal(b, x, y))


def converted(b: Builder, x: Complex | Value, dtype: DType | ComplexType) -> Complex | Value:
    """A cast. To a real type, it drops the imaginary part; to bool, that counts too."""
    if isinstance(dtype, ComplexType):
        return x.cast(b, dtype) if isinstance(x, Complex) else Complex.of(b, b.cast(x, dtype.part))
    return not_equal(b, x, 0) if dtype is DType.BOOL else b.cast(parts(x)[0], dtype)


def is_negative(b: Builder, x: Value) -> Value:
    """True for -0.0 too."""
    return b.logical_or(b.less(x, 0), b.less(b.unary("reciprocal", x), 0)) if x.dtype.is_float else b.less(x, 0)


def with_sign(b: Builder, length: Operand, sign: Value) -> Value:
    return b.where(is_negative(b, sign), b.unary("negative", length), length)


def atan2(b: Builder, y: Value, x: Value) -> Value:
    y, x = b.as_float(y), b.as_float(x)
    rise, run = b.unary("abs", y), b.unary("abs", x)
    slope = b.where(b.equal(rise, run), b.cast(b.not_equal(rise, 0), y.dtype), b.divide(rise, run))
    acute = b.unary("atan", slope)
    return with_sign(b, b.where(is_negative(b, x), b.subtract(math.pi, acute), acute), y)


def hypot(b: Builder, x: Value, y: Value) -> Value:
    first, second = b.unary("abs", x), b.unary("abs", y)
    long, short = b.maximum(first, second), b.minimum(first, second)
    ratio = b.where(b.equal(long, 0), 0, b.divide(short, long))
    is_infinite = b.logical_or(b.unary("isinf", first), b.unary("isinf", second))
    return b.where(is_infinite, math.inf, b.multiply(long, b.unary("sqrt", b.add(b.multiply(ratio, ratio), 1))))
