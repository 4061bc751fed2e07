"""Special functions, as polynomials that are accurate to about float32's rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from trtcore.builder.arithmetic import Arithmetic
from trtcore.builder.core import Operand
from trtcore.errors import GraphError
from trtcore.ir import Array, DType, Value

_ERFCX_CENTRE, _BESSEL_SPLIT, _QUANTILE_SPLIT = 3.0, 8.0, 5.0


class Special(Arithmetic):
    def special(self, kind: str, x: Operand) -> Value:
        """The function of each element that has this name in SciPy: erfc, erfcx, erfinv, ndtri, i0, i0e, i1 or i1e."""
        if kind not in _FUNCTIONS:
            raise GraphError(f"there is no special function {kind!r}; use one of {', '.join(_FUNCTIONS)}")
        x = self.as_float(x)
        # Half precision keeps a power in float32, and so all that follows from it.
        return self.cast(_FUNCTIONS[kind](self, self.power(self.cast(x, DType.FLOAT32), 1)), x.dtype)


@functools.cache
def _fit(name: str) -> tuple[float, float, list[float]]:
    """The scale and shift that map a smooth part's range to [-1, 1], and its coefficients from the highest down."""
    from scipy import special

    def erfcx(inverse: Array) -> Array:
        x = 1 / inverse - _ERFCX_CENTRE
        return np.asarray(special.erfcx(x) * (1 + 2 * x))

    def quantile(depth: Array) -> Array:
        y = np.sqrt(-np.expm1(-depth))
        return np.asarray(special.erfcinv(np.exp(-depth) / (1 + y)) / y)

    parts: dict[str, tuple[Callable[[Array], Array], float, float, int]] = {
        "erfcx": (erfcx, 0, 1 / _ERFCX_CENTRE, 11),
        "centre": (quantile, 0, _QUANTILE_SPLIT, 9),
        "tail": (lambda log: quantile(np.exp(log)) / np.exp(log / 2), math.log(_QUANTILE_SPLIT), math.log(104), 11),
        "near i0": (special.i0e, 0, _BESSEL_SPLIT, 18),
        "near i1": (lambda x: special.i1e(x) * (1 + x) / x, 0, _BESSEL_SPLIT, 18),
        "far i0": (lambda inverse: special.i0e(1 / inverse) / np.sqrt(inverse), 0, 1 / _BESSEL_SPLIT, 6),
        "far i1": (lambda inverse: special.i1e(1 / inverse) / np.sqrt(inverse), 0, 1 / _BESSEL_SPLIT, 6),
    }
    function, low, high, degree = parts[name]
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    coefficients = np.polynomial.chebyshev.cheb2poly(series.coef)
    return 2 / (high - low), (low + high) / (low - high), [float(each) for each in coefficients[::-1]]


def _polynomial(b: Arithmetic, name: str, x: Value) -> Value:
    scale, shift, coefficients = _fit(name)
    t, total = b.add(b.multiply(x, scale), shift), b.tensor(coefficients[0])
    for coefficient in coefficients[1:]:
        total = b.add(b.multiply(total, t), coefficient)
    return total


def _erfcx_of_magnitude(b: Arithmetic, x: Value) -> Value:
    size = b.unary("abs", x)
    return b.divide(b.multiply(_polynomial(b, "erfcx", b.divide(1, b.add(size, _ERFCX_CENTRE))), 0.5), b.add(size, 0.5))


def _erfcx(b: Arithmetic, x: Value) -> Value:
    positive = _erfcx_of_magnitude(b, x)
    return b.where(b.less(x, 0), b.subtract(b.multiply(b.unary("exp", b.multiply(x, x)), 2), positive), positive)


def _erfc(b: Arithmetic, x: Value) -> Value:
    positive = b.multiply(_erfcx_of_magnitude(b, x), b.unary("exp", b.unary("negative", b.multiply(x, x))))
    return b.where(b.less(x, 0), b.subtract(2, positive), positive)


def _quantile(b: Arithmetic, y: Value, above: Value, below: Value) -> Value:
    """`erfinv(y)`, given `1 + y` and `1 - y`, which keep the digits of the tails."""
    depth = b.unary("negative", b.unary("log", b.multiply(above, below)))
    tail = b.multiply(_polynomial(b, "tail", b.unary("log", depth)), b.unary("sqrt", depth))
    ratio = b.where(b.less(depth, _QUANTILE_SPLIT), _polynomial(b, "centre", depth), tail)
    return b.multiply(b.where(b.equal(depth, math.inf), depth, ratio), y)


def _erfinv(b: Arithmetic, y: Value) -> Value:
    return _quantile(b, y, b.add(1, y), b.subtract(1, y))


def _ndtri(b: Arithmetic, p: Value) -> Value:
    twice = b.multiply(p, 2)
    return b.multiply(_quantile(b, b.subtract(twice, 1), twice, b.subtract(2, twice)), math.sqrt(2))


def _bessel(order: int, is_scaled: bool, b: Arithmetic, x: Value) -> Value:
    size = b.unary("abs", x)
    near = _polynomial(b, f"near i{order}", size)
    far = b.divide(_polynomial(b, f"far i{order}", b.divide(1, size)), b.unary("sqrt", size))
    if order:
        near, far = b.multiply(near, b.divide(x, b.add(size, 1))), b.multiply(far, b.unary("sign", x))
    scaled = b.where(b.less(size, _BESSEL_SPLIT), near, far)
    return scaled if is_scaled else b.multiply(scaled, b.unary("exp", size))


_FUNCTIONS: dict[str, Callable[[Arithmetic, Value], Value]] = {
    "erfc": _erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "ndtri": _ndtri,
    "i0": functools.partial(_bessel, 0, False),
    "i0e": functools.partial(_bessel, 0, True),
    "i1": functools.partial(_bessel, 1, False),
    "i1e": functools.partial(_bessel, 1, True),
}
