"""Interpolation, grid sampling and RoI alignment."""

from __future__ import annotations

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, constant_of, scaled_size, size_max
from trtcore_paddle.converters.common import Listed, channels_first, register, sizes_in


@register("nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp")
def interpolate(
    b: Builder,
    x: Value,
    out_size: Value | None,
    size_list: list[Value] | None,
    scale_tensor: Value | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    count, mode = x.rank - 2, {"nearest": "nearest", "bicubic": "cubic"}.get(interp_method, "linear")
    if scale_tensor is not None:
        if (given := constant_of(scale_tensor)) is None:
            raise UnsupportedFormError("the scale factor must be a constant")
        scale = list(given.flat)
    factors = None if size_list or not scale or scale[0] <= 0 else list(scale) * (count // len(scale))
    # Up to format 3 the attribute is a float32, and so was the product.
    is_single = scale_tensor is None and all(float(np.float32(each)) == each for each in scale)
    product_type = "float32" if is_single else "float64"
    is_asymmetric = mode == "nearest" or (mode == "linear" and align_mode == 1)
    coordinates = "align_corners" if align_corners else "asymmetric" if is_asymmetric else "half_pixel"

    def apply(x: Value) -> Value:
        sizes: list[Size] = list((out_d, out_h, out_w)[-count:])
        if listed := size_list or out_size:
            sizes = sizes_in(b, listed)
        elif factors:
            sizes = [scaled_size(size, factor, product_type) for size, factor in zip(x.shape[2:], factors, strict=True)]
        for axis, size in enumerate(sizes, 2):
            if size == 1:  # Paddle then reads the first pixel, or for half-pixel cubic, half a pixel before it
                if mode == "cubic" and not align_corners:
                    raise UnsupportedFormError("a bicubic result of size 1 differs between Paddle's kernels")
                x = b.narrow(x, axis, 0, 1)
            elif coordinates == "half_pixel" and x.shape[axis] != size:
                b.guards.require(size, "!=", 1, "Paddle samples a result of size 1 by another rule")
        return b.resize(x, sizes, mode, coordinates, None if align_corners else factors)

    return channels_first(b, x, data_format, apply)


@register("grid_sample")
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    return b.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, align_corners)


@register("roi_align")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    images = None
    if counts is not None:
        images = b.reduce("sum", b.less_equal(b.cumulative_sum(counts, 0), b.unsqueeze(b.iota(boxes.shape[0]), 1)), 1)
    bins = pooled_height, pooled_width
    return b.roi_align(x, boxes, images, bins, scale=spatial_scale, samples=sampling_ratio, aligned=aligned)


@register("affine_grid")
def affine_grid(b: Builder, transforms: Value, shape: Listed, *, align_corners: bool) -> Value:
    sizes = sizes_in(b, shape)[2:]
    *columns, grid = b.unbind(b.unsqueeze(transforms, range(1, 1 + len(sizes))), -1)
    for place, (size, column) in enumerate(zip(reversed(sizes), columns, strict=True)):
        doubled = b.multiply(b.iota(size, DType.FLOAT32), 2)
        spread = b.divide(doubled, size_max(size - 1, 1)) if align_corners else b.divide(b.add(doubled, 1), size)
        coordinates = b.reshape(b.cast(b.subtract(spread, 1), transforms.dtype), (size, *[1] * (place + 1)))
        grid = b.add(grid, b.multiply(coordinates, column))
    return grid
