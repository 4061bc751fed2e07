"""Sliding windows: as columns, and the padding that frameworks leave implicit in convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from trtcore.builder.layers import Layers, PaddingLike, PerAxis, padding_pairs, per_axis
from trtcore.errors import GraphError
from trtcore.ir import Size, Value, ceil_divide, size_max, size_min


class Windows(Layers):
    def same_padding(
        self, x: Value, window: Sequence[Size], *, strides: PerAxis = 1, dilations: PerAxis = 1, lower: bool = False
    ) -> list[tuple[Size, Size]]:
        """SAME padding: (before, after) for each trailing axis, such that it gives `ceil(size / stride)` results.

        An odd amount has its extra element after, or with `lower` before.
        """
        pairs = []
        for length, span, stride in _axes(x, window, strides, dilations):
            total = size_max((ceil_divide(length, stride) - 1) * stride + span - length, 0)
            half, rest = total // 2, total - total // 2
            pairs.append((rest, half) if lower else (half, rest))
        return pairs

    def ceil_mode_padding(
        self,
        x: Value,
        window: Sequence[Size],
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        dilations: PerAxis = 1,
    ) -> list[tuple[Size, Size]]:
        """The padding with which a pool rounds its number of results up: `padding`, with more after each axis.

        A last window may reach beyond `padding`, but not start in it, as in torch and ONNX.
        """
        pairs = []
        for (length, span, stride), (before, after) in zip(
            _axes(x, window, strides, dilations), padding_pairs(padding, len(window)), strict=True
        ):
            room = length + before + after - span
            last = size_min(ceil_divide(room, stride), (length + before - 1) // stride)
            pairs.append((before, after + size_max(last * stride - room, 0)))
        return pairs

    def unfold(
        self, x: Value, window: Sequence[int], *, strides: PerAxis = 1, padding: PaddingLike = 0, dilations: PerAxis = 1
    ) -> Value:
        """im2col: the windows of [batch, channels, ...] as the columns of [batch, channels * taps, windows]."""
        x = self.pad(x, padding_pairs(padding, len(window)))
        gaps: tuple[int, ...] = per_axis(dilations, len(window))
        for place, (length, span, stride) in enumerate(_axes(x, window, strides, dilations)):
            self.guards.require(span, "<=", length, "the window must fit the padded image")
            axis, count = place - len(window), (length - span) // stride + 1
            taps = [self.narrow(x, axis, tap * gaps[place], count, stride) for tap in range(window[place])]
            x = self.flatten(self.stack(taps, 2), 1, 2)
        return self.flatten(x, 2)

    def fold(
        self,
        x: Value,
        sizes: Sequence[Size],
        window: Sequence[int],
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        dilations: PerAxis = 1,
    ) -> Value:
        """col2im: the sum of `unfold`'s columns, each in its place in an image of these sizes."""
        pairs = padding_pairs(padding, len(window))
        padded = [size + before + after for size, (before, after) in zip(sizes, pairs, strict=True)]
        axes = _axes(self.full(padded, False), window, strides, dilations)
        counts = [(length - span) // stride + 1 for length, span, stride in axes]
        gaps: tuple[int, ...] = per_axis(dilations, len(window))
        x = self.reshape(x, (*x.shape[:2], *counts))
        for place in reversed(range(len(window))):
            (length, _, stride), taps = axes[place], window[place]
            x = self.move_axis(x, 2 + place, -1)
            spread = self.flatten(self.pad(self.unsqueeze(x, -1), [(0, stride - 1)]), -2)
            reach = (counts[place] - 1) * stride + 1
            split = self.reshape(
                self.narrow(spread, -1, 0, reach), (x.shape[0], x.shape[1] // taps, taps, *x.shape[2:-1], reach)
            )
            starts = enumerate(range(0, taps * gaps[place], gaps[place]))
            parts = (self.pad(self.select(split, 2, tap), [(start, length - reach - start)]) for tap, start in starts)
            total = self.narrow(functools.reduce(self.add, parts), -1, pairs[place][0], sizes[place])
            x = self.move_axis(total, -1, 2 + place)
        return x


def _axes(x: Value, window: Sequence[Size], strides: PerAxis, dilations: PerAxis) -> list[tuple[Size, Size, int]]:
    """For each trailing axis: its length, the span of the dilated window, and the stride."""
    count = len(window)
    steps: tuple[int, ...] = per_axis(strides, count)
    gaps: tuple[int, ...] = per_axis(dilations, count)
    if not 1 <= count <= x.rank or min(*steps, *gaps) < 1:
        raise GraphError(
            f"a window of {list(window)}, strides {list(steps)}, dilations {list(gaps)} cannot fit {x.type}"
        )
    spans = [gap * (size - 1) + 1 for size, gap in zip(window, gaps, strict=True)]
    return list(zip(x.shape[-count:], spans, steps, strict=True))
