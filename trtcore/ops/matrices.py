"""Factorisations and triangular solves of the matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, Size, TensorType, size_min
from trtcore.ops.rules import broadcast_shapes, need, need_floats


class MatrixOp(Op):
    """Half precision never narrows one of these."""

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=results[0].element_count * size_min(*operands[0].shape[-2:]))


def _sides(*matrices: TensorType) -> tuple[Size, Size]:
    """The first one's rows and columns."""
    need_floats(*matrices)
    need(all(each.rank >= 2 for each in matrices), "a matrix needs two axes")
    return matrices[0].shape[-2], matrices[0].shape[-1]


def _stacked(x: Array) -> Array:
    """A copy with one batch axis."""
    return x.reshape(int(np.prod(x.shape[:-2])), *x.shape[-2:]).copy()


@dataclass(frozen=True)
class Lu(MatrixOp):
    """Elimination with partial pivoting. It gives L below the diagonal and U from it on, the row that each step
    swaps in, and the row of the operand that each row came from.
    """

    name = "lu"

    def infer(self, guards: Guards, x: TensorType) -> list[TensorType]:
        rows, columns = _sides(x)
        return [x, *(TensorType(DType.INT32, (*x.shape[:-2], size)) for size in (size_min(rows, columns), rows))]

    def evaluate(self, x: Array) -> list[Array]:
        work, batch, steps = _stacked(x), x.shape[:-2], min(x.shape[-2:])
        every, swaps = np.arange(len(work)), np.zeros((len(work), steps), np.int32)
        order = np.tile(np.arange(x.shape[-2], dtype=np.int32), (len(work), 1))
        for k in range(steps):
            swaps[:, k] = best = k + np.abs(work[:, k:, k]).argmax(1)
            for rows in (work, order):
                rows[every, best], rows[:, k] = rows[:, k].copy(), rows[every, best]
            work[:, k + 1 :, k] /= np.where(work[:, k, k] == 0, 1, work[:, k, k])[:, None]
            work[:, k + 1 :, k + 1 :] -= work[:, k + 1 :, k, None] * work[:, None, k, k + 1 :]
        return [work.reshape(x.shape), swaps.reshape(*batch, steps), order.reshape(x.shape[:-1])]


@dataclass(frozen=True)
class Cholesky(MatrixOp):
    """The lower factor, from the lower triangle. It is NaN from the first pivot that is not positive."""

    name = "cholesky"

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        guards.equal(*_sides(x), "the matrix must be square")
        return x

    def evaluate(self, x: Array) -> Array:
        work = x.copy()
        for k in range(x.shape[-1]):
            work[..., k, k] = np.sqrt(np.where(work[..., k, k] > 0, work[..., k, k], np.nan))
            work[..., k + 1 :, k] /= work[..., k, k, None]
            work[..., k + 1 :, k + 1 :] -= work[..., k + 1 :, k, None] * work[..., None, k + 1 :, k]
        return np.tril(work)


@dataclass(frozen=True)
class TriangularSolve(MatrixOp):
    """X of `A @ X = B`. It reads one triangle of A, and with `unit` takes the diagonal as 1. Batches broadcast."""

    name = "triangular_solve"
    upper: bool
    unit: bool

    def infer(self, guards: Guards, a: TensorType, right: TensorType) -> TensorType:
        size = guards.equal(*_sides(a, right), "the matrix must be square")
        guards.equal(size, right.shape[-2], "the right side needs a row for each equation")
        return right.with_shape((*broadcast_shapes(guards, a.shape[:-2], right.shape[:-2]), *right.shape[-2:]))

    def evaluate(self, a: Array, right: Array) -> Array:
        batch = np.broadcast_shapes(a.shape[:-2], right.shape[:-2])
        work = np.broadcast_to(right, (*batch, *right.shape[-2:])).copy()
        for k in range(a.shape[-1])[:: -1 if self.upper else 1]:
            unsolved = slice(k) if self.upper else slice(k + 1, None)
            work[..., k, :] /= 1 if self.unit else a[..., k, k, None]
            work[..., unsolved, :] -= a[..., unsolved, k, None] * work[..., None, k, :]
        return work


@dataclass(frozen=True)
class Householder(MatrixOp):
    """QR as LAPACK stores it: R from the diagonal on with the reflectors below it, and the reflectors' scales."""

    name = "householder"

    def infer(self, guards: Guards, x: TensorType) -> list[TensorType]:
        steps = size_min(*_sides(x))
        return [x, x.with_shape((*x.shape[:-2], steps))]

    def evaluate(self, x: Array) -> list[Array]:
        packed, scales = np.linalg.qr(x, "raw")
        return [packed.mT, scales]


@dataclass(frozen=True)
class Reflect(MatrixOp):
    """`Q @ x`, or `Q.T @ x`, for the Q of `Householder`'s results. The three operands have one batch shape."""

    name = "reflect"
    transposed: bool

    def infer(self, guards: Guards, packed: TensorType, scales: TensorType, x: TensorType) -> TensorType:
        rows, columns = _sides(packed, x)
        need(scales.rank == packed.rank - 1, "each matrix needs a vector of scales")
        guards.same_type(scales, packed.with_shape((*packed.shape[:-2], scales.shape[-1])), "the batches must match")
        guards.require(scales.shape[-1], "<=", size_min(rows, columns), "each scale needs a reflector")
        guards.same_type(x, packed.with_shape((*packed.shape[:-1], x.shape[-1])), "the batches and rows must match")
        return x

    def evaluate(self, packed: Array, scales: Array, x: Array) -> Array:
        vectors = np.tril(packed, -1) + np.eye(*packed.shape[-2:], dtype=x.dtype)
        for k in range(scales.shape[-1])[:: 1 if self.transposed else -1]:
            vector = vectors[..., k, None]
            x = x - scales[..., k, None, None] * vector * (vector.mT @ x)
        return x


@dataclass(frozen=True)
class Svd(MatrixOp):
    """`x @ V`, the singular values from the largest down, and V, of a matrix with no more columns than rows.

    The signs of the columns are open. All is NaN for a matrix that is not finite.
    """

    name = "svd"

    def infer(self, guards: Guards, x: TensorType) -> list[TensorType]:
        rows, columns = _sides(x)
        need(isinstance(columns, int), "the shorter side must be fixed")
        guards.require(columns, "<=", rows, "the fixed side of the matrix must be the shorter one")
        return [x, x.with_shape((*x.shape[:-2], columns)), x.with_shape((*x.shape[:-2], columns, columns))]

    def evaluate(self, x: Array) -> list[Array]:
        is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
        left, values, right = np.linalg.svd(np.where(is_finite, x, 0), full_matrices=False)
        scaled, row, vectors = (
            np.where(is_finite, each, np.nan) for each in (left * values[..., None, :], values[..., None, :], right.mT)
        )
        return [scaled, row[..., 0, :], vectors]
