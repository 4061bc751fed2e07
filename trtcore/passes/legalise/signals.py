"""Fourier transforms, as matmuls with small DFT matrices.

A short transform is one matmul. A longer one is factored (Cooley-Tukey). One whose length is dynamic, or has a large
prime factor, is a convolution (Bluestein), which transforms of a fixed and convenient length compute.
Inside, a signal is [rows, length] if it is real, and else [rows, length, 2].
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Hashable

import numpy as np

from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Array, DType, Size, Value, bounds, product
from trtcore.ops.signals import Fourier
from trtcore.passes.rewrite.rules import Rules
from trtcore.passes.workarounds.fences import fenced
from trtcore.passes.workarounds.tf32 import leading_bits

rules = Rules()

LONGEST = 1 << 22  # the tables for it take up to 170 MB of the plan
_LONGEST_REAL_MATRIX, _LONGEST_COMPLEX_MATRIX = 512, 256  # 3 MB each
_LARGEST_CHOSEN_FACTOR = 64

# Equal tables are the same memory, so that a plan holds each once.
_tables: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


@rules.on(Fourier)
def fourier(b: Builder, op: Fourier, x: Value) -> Value:
    result, n = op.infer(b.guards, x.type), op.length
    if bounds(n)[1] > LONGEST:
        raise UnsupportedFormError(f"a Fourier transform has at most {LONGEST} points, and this one {bounds(n)[1]}")
    if 0 in result.shape:
        return b.reshape(b.constant(np.zeros(0), x.dtype), result.shape)
    split = -1 if op.form == "r2c" else -2
    y = b.reshape(b.cast(x, DType.FLOAT32), (product(x.shape[:split]), *x.shape[split:]))
    if op.form == "c2c":
        y = _transform(b, y, n, op.inverse)
    else:
        y = (_from_real if op.form == "r2c" else _to_real)(b, y, n, op.inverse)
    return b.cast(b.reshape(y, result.shape), x.dtype)


def _from_real(b: Builder, x: Value, n: Size, inverse: bool) -> Value:
    if isinstance(n, int) and n <= _LONGEST_REAL_MATRIX:
        y = b.reshape(_times_matrix(b, x, n, inverse, n, 2 * (n // 2 + 1), 2, 1), (x.shape[0], n // 2 + 1, 2))
    else:
        y = b.narrow(_transform(b, x, n, inverse), 1, 0, n // 2 + 1)
    return _with_real_ends(b, y, n)


def _to_real(b: Builder, x: Value, n: Size, inverse: bool) -> Value:
    """Each term but those at the ends stands for its conjugate too, which has the same real part."""
    rows, half = x.shape[:2]
    x = b.multiply(_with_real_ends(b, x, n), b.where(_is_an_end(b, n), 1.0, 2.0))
    if isinstance(n, int) and n <= _LONGEST_REAL_MATRIX:
        return _times_matrix(b, b.reshape(x, (rows, 2 * half)), n, inverse, 2 * (n // 2 + 1), n, 1, 2)
    return b.select(_transform(b, b.pad(x, [(0, n - half), (0, 0)]), n, inverse), 2, 0)


def _is_an_end(b: Builder, n: Size) -> Value:
    """A column that is true at the frequencies 0 and n / 2."""
    doubled = b.unsqueeze(b.multiply(b.iota(n // 2 + 1), 2), 1)
    return b.logical_or(b.equal(doubled, 0), b.equal(doubled, n))


def _with_real_ends(b: Builder, x: Value, n: Size) -> Value:
    """The least error in these imaginary parts would turn an angle of π into one of -π."""
    return b.where(b.logical_and(_is_an_end(b, n), b.constant([False, True])), 0, x)


def _transform(b: Builder, x: Value, n: Size, inverse: bool) -> Value:
    """The whole spectrum of a real or a complex signal."""
    rows, parts = x.shape[0], x.rank - 1
    if isinstance(n, int) and n <= _LONGEST_COMPLEX_MATRIX:
        y = _times_matrix(b, b.reshape(x, (rows, n * parts)), n, inverse, n * parts, 2 * n, 3 - parts, 1)
        return b.reshape(y, (rows, n, 2))
    if not isinstance(n, int) or (first := _first_factor(n)) is None:
        return _by_convolution(b, x, n, inverse)
    second = n // first
    y = _transform_columns(b, b.reshape(x, (rows, first, second, *x.shape[2:])), inverse)
    twiddles = (_table(b, _twiddles, first, second, part) for part in (0, 1))
    y = _transform_columns(b, _times(b, y, *twiddles, conjugate=inverse), inverse)
    return b.reshape(b.transpose(y, (0, 2, 1, 3)), (rows, n, 2))


def _transform_columns(b: Builder, x: Value, inverse: bool) -> Value:
    """From [rows, length, columns] to [rows, columns, length]."""
    rows, n, columns = x.shape[:3]
    y = _transform(b, b.reshape(b.move_axis(x, 1, 2), (rows * columns, n, *x.shape[3:])), n, inverse)
    return b.reshape(y, (rows, columns, n, 2))


def _first_factor(n: int) -> int | None:
    """Near the root that makes the stages equal. None if a prime factor is too large for a matrix."""
    factors, rest = [each for each in range(2, _LONGEST_COMPLEX_MATRIX + 1) if n % each == 0], n
    for factor in factors:
        while rest % factor == 0:
            rest //= factor
    stages = next(count for count in itertools.count(2) if _LARGEST_CHOSEN_FACTOR**count >= n)
    return min(factors, key=lambda each: abs(math.log(each**stages / n))) if rest == 1 else None


def _by_convolution(b: Builder, x: Value, n: Size, inverse: bool) -> Value:
    """`2jk = j² + k² - (k - j)²`, so a DFT is a convolution with a chirp, between two products with its conjugate."""
    least = max(2 * int(bounds(n)[1]) - 2, 2)
    m = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))
    if isinstance(n, int):
        chirp = [_table(b, _chirp_part, n, part) for part in (0, 1)]
        response = [_table(b, _response_part, n, m, part) for part in (0, 1)]
    else:
        steps = b.iota(m)
        distances = b.minimum(steps, b.subtract(m, steps))
        # The square is reduced as an integer, and to within half a turn, where float32 and the GPU's sine are precise.
        phases = b.subtract(b.remainder(b.add(b.multiply(distances, distances), n), 2 * n), n)
        angles = b.multiply(b.divide(b.cast(phases, DType.FLOAT32), n), math.pi)
        around = [b.unary(kind, angles) for kind in ("cos", "sin")]
        chirp = [b.narrow(each, 0, 0, n) for each in around]
        spectrum = b.divide(_transform(b, b.reshape(b.stack(around, -1), (1, m, 2)), m, False), m)
        response = b.unbind(spectrum, 2)
    y = b.pad(_times(b, x, *chirp, conjugate=not inverse, is_real=x.rank == 2), [(0, m - n), (0, 0)])
    # The chirp is even, so the spectrum of its conjugate is the conjugate of its spectrum.
    y = _transform(b, _times(b, _transform(b, y, m, False), *response, conjugate=inverse), m, True)
    return _times(b, b.narrow(y, 1, 0, n), *chirp, conjugate=not inverse)


def _times(b: Builder, x: Value, *factor: Value, conjugate: bool, is_real: bool = False) -> Value:
    """x times a complex factor, which is given as its two parts, or times the conjugate of that."""
    cos, sin = factor
    if is_real:
        return b.stack([b.multiply(x, cos), b.multiply(b.unary("negative", x) if conjugate else x, sin)], -1)
    real, imaginary = b.unbind(x, -1)
    first, second = (b.add, b.subtract) if conjugate else (b.subtract, b.add)
    parts = (
        first(b.multiply(real, cos), b.multiply(imaginary, sin)),
        second(b.multiply(imaginary, cos), b.multiply(real, sin)),
    )
    return b.stack(parts, -1)


def _times_matrix(b: Builder, x: Value, n: int, inverse: bool, *layout: int) -> Value:
    """TF32 would bury all below 1e-3 of a spectrum's peak. So both sides are split into leading bits and a rest, and
    the three products that matter are summed in one matmul. The fence keeps TensorRT from cutting up the matrix.
    """
    leading = leading_bits(b, x)
    spread = b.concat([b.subtract(x, leading), leading, leading], 1)
    return fenced(b, b.matmul(spread, _table(b, _split_matrix, n, inverse, *layout)))


def _table(b: Builder, make: Callable[..., Array], *arguments: int) -> Value:
    if (table := _tables.get((make, arguments))) is None:
        table = _tables[make, arguments] = np.array(make(*arguments), np.float32, order="C")
    return b.constant(table)


def _roots(exponents: Array, n: int) -> Array:
    """`exp(-2πi * exponents / n)`, with exact zeros."""
    roots: Array = np.exp(exponents % n * (-2j * math.pi / n)).round(14)
    return roots


def _split_matrix(n: int, inverse: bool, rows: int, columns: int, row_step: int, column_step: int) -> Array:
    """The DFT's matrix on interleaved pairs. A step of 2 leaves out the imaginary parts of that side."""
    roots = _roots(np.outer(np.arange(n), np.arange(n) * (-1 if inverse else 1)), n)
    whole = np.kron(roots.real, np.eye(2)) + np.kron(roots.imag, np.array([[0, 1], [-1, 0]]))
    matrix = whole[::row_step, ::column_step][:rows, :columns]
    fractions, exponents = np.frexp(matrix)
    leading = np.ldexp(np.round(fractions * 2**11), exponents - 11)  # TF32 has 11 bits
    return np.concatenate([leading, matrix - leading, leading])


def _twiddles(first: int, second: int, part: int) -> Array:
    return _part(_roots(np.outer(np.arange(second), np.arange(first)), first * second), part)


def _chirp_part(n: int, part: int) -> Array:
    return _part(_roots(-(np.arange(n) ** 2), 2 * n), part)


def _response_part(n: int, m: int, part: int) -> Array:
    """The spectrum of the chirp, which wraps around, with the scale of the inverse transform."""
    distances = np.minimum(np.arange(m), m - np.arange(m))
    return _part(np.fft.fft(np.where(distances < n, _roots(-(distances**2), 2 * n), 0)) / m, part)


def _part(z: Array, part: int) -> Array:
    return z.imag if part else z.real
