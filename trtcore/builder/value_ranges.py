"""The least and the most that a tensor's elements can be, as far as the ops that make it show."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.ir import DType, Value, bounds, product

Range = tuple[float, float]

_ANY: Range = -math.inf, math.inf
_DEEPEST = 10
_PICKS = ops.Reshape | ops.Transpose | ops.Broadcast | ops.Slice | ops.Gather | ops.GatherElements | ops.GatherND


def value_range(x: Value, depth: int = _DEEPEST) -> Range:
    """A float may be NaN besides."""
    if x.dtype in (DType.BOOL, DType.UINT8, DType.INT8):
        return x.dtype.limits
    low, high = _from_producer(x, depth - 1) if depth else _ANY
    lowest, highest = x.dtype.limits
    may_wrap = not x.dtype.is_float and math.isfinite(high - low) and not lowest <= low <= high <= highest
    return _ANY if may_wrap else (low, high)


def _from_producer(x: Value, depth: int) -> Range:
    if (node := x.producer) is None:
        return _ANY
    op, operands = node.op, node.operands
    match op:
        case ops.Constant(array) if array.size and np.isfinite(array).all():
            return float(array.min()), float(array.max())
        case ops.Sizes(sizes) if sizes:
            return min(bounds(each)[0] for each in sizes), max(bounds(each)[1] for each in sizes)
        case ops.Iota() | ops.CountUp():
            return 0, bounds(x.shape[0])[1]
        case ops.ArgExtreme(axis=axis):
            return 0, bounds(operands[0].shape[axis])[1] - 1
        case ops.Cast() if operands[0].dtype.is_float and not x.dtype.is_float:
            return -math.inf, _whole(value_range(operands[0], depth))[1]  # NaN becomes the lowest integer
        case ops.Cast() if not x.dtype.is_half:
            return _whole(value_range(operands[0], depth))
        case ops.Unary("floor" | "ceil" | "round"):
            return _whole(value_range(operands[0], depth))
        case ops.Activation("clip", low, high):
            return low, high
        case ops.Reduce("sum", axes):
            count = bounds(product(operands[0].shape[axis] for axis in axes))
            return _combined("multiply", value_range(operands[0], depth), count)
        case ops.Pad(mode="constant") | ops.Concat() | ops.Where():
            sources = operands[1:] if isinstance(op, ops.Where) else operands
            lows, highs = zip(*(value_range(each, depth) for each in sources), strict=True)
            return min(lows), max(highs)
        case ops.Binary("add" | "subtract" | "multiply" | "minimum" | "maximum" as kind):
            return _combined(kind, *(value_range(each, depth) for each in operands))
    if isinstance(op, _PICKS) or (isinstance(op, ops.Reduce) and op.kind in ("min", "max")):
        return value_range(operands[0], depth)
    return _ANY


def _whole(limits: Range) -> Range:
    return float(np.floor(limits[0])), float(np.ceil(limits[1]))


def _combined(kind: str, a: Range, b: Range) -> Range:
    if kind == "multiply":
        corners = [x * y if x and y else 0 for x in a for y in b]
        return min(corners), max(corners)
    if kind in ("minimum", "maximum"):
        pick = min if kind == "minimum" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    return (a[0] + b[0], a[1] + b[1]) if kind == "add" else (a[0] - b[1], a[1] - b[0])
