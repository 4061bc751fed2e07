"""Pools of integers, from shifted slices. TensorRT pools only floats, which would round large values."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtcore import ops
from trtcore.builder.materialising import Materialising
from trtcore.ir import DType, TensorType, Value, product

_MOST_FUSED_TAPS = 32


def pool_integers(b: Materialising, op: ops.Pool, x: Value, divisor: int | None = None) -> Value:
    if op.kind == "max_pool":
        return _slid(b, op, x, b.maximum, int(x.dtype.limits[0]))
    sums = _slid(b, op, b.cast(x, DType.INT64), b.add, 0)
    if divisor is not None or op.counts_padding:
        return b.cast(b.truncate_divide(sums, product(op.window) if divisor is None else divisor), x.dtype)
    counts = _slid(b, op, b.full((1, 1, *x.shape[2:]), 1), b.add, 0)
    return b.cast(b.truncate_divide(sums, b.maximum(counts, 1)), x.dtype)


def _slid(b: Materialising, op: ops.Pool, x: Value, combine: Callable[[Value, Value], Value], neutral: int) -> Value:
    """Runs of taps double in length, and a window is the runs that the bits of its size name."""
    shape = op.infer(b.guards, TensorType(DType.FLOAT32, x.shape)).shape
    x, is_large = b.pad(x, op.padding, value=neutral), math.prod(op.window) > _MOST_FUSED_TAPS
    for axis, (size, stride, gap) in enumerate(zip(op.window, op.strides, op.dilations, strict=True), 2):
        runs = x
        for bit in range(size.bit_length()):
            if bit:
                shift = gap << (bit - 1)
                length = runs.shape[axis] - shift
                runs = combine(b.narrow(runs, axis, 0, length), b.narrow(runs, axis, shift, length))
                runs = b.materialise(runs) if is_large and bit % 2 == 0 else runs
            if size >> bit & 1:
                covered = size % (1 << bit)
                part = b.narrow(runs, axis, covered * gap, shape[axis], stride)
                x = combine(x, part) if covered else part
    return x
