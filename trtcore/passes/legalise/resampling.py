"""Resizing and adaptive pooling, as gathers wherever TensorRT's own layers would sample other places."""

from __future__ import annotations

import functools

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Size, Value, ceil_divide, provably_at_most, provably_equal, size_max, size_min
from trtcore.passes.rewrite.idioms import along, in_float32
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import Workaround

rules = Rules()
# Their reciprocals are exact, so a position cannot round to the other side of a pixel's edge.
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)


@rules.on(ops.Resize)
def resize(b: Builder, op: ops.Resize, x: Value) -> Replacement:
    if _is_native(op, x):
        return None
    if x.dtype.is_half and op.mode != "nearest":
        return in_float32(b, op, x)
    return resize_by_gathers(b, op, x)


def resize_by_gathers(b: Builder, op: ops.Resize, x: Value) -> Value:
    for index, size in enumerate(op.sizes):
        axis = x.rank - len(op.sizes) + index
        x = _interpolate(b, op.mode, x, axis, _positions(b, op, x.shape[axis], size, index))
    return x


def _is_native(op: ops.Resize, x: Value) -> bool:
    if op.mode == "cubic" or not x.dtype.is_float or len(op.sizes) > min(3, x.rank - 2):
        return False
    for index, (length, size) in enumerate(zip(x.shape[-len(op.sizes) :], op.sizes, strict=True)):
        factor = next((each for each in _EXACT_FACTORS if provably_equal(length * each, size)), None)
        if op.scales and op.scales[index] != factor:
            return False
        if op.mode == "nearest" and (factor is None or op.coordinates == "align_corners"):
            return False
        # After a resize that skips rows, another of the same tensor finds zeros in them.
        least = size_max(length, 2) if Workaround.SKIPPED_ROWS.is_needed else 2
        if op.mode == "linear" and not provably_at_most(least, size):
            return False
    return True


def _positions(b: Builder, op: ops.Resize, length: Size, size: Size, index: int) -> Value:
    steps = b.iota(size, DType.FLOAT32)
    if op.coordinates == "align_corners":
        positions = b.multiply(steps, b.divide(length - 1, size_max(size - 1, 1)))
        return b.add(positions, 0.5) if op.mode == "nearest" else positions
    ratio = 1 / op.scales[index] if op.scales else b.divide(length, size)
    if op.coordinates == "asymmetric":
        return b.multiply(steps, ratio)
    centres = b.multiply(b.add(steps, 0.5), ratio)
    return centres if op.mode == "nearest" else b.subtract(centres, 0.5)


def _interpolate(b: Builder, mode: str, x: Value, axis: int, positions: Value) -> Value:
    floor = b.unary("floor", positions)

    def read(offset: int) -> Value:
        return b.gather(x, b.clamp(b.add(b.cast(floor, DType.INT32), offset), 0, x.shape[axis] - 1), axis)

    if mode == "nearest":
        return read(0)
    fraction = along(b, b.subtract(positions, floor), axis, x.rank)
    if mode == "linear":
        weights = {0: b.subtract(1, fraction), 1: fraction}
    else:
        weights = {
            offset: b.cubic_weight(b.unary("abs", b.subtract(fraction, offset)), offset in (0, 1))
            for offset in (-1, 0, 1, 2)
        }
    return functools.reduce(b.add, (b.multiply(read(offset), weight) for offset, weight in weights.items()))


@rules.on(ops.AdaptivePool)
def adaptive_pool(b: Builder, op: ops.AdaptivePool, x: Value) -> Value:
    kind = "max" if op.kind == "adaptive_max" else "mean"
    sizes = dict(enumerate(op.sizes, x.rank - len(op.sizes)))
    x = b.reduce(kind, x, [axis for axis, size in sizes.items() if size == 1], keepdim=True)
    for axis, size in sizes.items():
        if provably_equal(x.shape[axis], size):
            continue
        if provably_equal(x.shape[axis] % size, 0):
            x = b.reduce(
                kind, b.reshape(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :])), axis + 1
            )
        else:
            x = _pool_uneven_windows(b, kind, x, axis, size)
    return x


def _pool_uneven_windows(b: Builder, kind: str, x: Value, axis: int, size: Size) -> Value:
    length, steps = x.shape[axis], b.unsqueeze(b.iota(size), 1)
    starts = b.floor_divide(b.multiply(steps, length), size)
    lasts = b.floor_divide(b.subtract(b.multiply(b.add(steps, 1), length), 1), size)
    positions = b.add(starts, b.iota(size_min(ceil_divide(length, size) + 1, length)))
    windows = b.gather(x, b.minimum(positions, lasts), axis)
    if kind == "max":
        return b.reduce("max", windows, axis + 1)
    inside = along(b, b.less_equal(positions, lasts), axis, x.rank)
    total = b.reduce("sum", b.where(inside, b.cast(windows, DType.FLOAT32), 0), axis + 1)
    return b.cast(b.divide(total, b.reduce("sum", inside, 1)), x.dtype)
