"""Deformable convolution."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.sdk import Builder, Value
from trtcore_onnx.converters.common import register


@register("DeformConv")
def deformable_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Value:
    half = len(pads) // 2
    return b.deformable_conv(
        x,
        weight,
        offsets,
        mask,
        bias,
        strides=strides or 1,
        padding=list(zip(pads[:half], pads[half:], strict=False)) or 0,
        dilations=dilations or 1,
        groups=group,
        offset_groups=offset_group,
    )
