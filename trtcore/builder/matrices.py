"""Small matrices, in the last two axes. [Matrices](matrices.md) gives the limits, and what singular ones give."""

from __future__ import annotations

import math

from trtcore.builder.control import Control
from trtcore.builder.core import Operand
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds, provably_at_most, size_min
from trtcore.ops.matrices import Cholesky, Householder, Lu, Reflect, Svd, TriangularSolve

_LONGEST_SIDE, _LONGEST_ITERATED_SIDE = 256, 64
_NOISE = 2.0**-22  # of a pivot, relative to the terms that were subtracted to give it
_LEAST_MATERIALISED_POWER = 8


class Matrices(Control):
    def identity(self, rows: Size, columns: Size | None = None, dtype: DType = DType.FLOAT32) -> Value:
        """NumPy's `eye`."""
        return self.cast(self.equal(self.diagonal_offsets(rows, rows if columns is None else columns), 0), dtype)

    def lu(self, x: Value) -> list[Value]:
        """With partial pivoting: L and U in one matrix, the row that each step swaps in, and the rows' final order."""
        packed, swaps, order = self.emit_all(Lu(), [self._matrix(x)])
        return [self.cast(packed, x.dtype), swaps, order]

    def solve_triangular(self, a: Value, right: Value, *, upper: bool, unit: bool = False) -> Value:
        """X of `a @ X = right`. It reads one triangle of a, and with `unit` takes the diagonal as 1."""
        a, right = self.promote(a, right)
        return self.cast(self.emit(TriangularSolve(upper, unit), self._matrix(a), self._widened(right)), a.dtype)

    def solve(self, a: Value, right: Value) -> list[Value]:
        """X of `a @ X = right`, and LAPACK's `info`: 0, or the number of the first zero pivot, and then X is NaN."""
        a, right = self.promote(a, right)
        packed, _, order = self.lu(self._square(a))
        if right.rank < 2:
            raise GraphError(f"the right side must be a matrix, not {right.type}")
        self.guards.equal(a.shape[-1], right.shape[-2], "the right side needs a row for each equation")
        spread, order = self.broadcast(self._widened(right), self.unsqueeze(order, -1))
        ordered = self.gather_elements(spread, order, -2)
        result = self.solve_triangular(
            packed, self.solve_triangular(packed, ordered, upper=False, unit=True), upper=True
        )
        # Whether the pivot of a singular matrix rounds to exactly 0 is luck, so one within its rounding error counts.
        terms = self.unary("abs", self.multiply(packed, self.move_axis(packed, -1, -2)))
        subtracted = self.reduce("sum", self.where(self.less(self.diagonal_offsets(*a.shape[-2:]), 0), terms, 0), -1)
        is_zero = self.less_equal(self.unary("abs", self._diagonal(packed)), self.multiply(subtracted, _NOISE))
        return self._checked(self.cast(result, a.dtype), is_zero)

    def inverse(self, x: Value) -> list[Value]:
        """The inverse and `info`, as from `solve`."""
        return self.solve(x, self.identity(self._square(x).shape[-1], dtype=x.dtype))

    def determinant(self, x: Value) -> Value:
        """NumPy's `det`."""
        return self.cast(self.reduce("prod", self._signed_pivots(x), -1), x.dtype)

    def log_determinant(self, x: Value) -> list[Value]:
        """NumPy's `slogdet`: the sign, and the logarithm of the magnitude."""
        pivots = self._signed_pivots(x)
        sign = self.reduce("prod", self.unary("sign", pivots), -1)
        logarithm = self.reduce("sum", self.unary("log", self.unary("abs", pivots)), -1)
        return [self.cast(sign, x.dtype), self.cast(logarithm, x.dtype)]

    def cholesky(self, x: Value, *, upper: bool = False) -> list[Value]:
        """The factor, from the same triangle of x, and `info`. If x is not positive definite, the factor is NaN."""
        wide = self._square(x)
        lower = self.emit(Cholesky(), self.move_axis(wide, -1, -2) if upper else wide)
        factor = self.cast(self.move_axis(lower, -1, -2) if upper else lower, x.dtype)
        pivots = self.power(self._diagonal(lower), 2)  # one within its rounding error of 0 fails too
        is_positive = self.greater(pivots, self.multiply(self._diagonal(wide), _NOISE))
        return self._checked(factor, self.logical_not(is_positive))

    def solve_cholesky(self, factor: Value, right: Value, *, upper: bool = False) -> Value:
        """X of `a @ X = right`, given a's Cholesky factor."""
        wide = self._square(factor)
        lower = self.move_axis(wide, -1, -2) if upper else wide
        halfway = self.solve_triangular(lower, right, upper=False)
        return self.cast(self.solve_triangular(self.move_axis(lower, -1, -2), halfway, upper=True), right.dtype)

    def matrix_power(self, x: Value, exponent: int) -> Value:
        """NumPy's `matrix_power`. A negative exponent inverts x."""
        if x.rank < 2:
            raise GraphError(f"a matrix needs two axes, and this is {x.type}")
        size = self.guards.equal(x.shape[-2], x.shape[-1], "the matrix must be square")
        if exponent < 0:
            return self.matrix_power(self.inverse(x)[0], -exponent)
        if exponent < 2:
            return x if exponent else self.broadcast_to(self.identity(size, dtype=x.dtype), x.shape)
        root = self.matrix_power(x, exponent // 2)
        root = self.materialise(root) if exponent >= _LEAST_MATERIALISED_POWER else root
        return self.matmul(self.matmul(root, root), x) if exponent % 2 else self.matmul(root, root)

    def householder(self, x: Value) -> list[Value]:
        """LAPACK's `geqrf`: R with the reflectors below it, and their scales."""
        return [self.cast(each, x.dtype) for each in self.emit_all(Householder(), [self._matrix(x)])]

    def reflect(self, packed: Value, scales: Value, x: Value, *, transposed: bool = False) -> Value:
        """`Q @ x` or `Q.T @ x`, for the Q that `householder` gave."""
        wide = self._matrix(packed)
        spread = self.broadcast_to(self._widened(x), (*packed.shape[:-2], *x.shape[-2:]))
        return self.cast(self.emit(Reflect(transposed), wide, self._widened(scales), spread), x.dtype)

    def singular_values(self, x: Value) -> Value:
        """From the largest down."""
        return self.cast(self._svd(x)[1][1], x.dtype)

    def symmetric_eigenvalues(self, x: Value) -> Value:
        """From the smallest up. Both triangles are read."""
        wide = self._square(x)
        if 0 in x.shape:
            return self.full(x.shape[:-1], 0, x.dtype)
        # With no eigenvalue left below 0, the singular vectors are eigenvectors.
        shift = self.reduce("max", self.reduce("sum", self.unary("abs", wide), -1, keepdim=True), -2, keepdim=True)
        vectors = self._svd(self.add(wide, self.multiply(shift, self.identity(x.shape[-1]))))[1][2]
        values = self.reduce("sum", self.multiply(vectors, self._product(wide, vectors)), -2)
        return self.cast(self.top_k(values, x.shape[-1], largest=False)[0], x.dtype)

    def pseudo_inverse(self, x: Value, relative: Operand, absolute: Operand = 0.0) -> Value:
        """NumPy's `pinv`. Singular values up to `absolute`, or to `relative` times the largest, count as 0."""
        is_wide, (scaled, values, vectors) = self._svd(x)
        largest = self.reduce("sum", self.slice(values, -1, 0, 1), -1)
        cutoff = self.unsqueeze(self.maximum(self.multiply(largest, relative), absolute), -1)
        inverses = self.unsqueeze(self.where(self.less_equal(values, cutoff), 0, self.unary("reciprocal", values)), -2)
        left = self.move_axis(self.multiply(scaled, inverses), -1, -2)
        result = self.cast(self._product(self.multiply(vectors, inverses), left), x.dtype)
        return self.move_axis(result, -1, -2) if is_wide else result

    def _matrix(self, x: Value, longest: int = _LONGEST_SIDE) -> Value:
        if x.rank < 2 or not x.dtype.is_float:
            raise GraphError(f"it needs a matrix of floats, not {x.type}")
        if (side := bounds(size_min(*x.shape[-2:]))[1]) > longest:
            raise UnsupportedFormError(f"the shorter side of its matrix can be {side}, and the limit is {longest}")
        return self._widened(x)

    def _square(self, x: Value) -> Value:
        wide = self._matrix(x)
        self.guards.equal(x.shape[-2], x.shape[-1], "the matrix must be square")
        return wide

    def _diagonal(self, x: Value) -> Value:
        return self.reduce("sum", self.where(self.equal(self.diagonal_offsets(*x.shape[-2:]), 0), x, 0), -1)

    def _signed_pivots(self, x: Value) -> Value:
        packed, swaps, _ = self.lu(self._square(x))
        pivots = self._diagonal(packed)
        return self.where(
            self.equal(swaps, self.iota(x.shape[-1], DType.INT32)), pivots, self.unary("negative", pivots)
        )

    def _checked(self, result: Value, has_failed: Value) -> list[Value]:
        passed = self.reduce("sum", self.equal(self.cumulative_sum(self.cast(has_failed, DType.INT32), -1), 0), -1)
        info = self.cast(self.where(self.less(passed, has_failed.shape[-1]), self.add(passed, 1), 0), DType.INT32)
        return [self.where(self.unsqueeze(self.equal(info, 0), (-2, -1)), result, math.nan), info]

    def _product(self, a: Value, b: Value) -> Value:
        """A matmul that neither TF32 nor half precision rounds."""
        return self.materialise(self.reduce("sum", self.multiply(self.unsqueeze(a, -1), self.unsqueeze(b, -3)), -2))

    def _svd(self, x: Value) -> tuple[bool, list[Value]]:
        """Whether it is of x's transpose, and the op's results."""
        wide, (rows, columns) = self._matrix(x, _LONGEST_ITERATED_SIDE), x.shape[-2:]
        is_wide = isinstance(rows, int) and provably_at_most(rows + 1, columns)
        is_wide = is_wide or (isinstance(rows, int) and not isinstance(columns, int))
        return is_wide, self.emit_all(Svd(), [self.move_axis(wide, -1, -2) if is_wide else wide])
