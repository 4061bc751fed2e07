"""Gives a network's first, strided convolution enough channels for the fast half-precision kernels."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Value, provably_equal
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P, op_of
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.variants import profit
from trtcore.passes.variants.convolutions import UNPADDED

_CHANNELS = 16


def deepen_stems(graph: Graph, policy: Policy | None = None) -> Graph:
    return apply_rules(graph, [patch_embedding, space_to_depth_stem], policy=policy, topic="stems")


def stems_in_half(graph: Graph) -> Graph:
    """A few channels fill no fp8 tile, and rounding them keeps the layer from its faster variants."""
    return apply_rules(graph, [unrounded_stem])


@rule(
    P(ops.Conv, *(P(ops.QuantizeDequantize, name, format="fp8") for name in ("x", "weight")), ...),
    check=lambda match: match["x"].shape[1] in range(_CHANNELS // 4 + 1),
)
def unrounded_stem(b: Builder, op: ops.Conv, *operands: Value, x: Value, weight: Value) -> Value:
    return b.emit(op, x, weight, *operands[2:])


def _cuts_patches(match: Match) -> bool:
    strides = op_of(match.result, ops.Conv).strides
    is_tiled = all(provably_equal(size % stride, 0) for size, stride in zip(match["x"].shape[2:], strides, strict=True))
    return is_tiled and strides == match["weight"].shape[2:]


@rule(
    P(ops.Conv, "x", "weight", ..., padding=UNPADDED, dilations=(1, 1), groups=1),
    check=_cuts_patches,
    pays=profit.patch_embedding,
)
def patch_embedding(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match) -> Value:
    """A convolution whose windows do not overlap as a GEMM."""
    (count, outputs, rows, columns), (_, channels, height, width) = match.result.shape, weight.shape
    patches = b.transpose(b.reshape(x, (count, channels, rows, height, columns, width)), (0, 2, 4, 1, 3, 5))
    tokens = b.linear(
        b.reshape(patches, (count, rows * columns, channels * height * width)), b.flatten(weight, 1), *bias
    )
    # In the order that cancels against the model's own way back to channels last.
    if any(reader and isinstance(reader.op, ops.Reshape) for reader in match.uses.readers(match.result)):
        return b.reshape(b.move_axis(tokens, 2, 1), match.result.shape)
    return b.move_axis(b.reshape(tokens, (count, rows, columns, outputs)), 3, 1)


def _has_whole_blocks(match: Match) -> bool:
    _, channels, *sides = match["x"].shape
    is_static = match["weight"].type.is_static and not match.node.op.is_symbolic
    return is_static and channels in range(_CHANNELS // 4 + 1) and all(provably_equal(size % 2, 0) for size in sides)


@rule(
    P(ops.Conv, "x", "weight", ..., strides=(2, 2), dilations=(1, 1), groups=1),
    check=_has_whole_blocks,
    pays=profit.space_to_depth_stem,
)
def space_to_depth_stem(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match) -> Value | None:
    """A stride-2 convolution of a few channels as a stride-1 one, with each 2x2 block of pixels as channels."""
    is_constant = ops.constant_of(weight) is not None
    # Zero taps make the window, and the padding before it, whole blocks.
    taps = [(before % 2, (before + size) % 2) for (before, _), size in zip(op.padding, weight.shape[2:], strict=True)]
    x, weight = _blocks_as_channels(b, x), _blocks_as_channels(b, b.pad(weight, taps))
    padding = []
    for axis, (before, _) in enumerate(op.padding, 2):
        total = match.result.shape[axis] + weight.shape[axis] - 1 - x.shape[axis]
        padding.append(((before + 1) // 2, total - (before + 1) // 2))
    if not all(isinstance(after, int) and after >= 0 for _, after in padding):
        return None
    if is_constant:  # which later variants look for
        weight = b.constant(b.known_contents(weight))
    return b.conv(x, weight, *bias, padding=padding)


def _blocks_as_channels(b: Builder, x: Value) -> Value:
    count, channels, height, width = x.shape
    blocks = b.transpose(b.reshape(x, (count, channels, height // 2, 2, width // 2, 2)), (0, 1, 3, 5, 2, 4))
    return b.pad(b.flatten(blocks, 1, 3), [(0, _CHANNELS - 4 * channels), (0, 0), (0, 0)])
