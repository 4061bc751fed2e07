"""fp16 convolutions as transposed ones, for which TensorRT-RTX has other kernels.

Those accumulate in float32 where a convolution's accumulate in half, and they stay fast when the shape is dynamic.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Value, ceil_divide, provably_equal
from trtcore.passes.precision.accumulation import wants_float32_sums
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import Match, Rule, rule
from trtcore.passes.variants import profit
from trtcore.passes.variants.convolutions import strided


def for_float32_accumulation(float32_sums: bool | None, at_any_stride: bool = True) -> Rule:
    """The rule, for each convolution that needs its accumulation, whether or not it is faster."""

    def pays(match: Match) -> bool:
        is_fast = profit.has_fast_transposed_kernel(match) or (at_any_stride and profit.strided_blocks(match))
        return is_fast and wants_float32_sums(match.node, float32_sums)

    return dataclasses.replace(transposed_convolution, pays=pays)


def _can_be_transposed(match: Match) -> bool:
    x, *parameters = match.node.operands
    # Unlike a convolution, a transposed one takes no dynamic channel axis.
    if match.node.op.is_symbolic or x.dtype is not DType.FLOAT16 or not isinstance(x.shape[1], int):
        return False
    return all(ops.constant_of(each) is not None and 0 not in each.shape for each in parameters)


@rule(P(ops.Conv, "x", "weight", ...), check=_can_be_transposed, pays=profit.transposed_convolution)
def transposed_convolution(
    b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match
) -> Value | None:
    outputs, _, *window = weight.type.shape_at({})
    leading = [before for before, _ in op.padding]
    steps = zip(x.shape[2:], op.strides, strict=True)
    has_whole_blocks = all(isinstance(size, int) or provably_equal(size % stride, 0) for size, stride in steps)
    if set(window) == {1} and set(op.padding) == {(0, 0)}:
        x = strided(b, x, op.strides)
    elif set(op.strides) != {1}:
        if (set(op.dilations), op.groups) != ({1}, 1) or not has_whole_blocks:
            return None
        # Zero taps make the padding before the window whole blocks.
        pairs = list(zip(leading, op.strides, strict=True))
        weight = b.pad(weight, [(-before % stride, 0) for before, stride in pairs])
        x, weight = (_blocks_as_channels(b, each, op.strides) for each in (x, weight))
        leading = [-(-before // stride) for before, stride in pairs]
    sizes = zip(x.shape[2:], weight.shape[2:], op.dilations, leading, match.result.shape[2:], strict=True)
    cuts = [(gap * (taps - 1) - before, size + before - wanted) for size, taps, gap, before, wanted in sizes]
    if not all(isinstance(cut, int) and cut >= 0 for pair in cuts for cut in pair):
        return None
    # Computed at once, since folding step by step would hold a copy for each step.
    kernel, *shifts = (np.asarray(b.known_contents(each)) for each in (weight, *bias))
    if added := max(profit.FEWEST_TRANSPOSED_OUTPUTS - outputs, 0) if op.groups == 1 else 0:
        kernel, *shifts = (np.pad(each, [(0, added)] + [(0, 0)] * (each.ndim - 1)) for each in (kernel, *shifts))
        bias = tuple(map(b.constant, shifts))
    groups = np.flip(kernel, tuple(range(2, x.rank))).reshape(op.groups, -1, *kernel.shape[1:])
    taps = np.ascontiguousarray(groups.swapaxes(1, 2)).reshape(-1, groups.shape[1], *kernel.shape[2:])
    result = b.conv_transpose(x, taps, *bias, padding=cuts, dilations=op.dilations, groups=op.groups)
    return b.narrow(result, 1, 0, outputs) if added else result


def _blocks_as_channels(b: Builder, x: Value, block: tuple[int, ...]) -> Value:
    """Each block as one pixel, with the channels innermost as TensorRT holds them."""
    sides = list(zip(x.shape[2:], block, strict=True))
    x = b.pad(x, [(0, -size % step if isinstance(size, int) else 0) for size, step in sides])
    cut = (each for size, step in sides for each in (ceil_divide(size, step), step))
    blocks, last = b.reshape(b.move_axis(x, 1, -1), (x.shape[0], *cut, x.shape[1])), 2 * len(block) + 1
    pixels = b.transpose(blocks, (0, *range(1, last, 2), *range(2, last, 2), last))
    return b.move_axis(b.flatten(pixels, len(block) + 1), -1, 1)
