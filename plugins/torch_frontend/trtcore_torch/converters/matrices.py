"""Inverses, solves and factorisations. Where torch raises for a matrix's values, the result is NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.sdk import (
    Builder,
    DType,
    Iterate,
    Operand,
    Size,
    UnsupportedFormError,
    Value,
    normalise_axis,
    product,
    provably_equal,
    size_max,
    size_min,
)
from trtcore_torch.converters.registry import converters, traced_node

converters.register("aten.linalg_det")(Builder.determinant)
converters.register("aten.linalg_slogdet")(Builder.log_determinant)
converters.register("aten.linalg_matrix_power", "aten.matrix_power")(Builder.matrix_power)
converters.register("aten.geqrf")(Builder.householder)


def _flipped(b: Builder, x: Value, is_flipped: bool = True) -> Value:
    return b.move_axis(x, -1, -2) if is_flipped else x


def _upper(b: Builder, x: Value) -> Value:
    return b.where(b.less(b.diagonal_offsets(*x.shape[-2:]), 0), 0, x)


@converters.register("aten.linalg_inv", "aten.inverse")
def inverse(b: Builder, x: Value) -> Value:
    return b.inverse(x)[0]


@converters.register("aten.linalg_inv_ex")
def inverse_and_info(b: Builder, x: Value, *, check_errors: bool) -> list[Value]:
    return b.inverse(x)


@converters.register("aten.linalg_solve_ex")
def solve_and_info(b: Builder, a: Value, right: Value, *, left: bool, check_errors: bool = False) -> list[Value]:
    is_batch_of_vectors = right.rank == a.rank - 1 and all(map(provably_equal, right.shape, a.shape))
    if right.rank == 1 or is_batch_of_vectors:
        result, info = b.solve(a, b.unsqueeze(right, -1))
        return [b.squeeze(result, -1), info]
    if right.rank == a.rank - 1 and provably_equal(right.shape[-1], a.shape[-1]) and a.rank == 3:
        b.guards.require(right.shape[0], "!=", a.shape[0], "torch would take the right side as a batch of vectors")
    result, info = b.solve(_flipped(b, a, not left), _flipped(b, right, not left))
    return [_flipped(b, result, not left), info]


@converters.register("aten.linalg_solve")
def solve(b: Builder, a: Value, right: Value, *, left: bool) -> Value:
    return solve_and_info(b, a, right, left=left)[0]


@converters.register("aten.linalg_tensorinv")
def tensor_inverse(b: Builder, x: Value, count: int) -> Value:
    first, second = x.shape[:count], x.shape[count:]
    return b.reshape(inverse(b, b.reshape(x, (product(first), product(second)))), (*second, *first))


@converters.register("aten.linalg_tensorsolve")
def tensor_solve(b: Builder, a: Value, right: Value, last_axes: Sequence[int] | None) -> Value:
    moved = [normalise_axis(axis, a.rank) for axis in last_axes or ()]
    a = b.transpose(a, [*(axis for axis in range(a.rank) if axis not in moved), *moved])
    size = product(a.shape[right.rank :])
    return b.reshape(b.solve(b.reshape(a, (size, size)), b.reshape(right, (size, 1)))[0], a.shape[right.rank :])


@converters.register("aten.logdet")
def log_determinant(b: Builder, x: Value) -> Value:
    sign, logarithm = b.log_determinant(x)
    return b.where(b.less(sign, 0), math.nan, logarithm)


@converters.register("aten.cholesky", "aten.linalg_cholesky")
def cholesky(b: Builder, x: Value, upper: bool) -> Value:
    return b.cholesky(x, upper=upper)[0]


@converters.register("aten.linalg_cholesky_ex")
def cholesky_and_info(b: Builder, x: Value, *, upper: bool, check_errors: bool) -> list[Value]:
    return b.cholesky(x, upper=upper)


@converters.register("aten.cholesky_solve")
def cholesky_solve(b: Builder, right: Value, factor: Value, upper: bool) -> Value:
    return b.solve_cholesky(factor, right, upper=upper)


@converters.register("aten.cholesky_inverse")
def cholesky_inverse(b: Builder, factor: Value, upper: bool) -> Value:
    return b.solve_cholesky(factor, b.identity(factor.shape[-1], dtype=factor.dtype), upper=upper)


@converters.register("aten.linalg_solve_triangular")
def solve_triangular(b: Builder, a: Value, right: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    a, right = _flipped(b, a, not left), _flipped(b, right, not left)
    return _flipped(b, b.solve_triangular(a, right, upper=upper == left, unit=unitriangular), not left)


@converters.register("aten.triangular_solve")
def triangular_solve(b: Builder, right: Value, a: Value, upper: bool, transposed: bool, unit: bool) -> list[Value]:
    result = b.solve_triangular(_flipped(b, a, transposed), right, upper=upper != transposed, unit=unit)
    return [result, b.broadcast_to(a, (*result.shape[:-2], *a.shape[-2:]))]


def _lu(b: Builder, x: Value, pivot: bool) -> list[Value]:
    if not pivot:
        raise UnsupportedFormError("only elimination with pivoting is supported")
    return b.lu(x)


@converters.register("aten.linalg_lu_factor_ex", "aten._lu_with_info")
def lu_and_info(b: Builder, x: Value, pivot: bool, check_errors: bool = False) -> list[Value]:
    packed, swaps, _ = _lu(b, x, pivot)
    is_zero = b.logical_and(b.equal(b.diagonal_offsets(*x.shape[-2:]), 0), b.equal(packed, 0))
    before = b.reduce("sum", b.equal(b.cumulative_sum(b.reduce("any", is_zero, -1), -1), 0), -1)
    info = b.cast(b.where(b.less(before, x.shape[-2]), b.add(before, 1), 0), DType.INT32)
    if check_errors:
        packed = b.where(b.unsqueeze(b.equal(info, 0), (-2, -1)), packed, math.nan)
    return [packed, b.add(swaps, 1), info]


@converters.register("aten.linalg_lu_factor")
def lu_factor(b: Builder, x: Value, *, pivot: bool) -> list[Value]:
    return lu_and_info(b, x, pivot, check_errors=True)[:2]


def _factors(b: Builder, packed: Value, order: Value) -> list[Value]:
    rows, steps = packed.shape[-2], size_min(*packed.shape[-2:])
    permutation = b.equal(b.unsqueeze(order, -2), b.unsqueeze(b.iota(rows, DType.INT32), 1))
    is_below = b.less(b.diagonal_offsets(rows, steps), 0)
    lower = b.where(is_below, b.narrow(packed, -1, 0, steps), b.identity(rows, steps, packed.dtype))
    return [b.cast(permutation, packed.dtype), lower, _upper(b, b.narrow(packed, -2, 0, steps))]


@converters.register("aten.linalg_lu")
def lu(b: Builder, x: Value, *, pivot: bool) -> list[Value]:
    packed, _, order = _lu(b, x, pivot)
    return _factors(b, packed, order)


def _row_order(b: Builder, packed: Value, pivots: Value) -> Value:
    """LAPACK's swaps count from 1. Each row's origin is traced back through them."""

    def undo(origin: Value, k: Value, pivot: Value) -> list[Value]:
        other = b.unsqueeze(b.subtract(pivot, 1), -1)
        return [b.where(b.equal(origin, k), other, b.where(b.equal(origin, other), k, origin))]

    rows = b.broadcast_to(b.iota(packed.shape[-2], DType.INT32), (*pivots.shape[:-1], packed.shape[-2]))
    steps = [Iterate(each, -1, reverse=True) for each in (b.iota(pivots.shape[-1], DType.INT32), pivots)]
    return rows if 0 in pivots.shape else b.clamp(b.loop(undo, [rows], iterate=steps)[0], 0, packed.shape[-2] - 1)


@converters.register("aten.lu_unpack")
def lu_unpack(b: Builder, packed: Value, pivots: Value, has_factors: bool, has_permutation: bool) -> list[Value]:
    results = zip(
        _factors(b, packed, _row_order(b, packed, pivots)), (has_permutation, has_factors, has_factors), strict=True
    )
    return [each if is_wanted else b.full((0,), 0, packed.dtype) for each, is_wanted in results]


@converters.register("aten.linalg_lu_solve")
def lu_solve(b: Builder, packed: Value, pivots: Value, right: Value, *, left: bool, adjoint: bool) -> Value:
    order, right = b.unsqueeze(_row_order(b, packed, pivots), -1), _flipped(b, right, not left)
    if adjoint == left:
        halfway = b.solve_triangular(_flipped(b, packed), right, upper=False)
        result, order = b.broadcast(b.solve_triangular(_flipped(b, packed), halfway, upper=True, unit=True), order)
        return _flipped(b, b.scatter_elements(result, order, result, -2), not left)
    right, order = b.broadcast(right, order)
    halfway = b.solve_triangular(packed, b.gather_elements(right, order, -2), upper=False, unit=True)
    return _flipped(b, b.solve_triangular(packed, halfway, upper=True), not left)


@converters.register("aten.linalg_qr")
def qr(b: Builder, x: Value, mode: str) -> list[Value]:
    packed, scales = b.householder(x)
    kept = x.shape[-2] if mode == "complete" else scales.shape[-1]
    q = b.full((0,), 0, x.dtype) if mode == "r" else b.reflect(packed, scales, b.identity(x.shape[-2], kept, x.dtype))
    return [q, _upper(b, b.narrow(packed, -2, 0, kept))]


@converters.register("aten.linalg_householder_product")
def householder_product(b: Builder, packed: Value, scales: Value) -> Value:
    return b.reflect(packed, scales, b.identity(packed.shape[-2], packed.shape[-1], packed.dtype))


@converters.register("aten.ormqr")
def times_q(b: Builder, packed: Value, scales: Value, x: Value, left: bool, transposed: bool) -> Value:
    return _flipped(b, b.reflect(packed, scales, _flipped(b, x, not left), transposed=transposed == left), not left)


def _only_values(values: Value, place: int) -> list[Any]:
    if any(user.users and user.args[1:] != (place,) for user in traced_node.get().users):
        raise UnsupportedFormError("only its values can be converted; the signs of its vectors are LAPACK's choice")
    return [*[None] * place, values]


def _symmetric(b: Builder, x: Value, is_upper: bool = False) -> Value:
    is_above = b.greater(b.diagonal_offsets(*x.shape[-2:]), 0)
    return b.where(is_above, _flipped(b, x, not is_upper), _flipped(b, x, is_upper))


@converters.register("aten._linalg_svd")
def singular_values(b: Builder, x: Value, is_full: bool, has_vectors: bool, *, driver: str | None) -> list[Any]:
    return _only_values(b.singular_values(x), 1)


@converters.register("aten._linalg_eigh")
def eigenvalues(b: Builder, x: Value, triangle: str, has_vectors: bool) -> list[Any]:
    return _only_values(b.symmetric_eigenvalues(_symmetric(b, x, triangle.upper() == "U")), 0)


@converters.register("aten.linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(b: Builder, x: Value, *, atol: Value | None, rtol: Value | None, hermitian: bool) -> Value:
    # In float64 too, since the engine's singular values have float32's noise.
    default = b.multiply(b.as_float(size_max(*x.shape[-2:])), float(np.finfo(np.float32).eps))
    relative: Operand = default if atol is None else b.where(b.greater(atol, 0), 0, default)
    relative, absolute = (b.tensor(each, x.dtype) for each in (rtol or relative, atol or 0.0))
    return b.pseudo_inverse(_symmetric(b, x) if hermitian else x, relative, absolute)


@converters.register("aten.eye")
def eye(b: Builder, rows: Size, columns: Size | None = None, *, dtype: DType) -> Value:
    return b.identity(rows, columns, dtype)
