"""Variants of the half-precision convolutions whose own kernels leave most of the GPU idle."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Size, Value
from trtcore.passes.rewrite.patterns import Const, P, number_in, op_of
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.variants import profit

UNPADDED = ((0, 0), (0, 0))
_CONSTANT_PAD = P(ops.Pad, "source", Const("fill"), mode="constant")


def is_plain(node: Node) -> bool:
    """In two dimensions and one group, with constant half-precision weights that are not empty."""
    x, *parameters = node.operands
    is_constant = all(ops.constant_of(each) is not None and 0 not in each.shape for each in parameters)
    return x.rank == 4 and x.dtype.is_half and getattr(node.op, "groups", None) == 1 and is_constant


def _is_plain_and_static(node: Node) -> bool:
    return is_plain(node) and node.operands[0].type.is_static


@rule(
    P(ops.ConvTranspose, "x", "weight", ..., padding=UNPADDED, dilations=(1, 1), where=is_plain),
    check=lambda match: op_of(match.result, ops.ConvTranspose).strides == match["weight"].shape[2:],
    pays=profit.shuffled_upsampling,
)
def shuffled_upsampling(
    b: Builder, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value, match: Match
) -> Value:
    """A transposed convolution to few channels, whose windows do not overlap, as a 1x1 one and a pixel shuffle."""
    (count, _, rows, columns), (inputs, outputs, height, width) = x.shape, weight.shape
    taps = b.reshape(b.transpose(weight, (2, 3, 1, 0)), (height * width * outputs, inputs, 1, 1))
    blocks = b.conv(x, taps, *(b.tile(each, (height * width,)) for each in bias))
    pixels = b.transpose(b.reshape(blocks, (count, height, width, outputs, rows, columns)), (0, 3, 4, 1, 5, 2))
    return b.reshape(pixels, match.result.shape)


@rule(
    P(ops.Conv, "x", "weight", ..., padding=UNPADDED, where=is_plain),
    check=lambda match: match["x"].shape[2:] == match["weight"].shape[2:] == (1, 1),
    pays=profit.pixel_gemm,
)
def pixel_gemm(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value:
    """A convolution of a single pixel, as in squeeze-and-excitation and in classifiers, as a GEMM."""
    return b.unsqueeze(b.linear(b.flatten(x, 1), b.flatten(weight, 1), *bias), (2, 3))


@rule(
    P(ops.Conv, "x", "weight", ..., where=_is_plain_and_static),
    check=lambda match: match["weight"].shape[1] % profit.SPLIT_K_PARTS == 0,
    pays=profit.split_k,
)
def split_k(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value:
    """A convolution of many channels at few positions as the sum of a grouped one's parts, which run side by side."""
    count, (outputs, inputs, *window) = profit.SPLIT_K_PARTS, weight.shape
    groups = b.move_axis(b.reshape(weight, (outputs, count, inputs // count, *window)), 1, 0)
    parts = b.cast(b.emit(dataclasses.replace(op, groups=count), x, b.flatten(groups, 0, 1)), DType.FLOAT32)
    shifts = (b.cast(b.unsqueeze(each, (1, 2)), DType.FLOAT32) for each in bias)
    return b.cast(functools.reduce(b.add, [*b.split(parts, [outputs] * count, 1), *shifts]), x.dtype)


@rule(P(ops.Conv, "x", "weight", ..., where=_is_plain_and_static), pays=profit.im2col)
def im2col(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match) -> Value:
    """A deep window at few positions as a GEMM of its patches: as fast as split-K, and it accumulates in float32."""
    (count, outputs, rows, columns), (_, inputs, height, width) = match.result.shape, weight.type.shape_at({})
    pixels = b.pad(b.move_axis(x, 1, 3), [*op.padding, (0, 0)])
    strips = [b.narrow(pixels, 1, row * op.dilations[0], rows, op.strides[0]) for row in range(height)]
    taps = [b.narrow(each, 2, i * op.dilations[1], columns, op.strides[1]) for each in strips for i in range(width)]
    matrix = np.ascontiguousarray(b.known_contents(b.flatten(b.move_axis(weight, 1, 3), 1)))
    patches = b.reshape(b.concat(taps, 3), (count * rows * columns, inputs * height * width))
    return b.move_axis(b.reshape(b.linear(patches, matrix, *bias), (count, rows, columns, outputs)), 3, 1)


@rule(
    P(ops.Conv, "x", "weight", ..., strides=(1, 1), where=_is_plain_and_static),
    check=lambda match: match["weight"].shape[2:] != (1, 1),
    pays=profit.shifted_taps,
)
def shifted_taps(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match) -> Value:
    """A widely dilated or a thin convolution as one GEMM for all taps, and the sum of its shifted parts."""
    (_, outputs, rows, columns), (_, inputs, height, width) = match.result.shape, weight.type.shape_at({})
    matrix = np.ascontiguousarray(np.moveaxis(np.asarray(b.known_contents(weight)), (2, 3), (0, 1))).reshape(-1, inputs)
    parts = b.split(b.linear(b.move_axis(x, 1, 3), matrix), [outputs] * (height * width), 3)
    terms = [b.cast(each, DType.FLOAT32) for each in bias]
    for part, (row, column) in zip(parts, np.ndindex(height, width), strict=True):
        strip = b.narrow(b.pad(part, [*op.padding, (0, 0)]), 1, row * op.dilations[0], rows)
        terms.append(b.cast(b.narrow(strip, 2, column * op.dilations[1], columns), DType.FLOAT32))
    return b.move_axis(b.cast(functools.reduce(b.add, terms), x.dtype), 3, 1)


@rule(
    P(ops.Conv, "x", "weight", ..., strides=(1, 1), dilations=(1, 1), where=_is_plain_and_static),
    check=lambda match: match["weight"].shape[3] % 2 == 0,
    pays=profit.paired_columns,
)
def paired_columns(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value:
    """A stem's 16 channels fill half of the kernel's tile, so each pixel takes in the channels of the next one too."""
    outputs, inputs, height, width = weight.shape
    x, added = _before_zero_channels(x)  # TensorRT makes a slow kernel of two pads in a row
    pixels = b.pad(b.move_axis(x, 1, 3), [op.padding[1], added])
    pairs = b.move_axis(b.concat([b.slice(pixels, 2, 0, -1), b.slice(pixels, 2, 1)], 3), 3, 1)
    taps = b.flatten(b.move_axis(b.reshape(weight, (outputs, inputs, height, width // 2, 2)), 4, 1), 1, 2)
    return b.conv(pairs, taps, *bias, padding=[op.padding[0], (0, 0)], dilations=(1, 2))


def _before_zero_channels(x: Value) -> tuple[Value, tuple[Size, Size]]:
    found = _CONSTANT_PAD.match(x)
    if found is None or number_in(found["fill"]) != 0:
        return x, (0, 0)
    batch, channels, *sides = op_of(x, ops.Pad).padding
    return (found["source"], channels) if {batch, *sides} == {(0, 0)} else (x, (0, 0))


def strided(b: Builder, x: Value, strides: Sequence[int]) -> Value:
    """The pixels that a window of one pixel meets."""
    for axis, stride in enumerate(strides, 2):
        x = b.slice(x, axis, step=stride)
    return x
