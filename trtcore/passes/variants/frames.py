"""A 3-D convolution as a 2-D one of each frame, for which TensorRT has faster kernels and trtcore more variants."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Node, Shape, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P, Sole
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import profit


def stack_frames(graph: Graph, policy: Policy) -> Graph:
    stacked = apply_rules(graph, [stacked_frames], policy=policy, topic="frames")
    return graph if stacked is graph else apply_rules(remove_dead_code(stacked), [activated_frames])


def _is_plain_volume(node: Node) -> bool:
    x, weight = node.operands[:2]
    is_constant = ops.constant_of(weight) is not None and 0 not in weight.shape
    return x.rank == 5 and x.dtype.is_half and is_constant and not node.op.is_symbolic


@rule(P(ops.Conv, "x", "weight", ..., groups=1, where=_is_plain_volume), pays=profit.stacked_frames)
def stacked_frames(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value, match: Match) -> Value:
    """The frames that the window spans become channels, and the frames of the result part of the batch."""
    depth, (_, _, taps, *window) = match.result.shape[2], weight.type.shape_at({})
    voxels = b.pad(b.move_axis(x, 1, 4), [op.padding[0], (0, 0), (0, 0), (0, 0)])
    frames = [b.narrow(voxels, 1, tap * op.dilations[0], depth, op.strides[0]) for tap in range(taps)]
    images = b.move_axis(b.flatten(b.concat(frames, 4), 0, 1), 3, 1)
    stacked = np.ascontiguousarray(np.asarray(ops.constant_of(weight)).swapaxes(1, 2))
    kernel = stacked.reshape(len(stacked), -1, *window)
    result = b.conv(images, kernel, *bias, strides=op.strides[1:], padding=op.padding[1:], dilations=op.dilations[1:])
    return _as_volume(b, result, match.result.shape)


_FRAMES = P(ops.Reshape, Sole(P(ops.Transpose((0, 2, 3, 1)), Sole(P(ops.Conv, name="images")))))


@rule(P(ops.Activation, Sole(P(ops.Transpose((0, 4, 1, 2, 3)), Sole(_FRAMES)))))
def activated_frames(b: Builder, op: ops.Activation, volume: Value, *, images: Value) -> Value:
    """TensorRT fuses an activation into its convolution only if no reshape lies between."""
    return _as_volume(b, b.emit(op, images), volume.shape)


def _as_volume(b: Builder, images: Value, shape: Shape) -> Value:
    return b.move_axis(b.reshape(b.move_axis(images, 1, 3), (shape[0], *shape[2:], shape[1])), 4, 1)
