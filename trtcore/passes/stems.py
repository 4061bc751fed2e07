"""Gives a network's first, strided convolution enough channels for the fast half-precision kernels."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, provably_equal

_CHANNELS = 16
_SMALLEST_WINDOW = 5


def deepen_stems(graph: Graph) -> Graph:
    """A stride-2 convolution of a few channels becomes a stride-1 one, with each 2x2 block of pixels as channels."""
    return _StemDeepener().run(graph)


class _StemDeepener(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Conv) or not _is_stem(node.op, *operands[:2]):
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
        return self.b.conv(x, weight, *bias, padding=padding)

    def _blocks_as_channels(self, x: Value) -> Value:
        b, (count, channels, height, width) = self.b, x.shape
        blocks = b.transpose(b.reshape(x, (count, channels, height // 2, 2, width // 2, 2)), (0, 1, 3, 5, 2, 4))
        return b.pad(b.flatten(blocks, 1, 3), [(0, _CHANNELS - 4 * channels), (0, 0), (0, 0)])


def _is_stem(op: ops.Conv, x: Value, weight: Value) -> bool:
    if not x.dtype.is_half or (op.strides, op.dilations, op.groups) != ((2, 2), (1, 1), 1) or op.is_symbolic:
        return False
    is_wide = all(isinstance(size, int) and size >= _SMALLEST_WINDOW for size in weight.shape[2:])
    return is_wide and x.shape[1] in (3, 4) and all(provably_equal(size % 2, 0) for size in x.shape[2:])
