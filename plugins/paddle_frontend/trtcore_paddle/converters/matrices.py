"""Inverses, solves and factorisations. Where Paddle raises for a matrix's values, the result is NaN."""

from __future__ import annotations

from trtcore.sdk import Builder, Value, provably_equal
from trtcore_paddle.converters.common import register


@register("inverse")
def inverse(b: Builder, x: Value) -> Value:
    return b.inverse(x)[0]


@register("solve")
def solve(b: Builder, a: Value, right: Value) -> Value:
    if right.rank == 1 or (right.rank == a.rank - 1 and all(map(provably_equal, right.shape, a.shape))):
        return b.squeeze(b.solve(a, b.unsqueeze(right, -1))[0], -1)
    if (a.rank, right.rank) == (3, 2) and provably_equal(right.shape[1], a.shape[1]):
        b.guards.require(right.shape[0], "!=", a.shape[0], "Paddle would take the right side as a batch of vectors")
    return b.solve(a, right)[0]


@register("det")
def determinant(b: Builder, x: Value) -> Value:
    return b.determinant(x)


@register("slogdet")
def log_determinant(b: Builder, x: Value) -> Value:
    return b.stack(b.log_determinant(x))


@register("cholesky")
def cholesky(b: Builder, x: Value, *, upper: bool) -> Value:
    return b.cholesky(x, upper=upper)[0]


@register("cholesky_solve")
def cholesky_solve(b: Builder, right: Value, factor: Value, *, upper: bool) -> Value:
    return b.solve_cholesky(factor, right, upper=upper)


@register("triangular_solve")
def triangular_solve(b: Builder, a: Value, right: Value, *, upper: bool, transpose: bool, unitriangular: bool) -> Value:
    a = b.move_axis(a, -1, -2) if transpose else a
    return b.solve_triangular(a, right, upper=upper != transpose, unit=unitriangular)


@register("matrix_power")
def matrix_power(b: Builder, x: Value, *, n: int) -> Value:
    return b.matrix_power(x, n)
