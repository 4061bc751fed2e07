"""Deformable convolution."""

from __future__ import annotations

from trtcore.sdk import Builder, Value
from trtcore_paddle.converters.common import register


@register("deformable_conv")
def deformable_conv(
    b: Builder,
    x: Value,
    offsets: Value,
    weight: Value,
    mask: Value | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int,
) -> Value:
    return b.deformable_conv(
        x,
        weight,
        offsets,
        mask,
        strides=strides,
        padding=paddings,
        dilations=dilations,
        groups=groups,
        offset_groups=deformable_groups,
    )
