"""Sampling, antialiased resizing, the positions of pooled maxima, and torchvision's ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, ceil_divide, product, scaled_size, size_min
from trtcore_torch.converters.registry import converters
from trtcore_torch.converters.windows import Ints, max_pool_geometry


@converters.register("aten.grid_sampler", "aten.grid_sampler_2d", "aten.grid_sampler_3d", "aten.cudnn_grid_sampler")
def grid_sample(
    b: Builder, x: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = True
) -> Value:
    return b.grid_sample(
        x, grid, ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding], align_corners
    )


def _antialiased(
    mode: str, b: Builder, x: Value, sizes: Sequence[Size] | None, align_corners: bool, scales: Sequence[float] | None
) -> Value:
    """The kernel widens with the reduction, so each axis is one matrix product."""
    if align_corners or not x.dtype.is_float:
        raise UnsupportedFormError("antialiasing is converted only for floats, and without align_corners")
    result = b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    for axis, length in enumerate(x.shape[2:], 2):
        size = scaled_size(length, scales[axis - 2]) if sizes is None and scales else (sizes or ())[axis - 2]
        step = b.tensor(1 / scales[axis - 2]) if scales else b.divide(length, size)
        centres = b.multiply(b.add(b.iota(size, DType.FLOAT32), 0.5), step)
        offsets = b.subtract(b.unsqueeze(b.add(b.iota(length, DType.FLOAT32), 0.5), 1), centres)
        distance = b.unary("abs", b.divide(offsets, b.maximum(step, 1)))
        if mode == "linear":
            weights = b.maximum(b.subtract(1, distance), 0)
        else:
            far = b.where(b.less(distance, 2), b.cubic_weight(distance, False, -0.5), 0)
            weights = b.where(b.less(distance, 1), b.cubic_weight(distance, True, -0.5), far)
        mixing = b.divide(weights, b.reduce("sum", weights, 0))
        result = b.move_axis(b.matmul(b.move_axis(result, axis, -1), mixing), -1, axis)
    return b.cast(result, x.dtype)


converters.register("aten._upsample_bilinear2d_aa.vec")(functools.partial(_antialiased, "linear"))
converters.register("aten._upsample_bicubic2d_aa.vec")(functools.partial(_antialiased, "cubic"))


def _positions_of_maxima(b: Builder, x: Value, places: Sequence[Value]) -> Value:
    """`places` has, for each trailing axis, the [window, tap] positions that it reads, all inside the axis."""
    count = len(places)
    numbers = b.reshape(b.iota(product(x.shape[-count:])), x.shape[-count:])
    spread = [
        b.reshape(each, [each.shape[place // count] if place % count == axis else 1 for place in range(2 * count)])
        for axis, each in enumerate(places)
    ]
    read = b.flatten(b.index(numbers, spread), count)
    windows = b.gather(b.flatten(x, -count), read, -1)
    return b.squeeze(
        b.gather_elements(b.broadcast_to(read, windows.shape), b.argmax(windows, -1, keepdim=True), -1), -1
    )


def _max_pool(count: int, b: Builder, x: Value, *settings: Ints | bool) -> list[Value]:
    window, strides, padding, dilations = max_pool_geometry(count, b, x, *settings)
    places = []
    for length, size, stride, (before, after), gap in zip(
        x.shape[-count:], window, strides, padding, dilations, strict=True
    ):
        starts = b.subtract(
            b.multiply(b.iota((length + before + after - gap * (size - 1) - 1) // stride + 1), stride), before
        )
        starts = b.unsqueeze(starts, 1)
        # A tap in the padding reads the nearest tap that is not.
        first = b.maximum(b.floor_divide(b.subtract(gap - 1, starts), gap), 0)
        last = b.floor_divide(b.subtract(length - 1, starts), gap)
        places.append(b.clamp(b.add(starts, b.multiply(b.clamp(b.iota(size), first, last), gap)), 0, length - 1))
    pooled = converters[f"aten.max_pool{count}d"](b, x, *settings)
    return [pooled, _positions_of_maxima(b, x, places)]


def _adaptive_max_pool(b: Builder, x: Value, sizes: Sequence[Size]) -> list[Value]:
    places = []
    for length, size in zip(x.shape[-len(sizes) :], sizes, strict=True):
        steps = b.unsqueeze(b.iota(size), 1)
        lasts = b.floor_divide(b.subtract(b.multiply(b.add(steps, 1), length), 1), size)
        taps = b.iota(size_min(ceil_divide(length, size) + 1, length))
        places.append(b.minimum(b.add(b.floor_divide(b.multiply(steps, length), size), taps), lasts))
    return [b.adaptive_max_pool(x, sizes), _positions_of_maxima(b, x, places)]


for _count in (1, 2, 3):
    converters.register(f"aten.max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    converters.register(f"aten.adaptive_max_pool{_count}d")(_adaptive_max_pool)


@converters.register("torchvision.roi_align")
def roi_align(
    b: Builder, x: Value, rois: Value, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Value:
    images, boxes = b.cast(b.select(rois, 1, 0), DType.INT64), b.slice(rois, 1, 1)
    return b.roi_align(x, boxes, images, (height, width), scale=scale, samples=samples, aligned=aligned)
