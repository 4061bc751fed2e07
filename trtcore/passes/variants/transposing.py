"""fp16 convolutions as transposed ones, for which TensorRT-RTX has other kernels.

Those sum in float32 where a convolution's sum in half, and they stay fast when the shape is dynamic.
"""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, provably_equal
from trtcore.passes.precision.accumulation import wants_float32_sums
from trtcore.passes.variants.convolutions import CHANNEL_TILE, is_plain, strided

_FEWEST_INPUTS, _FEWEST_OUTPUTS = 32, 16  # of a group; with fewer, the transposed kernels are slow
# From these channels on, TensorRT makes a 1x1 convolution a product, and often picks a slow kernel for it.
_WIDE_INPUTS, _WIDE_OUTPUTS = 384, 256


def transposed_where_faster(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    if not isinstance(node.op, ops.Conv) or not is_plain(node) or node.op.dilations != (1, 1):
        return None
    outputs, inputs, *window = operands[1].type.shape_at({})
    if inputs % CHANNEL_TILE != 0 or outputs % CHANNEL_TILE != 0 or outputs < _FEWEST_OUTPUTS:
        return None
    is_wide = window == [1, 1] and node.op.strides == (1, 1) and inputs >= _WIDE_INPUTS and outputs >= _WIDE_OUTPUTS
    return _transposed(b, node, *operands) if is_wide or not operands[0].type.is_static else None


def transposed_for_its_sums(float32_sums: bool | None, b: Builder, node: Node, operands: list[Value]) -> Value | None:
    return _transposed(b, node, *operands) if wants_float32_sums(node, float32_sums) else None


def _transposed(b: Builder, node: Node, x: Value, weight: Value, *bias: Value) -> Value | None:
    op = node.op
    assert isinstance(op, ops.Conv)
    # Unlike a convolution, a transposed one takes no dynamic channel axis.
    if op.is_symbolic or x.dtype is not DType.FLOAT16 or not isinstance(x.shape[1], int):
        return None
    outputs, inputs, *window = weight.type.shape_at({})
    if inputs < _FEWEST_INPUTS or not outputs or any(ops.constant_of(each) is None for each in (weight, *bias)):
        return None
    if op.groups > 1 and (inputs % CHANNEL_TILE != 0 or outputs // op.groups % _FEWEST_OUTPUTS != 0):
        return None
    leading = [before for before, _ in op.padding]
    is_even = all(isinstance(size, int) or provably_equal(size % 2, 0) for size in x.shape[2:])
    if set(window) == {1} and set(op.padding) == {(0, 0)}:
        x = strided(b, x, op.strides)
    elif (op.strides, op.dilations, op.groups) == ((2, 2), (1, 1), 1) and is_even:
        # Zero taps make the padding before the window whole blocks.
        x, weight = (_blocks_as_channels(b, each) for each in (x, b.pad(weight, [(each % 2, 0) for each in leading])))
        leading = [(each + 1) // 2 for each in leading]
    elif set(op.strides) != {1}:
        return None
    sizes = zip(x.shape[2:], weight.shape[2:], op.dilations, leading, node.results[0].shape[2:], strict=True)
    cuts = [(gap * (taps - 1) - before, size + before - wanted) for size, taps, gap, before, wanted in sizes]
    if not all(isinstance(cut, int) and cut >= 0 for pair in cuts for cut in pair):
        return None
    # Computed at once, since folding step by step would hold a copy for each step.
    kernel, *shifts = (np.asarray(b.known_contents(each)) for each in (weight, *bias))
    if added := max(_FEWEST_OUTPUTS - outputs, 0):
        kernel, *shifts = (np.pad(each, [(0, added)] + [(0, 0)] * (each.ndim - 1)) for each in (kernel, *shifts))
        bias = tuple(map(b.constant, shifts))
    groups = np.flip(kernel, tuple(range(2, x.rank))).reshape(op.groups, -1, *kernel.shape[1:])
    taps = np.ascontiguousarray(groups.swapaxes(1, 2)).reshape(-1, groups.shape[1], *kernel.shape[2:])
    result = b.conv_transpose(x, taps, *bias, padding=cuts, dilations=op.dilations, groups=op.groups)
    return b.narrow(result, 1, 0, outputs) if added else result


def _blocks_as_channels(b: Builder, x: Value) -> Value:
    """Each 2x2 block as one pixel, with the channels innermost as TensorRT holds them."""
    x = b.pad(x, [(0, size % 2 if isinstance(size, int) else 0) for size in x.shape[2:]])
    count, channels, height, width = x.shape
    blocks = b.reshape(b.move_axis(x, 1, 3), (count, height // 2, 2, width // 2, 2, channels))
    return b.move_axis(b.flatten(b.transpose(blocks, (0, 1, 3, 2, 4, 5)), 3, 5), 3, 1)
