"""The padding that frameworks leave implicit in convolution and pooling."""

from __future__ import annotations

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
