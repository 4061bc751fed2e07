"""Gives a network's first, strided convolution enough channels for the fast half-precision kernels."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, provably_equal
from trtcore.target import capabilities

_CHANNELS = 16
_SMALLEST_WINDOW = 5
_SMALLEST_PATCH = 4


def deepen_stems(graph: Graph) -> Graph:
    """A stride-2 convolution of a few channels becomes a stride-1 one, with each 2x2 block of pixels as channels.

    One whose windows do not overlap becomes a matrix product.
    """
    return _StemDeepener(graph).run(graph)


class _StemDeepener(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._reshaped = {node.operands[0] for node in graph.nodes if isinstance(node.op, ops.Reshape)}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Conv) or _is_quantised(operands[1]):
            return None
        if _cuts_patches(node.op, *operands[:2]):
            return self._patches_times_weights(node.results[0], *operands)
        if not _is_stem(node.op, *operands[:2]):
            return None
        x, weight, *bias = operands
        # Zero taps make the window, and the padding before it, whole blocks.
        taps = [
            (before % 2, (before + size) % 2)
            for (before, _), size in zip(node.op.padding, weight.shape[2:], strict=True)
        ]
        x, weight = self._blocks_as_channels(x), self._blocks_as_channels(self.b.pad(weight, taps))
        padding = []
        for axis, (before, _) in enumerate(node.op.padding, 2):
            total = node.results[0].shape[axis] + weight.shape[axis] - 1 - x.shape[axis]
            padding.append(((before + 1) // 2, total - (before + 1) // 2))
        if not all(isinstance(after, int) and after >= 0 for _, after in padding):
            return None
        if ops.constant_of(operands[1]) is not None:  # which later forms look for
            weight = self.b.constant(self.b.known_contents(weight))
        return self.b.conv(x, weight, *bias, padding=padding)

    def _patches_times_weights(self, result: Value, x: Value, weight: Value, *bias: Value) -> Value:
        b, (count, outputs, rows, columns), (_, channels, height, width) = self.b, result.shape, weight.shape
        patches = b.transpose(b.reshape(x, (count, channels, rows, height, columns, width)), (0, 2, 4, 1, 3, 5))
        tokens = b.linear(
            b.reshape(patches, (count, rows * columns, channels * height * width)), b.flatten(weight, 1), *bias
        )
        # In the order that cancels against the model's own way back to channels last.
        if result in self._reshaped:
            return b.reshape(b.move_axis(tokens, 2, 1), result.shape)
        return b.move_axis(b.reshape(tokens, (count, rows, columns, outputs)), 3, 1)

    def _blocks_as_channels(self, x: Value) -> Value:
        b, (count, channels, height, width) = self.b, x.shape
        blocks = b.transpose(b.reshape(x, (count, channels, height // 2, 2, width // 2, 2)), (0, 1, 3, 5, 2, 4))
        return b.pad(b.flatten(blocks, 1, 3), [(0, _CHANNELS - 4 * channels), (0, 0), (0, 0)])


def _is_quantised(weight: Value) -> bool:
    """Rearranged, it would lose the kernel for its format."""
    op = weight.producer and weight.producer.op
    return isinstance(op, ops.QuantizeDequantize) and (op.format != "int8" or capabilities().int8_convolution)


def _cuts_patches(op: ops.Conv, x: Value, weight: Value) -> bool:
    if not x.dtype.is_half or (op.strides, op.padding, op.dilations, op.groups) != (
        weight.shape[2:],
        ((0, 0),) * 2,
        (1, 1),
        1,
    ):
        return False
    is_tiled = all(provably_equal(size % stride, 0) for size, stride in zip(x.shape[2:], op.strides, strict=True))
    return is_tiled and min(op.strides) >= _SMALLEST_PATCH and x.shape[1] in (1, 2, 3, 4)


def _is_stem(op: ops.Conv, x: Value, weight: Value) -> bool:
    if not x.dtype.is_half or (op.strides, op.dilations, op.groups) != ((2, 2), (1, 1), 1) or op.is_symbolic:
        return False
    is_wide = all(isinstance(size, int) and size >= _SMALLEST_WINDOW for size in weight.shape[2:])
    return is_wide and x.shape[1] in (3, 4) and all(provably_equal(size % 2, 0) for size in x.shape[2:])
