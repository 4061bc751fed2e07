"""Other forms for the half-precision convolutions whose own kernels leave most of the GPU idle."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Size, Value
from trtcore.passes.rewrite.patterns import number_in
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants.means import IMAGE_MEANS

Form = Callable[[Builder, Node, list[Value]], Value | None]

CHANNEL_TILE = 8  # tensor cores take channels in multiples of this
_MOST_ROWS_AS_PRODUCT, _FEWEST_WEIGHTS_AS_PRODUCT = 8, 1 << 20
_PARTS, _MOST_POSITIONS_SPLIT, _LEAST_DEPTH_SPLIT, _LEAST_CHANNELS_SPLIT = 4, 256, 2048, 1024
_MOST_TAPS_GATHERED = 9
_PAIRED_CHANNELS, _FEWEST_POSITIONS_PAIRED = 16, 200_000


def reform_convolutions(graph: Graph, forms: Sequence[Form]) -> Graph:
    """Each node takes the first of the forms that fits it."""
    has_any = any(isinstance(node.op, ops.Conv | ops.ConvTranspose) or node.op in IMAGE_MEANS for node in graph.nodes)
    return remove_dead_code(_Reformer(forms).run(graph)) if has_any and forms else graph


class _Reformer(Rewriter):
    def __init__(self, forms: Sequence[Form]) -> None:
        super().__init__()
        self._forms = forms

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return next((found for form in self._forms if (found := form(self.b, node, operands)) is not None), None)


def shuffled_upsampling(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    """A transposed convolution to few channels, whose windows do not overlap, as a 1x1 one and a pixel shuffle."""
    if not isinstance(node.op, ops.ConvTranspose) or not is_plain(node):
        return None
    x, weight, *bias = operands
    (count, _, rows, columns), (inputs, outputs, height, width) = x.shape, weight.shape
    is_tiled = (node.op.strides, node.op.padding, node.op.dilations) == ((height, width), ((0, 0),) * 2, (1, 1))
    if not is_tiled or outputs % CHANNEL_TILE == 0:
        return None
    taps = b.reshape(b.transpose(weight, (2, 3, 1, 0)), (height * width * outputs, inputs, 1, 1))
    blocks = b.conv(x, taps, *(b.tile(each, (height * width,)) for each in bias))
    pixels = b.transpose(b.reshape(blocks, (count, height, width, outputs, rows, columns)), (0, 3, 4, 1, 5, 2))
    return b.reshape(pixels, node.results[0].shape)


def pixel_product(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    """A convolution of a single pixel, as in squeeze-and-excitation and in classifiers, as a matrix product."""
    if not isinstance(node.op, ops.Conv) or not is_plain(node) or not operands[0].type.is_static:
        return None
    x, weight, *bias = operands
    if any(each.shape[2:] != (1, 1) for each in (x, weight)) or node.op.padding != ((0, 0),) * 2:
        return None
    if _count(x, 1) > _MOST_ROWS_AS_PRODUCT and _count(weight) < _FEWEST_WEIGHTS_AS_PRODUCT:
        return None
    return b.unsqueeze(b.linear(b.flatten(x, 1), b.flatten(weight, 1), *bias), (2, 3))


def split_depth(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    """A convolution of many channels at few positions as the sum of a grouped one's parts, which run side by side."""
    if not isinstance(node.op, ops.Conv) or not is_plain(node) or not operands[0].type.is_static:
        return None
    (x, weight, *bias), result = operands, node.results[0]
    outputs, inputs, *window = weight.shape
    positions, depth = _count(result) // _count(weight, 1), _count(weight) // _count(weight, 1)
    narrows = node.op.strides == (1, 1) and _count(weight, 1) < depth
    is_deep = narrows and depth >= _LEAST_CHANNELS_SPLIT if window == [1, 1] else depth >= _LEAST_DEPTH_SPLIT
    if not is_deep or not 1 < positions <= _MOST_POSITIONS_SPLIT:
        return None
    if x.dtype is not DType.FLOAT16 or inputs % (_PARTS * CHANNEL_TILE) != 0 or outputs % CHANNEL_TILE != 0:
        return None
    groups = b.move_axis(b.reshape(weight, (outputs, _PARTS, inputs // _PARTS, *window)), 1, 0)
    parts = b.cast(b.emit(dataclasses.replace(node.op, groups=_PARTS), x, b.flatten(groups, 0, 1)), DType.FLOAT32)
    shifts = (b.cast(b.unsqueeze(each, (1, 2)), DType.FLOAT32) for each in bias)
    return b.cast(functools.reduce(b.add, [*b.split(parts, [outputs] * _PARTS, 1), *shifts]), x.dtype)


def patch_product(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    """A deep window at few positions as a product of its patches: as fast as `split_depth`, with float32 sums."""
    op = node.op
    if not isinstance(op, ops.Conv) or not is_plain(node) or not operands[0].type.is_static:
        return None
    (x, weight, *bias), result = operands, node.results[0]
    positions, depth = _count(result) // _count(weight, 1), _count(weight) // _count(weight, 1)
    height, width = weight.type.shape_at({})[2:]
    if x.dtype is not DType.FLOAT16 or depth < _LEAST_DEPTH_SPLIT or not 1 < height * width <= _MOST_TAPS_GATHERED:
        return None
    if not 1 < positions <= _MOST_POSITIONS_SPLIT:
        return None
    pixels, (count, _, rows, columns) = b.pad(b.move_axis(x, 1, 3), [*op.padding, (0, 0)]), result.shape
    strips = [b.narrow(pixels, 1, row * op.dilations[0], rows, op.strides[0]) for row in range(height)]
    taps = [b.narrow(each, 2, i * op.dilations[1], columns, op.strides[1]) for each in strips for i in range(width)]
    matrix = np.ascontiguousarray(b.known_contents(b.flatten(b.move_axis(weight, 1, 3), 1)))
    outputs = b.linear(b.reshape(b.concat(taps, 3), (positions, depth)), matrix, *bias)
    return b.move_axis(b.reshape(outputs, (count, rows, columns, -1)), 3, 1)


def paired_columns(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    """A stem's 16 channels fill half of the kernel's tile, so each pixel takes in the channels of the next one too."""
    if not isinstance(node.op, ops.Conv) or not is_plain(node) or not operands[0].type.is_static:
        return None
    x, weight, *bias = operands
    outputs, inputs, height, width = weight.shape
    if (inputs, width % 2, node.op.strides, node.op.dilations) != (_PAIRED_CHANNELS, 0, (1, 1), (1, 1)):
        return None
    if _count(x) < _FEWEST_POSITIONS_PAIRED * _PAIRED_CHANNELS:
        return None
    x, added = _before_zero_channels(x)  # TensorRT makes a slow kernel of two pads in a row
    pixels = b.pad(b.move_axis(x, 1, 3), [node.op.padding[1], added])
    pairs = b.move_axis(b.concat([b.slice(pixels, 2, 0, -1), b.slice(pixels, 2, 1)], 3), 3, 1)
    taps = b.flatten(b.move_axis(b.reshape(weight, (outputs, inputs, height, width // 2, 2)), 4, 1), 1, 2)
    return b.conv(pairs, taps, *bias, padding=[node.op.padding[0], (0, 0)], dilations=(1, 2))


def _before_zero_channels(x: Value) -> tuple[Value, tuple[Size, Size]]:
    pad = x.producer
    if pad is None or not isinstance(pad.op, ops.Pad) or pad.op.mode != "constant" or number_in(pad.operands[1]) != 0:
        return x, (0, 0)
    batch, channels, *sides = pad.op.padding
    return (pad.operands[0], channels) if {batch, *sides} == {(0, 0)} else (x, (0, 0))


def strided(b: Builder, x: Value, strides: Sequence[int]) -> Value:
    """The pixels that a window of one pixel meets."""
    for axis, stride in enumerate(strides, 2):
        x = b.slice(x, axis, step=stride)
    return x


def is_plain(node: Node) -> bool:
    """In two dimensions and one group, with constant half-precision weights that are not empty."""
    x, *parameters = node.operands
    is_constant = all(ops.constant_of(each) is not None and 0 not in each.shape for each in parameters)
    return x.rank == 4 and x.dtype.is_half and getattr(node.op, "groups", None) == 1 and is_constant


def _count(x: Value, axes: int | None = None) -> int:
    """Of the elements of a static value, along its first axes."""
    return math.prod(x.type.shape_at({})[:axes])
