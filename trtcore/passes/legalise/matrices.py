"""Factorisations and solves, as steps that each update the whole matrix under masks, and so keep its shape.

No step has a matmul, which would round to TF32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from trtcore import ops
from trtcore.builder import Builder, Iterate
from trtcore.builder.core import Operand
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Size, Value, size_min
from trtcore.ir.graph import infer_types
from trtcore.ops.matrices import Cholesky, Householder, Lu, MatrixOp, Reflect, Svd, TriangularSolve
from trtcore.passes.rewrite.rules import Rules

rules = Rules()
Step = int | Value
_MOST_UNROLLED = 4
_ORTHOGONAL = 2.0**-23  # the cosine below which two columns are left alone


def _repeat(
    b: Builder, count: Size, step: Callable[..., list[Value]], states: Sequence[Value], reverse: bool = False
) -> list[Value]:
    """The states after `step(k, *states)` for each k below `count`."""
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        for k in range(count)[:: -1 if reverse else 1]:
            states = list(map(b.materialise, step(k, *states)))
        return list(states)
    numbers = Iterate(b.iota(count, DType.INT32), reverse=reverse)
    return b.loop(lambda *values: list(map(b.materialise, step(values[-1], *values[:-1]))), states, iterate=[numbers])


def _at(b: Builder, x: Value, axis: int, k: Step) -> Value:
    return b.narrow(x, axis, k, 1) if isinstance(k, int) else b.gather(x, b.reshape(k, (1,)), axis)


def _numbers(b: Builder, x: Value) -> tuple[Value, Value]:
    """Of the rows and of the columns, shaped to broadcast."""
    return b.unsqueeze(b.iota(x.shape[-2], DType.INT32), 1), b.iota(x.shape[-1], DType.INT32)


def _sum_rows(b: Builder, x: Value) -> Value:
    return b.reduce("sum", x, -2, keepdim=True)


def _where(b: Builder, mask: Value, x: Operand, y: Operand) -> Value:
    """A mask that is the same throughout, as in a last step, is decided here: TensorRT fails to fold some."""
    known = ops.constant_of(mask)
    if known is None or known.any() != known.all():
        return b.where(mask, x, y)
    return b.broadcast(mask, *b.promote(x, y))[1 if known.all() else 2]


def _nonzero(b: Builder, x: Value) -> Value:
    return _where(b, b.equal(x, 0), 1, x)


@rules.on(Lu, Cholesky, TriangularSolve, Householder, Reflect, Svd)
def empty_matrices(b: Builder, op: MatrixOp, *operands: Value) -> Replacement:
    types = infer_types(op, operands, (), b.guards)
    if 0 not in types[0].shape:
        return None
    results = [b.full(each.shape, 0, each.dtype) for each in types]
    if isinstance(op, Lu):
        results[2] = b.broadcast_to(b.iota(types[2].shape[-1], DType.INT32), types[2].shape)
    return results


@rules.on(Lu)
def eliminate(b: Builder, op: Lu, x: Value) -> list[Value]:
    (rows, columns), count = _numbers(b, x), size_min(*x.shape[-2:])

    def step(k: Step, work: Value, swaps: Value, order: Value) -> list[Value]:
        column = _at(b, work, -1, k)
        size = _where(b, b.less(rows, k), -1, _where(b, b.unary("isnan", column), math.inf, b.unary("abs", column)))
        is_largest = b.equal(size, b.reduce("max", size, -2, keepdim=True))
        best = b.reduce("min", _where(b, is_largest, rows, x.shape[-2] - 1), -2, keepdim=True)

        def swapped(matrix: Value) -> tuple[Value, Value]:
            chosen = b.gather_elements(matrix, b.broadcast_to(best, (*best.shape[:-1], matrix.shape[-1])), -2)
            return _where(
                b, b.equal(rows, k), chosen, _where(b, b.equal(rows, best), _at(b, matrix, -2, k), matrix)
            ), chosen

        work, pivot_row = swapped(work)
        multipliers = b.divide(_at(b, work, -1, k), _nonzero(b, _at(b, pivot_row, -1, k)))
        reduced = _where(b, b.greater(columns, k), b.subtract(work, b.multiply(multipliers, pivot_row)), work)
        work = _where(b, b.greater(rows, k), _where(b, b.equal(columns, k), multipliers, reduced), work)
        return [work, _where(b, b.equal(b.iota(count, DType.INT32), k), b.squeeze(best, -1), swaps), swapped(order)[0]]

    first = [x, b.full((*x.shape[:-2], count), 0, DType.INT32), b.broadcast_to(rows, (*x.shape[:-1], 1))]
    packed, swaps, order = _repeat(b, count, step, first)
    return [packed, swaps, b.squeeze(order, -1)]


@rules.on(Cholesky)
def cholesky(b: Builder, op: Cholesky, x: Value) -> Value:
    rows, columns = _numbers(b, x)

    def step(k: Step, work: Value) -> list[Value]:
        column = _at(b, work, -1, k)
        pivot = _at(b, column, -2, k)
        root = _where(b, b.greater(pivot, 0), b.unary("sqrt", pivot), math.nan)
        column = _where(b, b.equal(rows, k), root, b.divide(column, root))
        outer = b.multiply(column, b.reshape(column, (*x.shape[:-2], 1, x.shape[-1])))
        return [_where(b, b.greater(columns, k), b.subtract(work, outer), _where(b, b.equal(columns, k), column, work))]

    return _where(b, b.greater(columns, rows), 0, _repeat(b, x.shape[-1], step, [x])[0])


@rules.on(TriangularSolve)
def substitute(b: Builder, op: TriangularSolve, a: Value, right: Value) -> Value:
    rows = _numbers(b, a)[0]

    def step(k: Step, work: Value) -> list[Value]:
        column, solved = _at(b, a, -1, k), _at(b, work, -2, k)
        solved = solved if op.unit else b.divide(solved, _at(b, column, -2, k))
        is_unsolved = b.less(rows, k) if op.upper else b.greater(rows, k)
        reduced = b.subtract(work, b.multiply(column, solved))
        return [_where(b, is_unsolved, reduced, _where(b, b.equal(rows, k), solved, work))]

    first = b.broadcast_to(right, op.infer(b.guards, a.type, right.type).shape)
    return _repeat(b, a.shape[-1], step, [first], reverse=op.upper)[0]


def _reflected(b: Builder, x: Value, column: Value, scale: Value, k: Step) -> Value:
    rows = _numbers(b, x)[0]
    vector = _where(b, b.greater(rows, k), column, b.cast(b.equal(rows, k), x.dtype))
    return b.subtract(x, b.multiply(b.multiply(vector, scale), _sum_rows(b, b.multiply(vector, x))))


@rules.on(Householder)
def triangularise(b: Builder, op: Householder, x: Value) -> list[Value]:
    (rows, columns), count = _numbers(b, x), size_min(*x.shape[-2:])

    def step(k: Step, work: Value, scales: Value) -> list[Value]:
        column = _at(b, work, -1, k)
        head, rest = _at(b, column, -2, k), _where(b, b.less(rows, k), 0, column)
        peak = _nonzero(b, b.reduce("max", b.unary("abs", rest), -2, keepdim=True))
        length = b.multiply(b.unary("sqrt", _sum_rows(b, b.power(b.divide(rest, peak), 2))), peak)
        is_done = b.equal(_sum_rows(b, _where(b, b.greater(rows, k), b.unary("abs", column), 0)), 0)
        is_negative = b.logical_or(b.less(head, 0), b.less(b.unary("reciprocal", head), 0))  # -0.0 too, as in LAPACK
        diagonal = _where(b, is_done, head, _where(b, is_negative, length, b.unary("negative", length)))
        scale = b.divide(b.subtract(diagonal, head), _nonzero(b, diagonal))
        vector = b.divide(column, _nonzero(b, b.subtract(head, diagonal)))
        stored = _where(b, b.greater(rows, k), vector, _where(b, b.equal(rows, k), diagonal, column))
        later = _reflected(b, work, vector, scale, k)
        return [
            _where(b, b.greater(columns, k), later, _where(b, b.equal(columns, k), stored, work)),
            _where(b, b.equal(b.iota(count, DType.INT32), k), b.squeeze(scale, -1), scales),
        ]

    return _repeat(b, count, step, [x, b.full((*x.shape[:-2], count), 0, x.dtype)])


@rules.on(Reflect)
def reflect(b: Builder, op: Reflect, packed: Value, scales: Value, x: Value) -> Value:
    def step(k: Step, work: Value) -> list[Value]:
        return [_reflected(b, work, _at(b, packed, -1, k), b.unsqueeze(_at(b, scales, -1, k), -1), k)]

    return _repeat(b, scales.shape[-1], step, [x], reverse=not op.transposed)[0]


@rules.on(Svd)
def jacobi(b: Builder, op: Svd, x: Value) -> list[Value]:
    """One-sided Jacobi: disjoint pairs of columns are rotated at once, and change partners as in a round robin."""
    height, width = x.shape[-2:]
    assert isinstance(width, int)
    pairs = (width + 1) // 2
    magnitudes = b.flatten(b.unary("abs", x), -2)
    is_finite = b.unsqueeze(b.reduce("all", b.less(magnitudes, math.inf), -1, keepdim=True), -1)
    peak = b.unsqueeze(_nonzero(b, b.reduce("max", magnitudes, -1, keepdim=True)), -1)
    identity = b.full((*x.shape[:-2], width, width), b.equal(b.diagonal_offsets(width, width), 0), x.dtype)
    work = b.pad(b.concat([_where(b, is_finite, b.divide(x, peak), 0), identity], -2), [(0, width % 2)])
    ring = [*range(1, pairs), *range(2 * pairs - 1, pairs - 1, -1)]
    moves = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    seats = b.constant([moves.get(seat, 0) for seat in range(2 * pairs)], DType.INT32)

    def step(k: Step, work: Value) -> list[Value]:
        left, right = b.split(work, [pairs, pairs], -1)
        first, second, mixed = (
            _sum_rows(b, b.multiply(b.narrow(one, -2, 0, height), b.narrow(other, -2, 0, height)))
            for one, other in ((left, left), (right, right), (left, right))
        )
        cotangent = b.divide(b.subtract(second, first), b.multiply(_nonzero(b, mixed), 2))
        root = b.unary("sqrt", b.add(b.multiply(cotangent, cotangent), 1))
        tangent = b.unary(
            "reciprocal", _where(b, b.less(cotangent, 0), b.subtract(cotangent, root), b.add(cotangent, root))
        )
        is_oblique = b.greater(
            b.unary("abs", mixed), b.multiply(b.unary("sqrt", b.multiply(first, second)), _ORTHOGONAL)
        )
        tangent = _where(b, is_oblique, tangent, 0)
        secant = b.unary("sqrt", b.add(b.multiply(tangent, tangent), 1))
        # As corrections, so that a cosine that rounds to 1 does not lengthen the columns at every step.
        sine, half = b.divide(tangent, secant), b.divide(tangent, b.add(secant, 1))
        turned = [
            b.subtract(left, b.multiply(sine, b.add(right, b.multiply(half, left)))),
            b.add(right, b.multiply(sine, b.subtract(left, b.multiply(half, right)))),
        ]
        return [b.gather(b.concat(turned, -1), seats, -1)]

    # Whole sweeps bring each column back to its seat.
    sweeps = 0 if width == 1 else 2 + 2 * width.bit_length()
    work = b.narrow(_repeat(b, sweeps * len(ring), step, [work])[0], -1, 0, width)
    values, order = b.top_k(b.unary("sqrt", _sum_rows(b, b.power(b.narrow(work, -2, 0, height), 2))), width)
    scaled, vectors = b.split(b.gather_elements(work, b.broadcast_to(order, work.shape), -1), [height, width], -2)
    scaled, values, vectors = (
        _where(b, is_finite, each, math.nan) for each in (b.multiply(scaled, peak), b.multiply(values, peak), vectors)
    )
    return [scaled, b.squeeze(values, -2), vectors]
