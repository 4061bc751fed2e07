"""Depthwise convolution with its bias and activation, channels last. It accumulates in float32."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Node, Size, Value, bounds, ceil_divide, dims_in, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.activations import activated, titled, widened
from trtcore.kernels.source import MOST_INDEXED, buffer, cuda_source, emit_kernel

_THREADS = 128
_MOST_TAPS = 49  # which have to fit in registers
_ENOUGH_THREADS = 1 << 15  # to fill a large GPU
_MOST_SUMS = 56  # of a thread


def is_supported(node: Node) -> bool:
    op, (x, weight, *bias) = node.op, node.operands
    if not isinstance(op, ops.Conv) or x.rank != 4 or not x.dtype.is_half or op.is_symbolic:
        return False
    if any(ops.constant_of(each) is None for each in (weight, *bias)):
        return False
    is_depthwise = op.groups == x.shape[1] == weight.shape[0] and op.groups % 2 == 0
    is_plain = op.dilations == (1, 1) and op.strides in ((1, 1), (2, 2))
    fits = all(
        bounds(product(y.shape[1:]))[0] > 0 and 0 < bounds(y.type.element_count)[1] <= MOST_INDEXED
        for y in (x, *node.results)
    )
    return is_depthwise and is_plain and fits and math.prod(weight.type.shape_at({})[2:]) <= _MOST_TAPS


def depthwise(
    b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, activation: str, reason: str = ""
) -> Value:
    (batch, _, height, width), window = x.shape, weight.type.shape_at({})[2:]
    _, _, rows, columns = op.infer(b.guards, x.type, weight.type).shape
    vector, tile_h, tile_w = _tile(window, op.strides[0], op.groups, batch, rows, columns)
    source = cuda_source(
        "depthwise.cu",
        x.dtype,
        threads=_THREADS,
        channels=op.groups,
        v=vector,
        tile_h=tile_h,
        tile_w=tile_w,
        window_h=window[0],
        window_w=window[1],
        stride=op.strides[0],
        pad_top=resolve(op.padding[0][0], {}),
        pad_left=resolve(op.padding[1][0], {}),
        activation=activation,
    )
    threads = product((batch, ceil_divide(rows, tile_h), ceil_divide(columns, tile_w), op.groups // vector))
    arguments = *map(buffer, range(4)), *(Argument("int32", size) for size in (batch, height, width, rows, columns))
    launch = Launch("cuda", source, "depthwise", (ceil_divide(threads, _THREADS),), (_THREADS,), arguments)

    def meaning(pixels: Value, taps: Value, shift: Value) -> list[Value]:
        image, kernel, shift = widened(b, b.move_axis(pixels, 3, 1), b.unsqueeze(b.move_axis(taps, 2, 0), 1), shift)
        return [b.move_axis(b.cast(activated(b, activation, b.emit(op, image, kernel, shift)), x.dtype), 1, 3)]

    taps = b.constant(np.ascontiguousarray(np.moveaxis(np.asarray(ops.constant_of(weight))[:, 0], 0, 2)))
    operands = b.move_axis(x, 1, 3), taps, *(bias or [b.constant(np.zeros(op.groups), x.dtype)])
    (result,) = emit_kernel(b, titled("depthwise convolution", activation), [launch], operands, meaning, reason)
    return b.move_axis(result, 3, 1)


def _tile(window: tuple[int, ...], stride: int, channels: int, *sizes: Size) -> tuple[int, int, int]:
    """A thread's channels, rows and columns: as many as its registers hold, unless that leaves too few threads."""
    optimum = {dim.name: dim.optimum for dim in dims_in(*sizes)}
    batch, rows, columns = (resolve(size, optimum) for size in sizes)
    vector = 4 if math.prod(window) <= 9 and channels % 4 == 0 else 2
    tile_w = min(7 if columns % 7 == 0 and (stride == 1 or vector == 2) else 4, columns)
    is_square = math.prod(window) == _MOST_TAPS and stride == 1 and tile_w == 7 and rows % 7 == 0
    tile_h = 7 if is_square else min(_MOST_SUMS // (vector * tile_w), 4, rows)
    while batch * rows * columns * channels < _ENOUGH_THREADS * vector * tile_h * tile_w and tile_h * tile_w > 2:
        tile_h, tile_w = (tile_h // 2, tile_w) if tile_h > 1 else (1, (tile_w + 1) // 2)
    return vector, tile_h, tile_w
