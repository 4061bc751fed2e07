"""fp16 convolutions as transposed ones, for which TensorRT-RTX has other kernels.

Those sum in float32 where a convolution's sum in half, and they stay fast when the shape is dynamic.
"""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, provably_equal
from trtcore.passes.accumulation import widens_convolution
from trtcore.passes.convolutions import CHANNEL_TILE, is_plain, strided

_FEWEST_INPUTS, _FEWEST_OUTPUTS = 32, 16
# From these channels on, TensorRT makes a 1x1 convolution a product, and often picks a slow kernel for it.
_WIDE_INPUTS, _WIDE_OUTPUTS = 384, 256


def transposed_where_faster(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    if not isinstance(node.op, ops.Conv) or not is_plain(node):
        return None
    outputs, inputs, *window = operands[1].type.shape_at({})
    is_wide = window == [1, 1] and node.op.strides == (1, 1) and inputs >= _WIDE_INPUTS and outputs >= _WIDE_OUTPUTS
    return transposed(b, node, operands) if is_wide or not operands[0].type.is_static else None


def transposed_for_its_sums(float32_sums: bool | None, b: Builder, node: Node, operands: list[Value]) -> Value | None:
    return transposed(b, node, operands) if widens_convolution(node, float32_sums) else None


def transposed(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not is_plain(node) or op.is_symbolic or op.dilations != (1, 1):
        return None
    x, weight, *bias = operands
    outputs, inputs, *window = weight.type.shape_at({})
    if x.dtype is not DType.FLOAT16 or inputs < _FEWEST_INPUTS or outputs < _FEWEST_OUTPUTS:
        return None
    # Unlike a convolution, a transposed one takes no dynamic channel axis.
    if inputs % CHANNEL_TILE != 0 or outputs % CHANNEL_TILE != 0 or not isinstance(x.shape[1], int):
        return None
    leading = [before for before, _ in op.padding]
    if window == [1, 1] and op.padding == ((0, 0),) * 2:
        x = strided(b, x, op.strides)
    elif op.strides == (2, 2) and all(isinstance(size, int) or provably_equal(size % 2, 0) for size in x.shape[2:]):
        # Zero taps make the padding before the window whole blocks.
        x, weight = (
            _blocks_as_channels(b, x),
            _blocks_as_channels(b, b.pad(weight, [(each % 2, 0) for each in leading])),
        )
        leading = [(each + 1) // 2 for each in leading]
    elif op.strides != (1, 1):
        return None
    sizes = zip(x.shape[2:], weight.shape[2:], leading, node.results[0].shape[2:], strict=True)
    cuts = [(taps - 1 - before, size + before - wanted) for size, taps, before, wanted in sizes]
    if not all(isinstance(cut, int) and cut >= 0 for pair in cuts for cut in pair):
        return None
    # Computed at once, since folding step by step would hold a copy for each step.
    taps = np.ascontiguousarray(b.known_contents(b.move_axis(b.flip(weight, (2, 3)), 0, 1)))
    return b.conv_transpose(x, taps, *bias, padding=cuts)


def _blocks_as_channels(b: Builder, x: Value) -> Value:
    """Each 2x2 block as one pixel, with the channels innermost as TensorRT holds them."""
    x = b.pad(x, [(0, size % 2 if isinstance(size, int) else 0) for size in x.shape[2:]])
    count, channels, height, width = x.shape
    blocks = b.reshape(b.move_axis(x, 1, 3), (count, height // 2, 2, width // 2, 2, channels))
    return b.move_axis(b.flatten(b.transpose(blocks, (0, 1, 3, 2, 4, 5)), 3, 5), 3, 1)
