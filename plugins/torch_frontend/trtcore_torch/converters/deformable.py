"""torchvision's deformable convolution."""

from __future__ import annotations

from trtcore.sdk import Builder, Value, fixed_sizes
from trtcore_torch.converters.registry import converters


@converters.register("torchvision.deform_conv2d")
def deformable_conv(
    b: Builder, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *settings: int
) -> Value:
    *geometry, groups, offset_groups = fixed_sizes(settings[:-1])
    return b.deformable_conv(
        x,
        weight,
        offsets,
        mask if settings[-1] else None,
        bias,
        strides=geometry[:2],
        padding=geometry[2:4],
        dilations=geometry[4:],
        groups=groups,
        offset_groups=offset_groups,
    )
