"""Interpolation. torch's kernels differ by device, layout and size in the pixels that they read, so it is asked."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import torch

from trtcore.sdk import Array, Builder, DType, Size, Value, bounds, ops, provably_equal, resolve, scaled_size
from trtcore_torch.converters.registry import converters, traced_node

Scales = Sequence[float] | None
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)  # on these, all kernels agree


def _sizes(x: Value, sizes: Sequence[Size] | None, scales: Scales) -> Sequence[Size]:
    return sizes or [scaled_size(size, scale) for size, scale in zip(x.shape[2:], scales or (), strict=True)]


def _nearest(coordinates: str, b: Builder, x: Value, given: Sequence[Size] | None, scales: Scales) -> Value:
    sizes = _sizes(x, given, scales)
    op = ops.Resize(tuple(sizes), "nearest", coordinates, tuple(map(float, scales)) if scales else None)
    if op.is_symbolic or not all(isinstance(size, int) and size > 0 for size in (*x.shape[2:], *sizes)):
        return b.emit(op, x)
    lengths = [resolve(size, {}) for size in x.shape[2:]]
    factors = scales or [resolve(size, {}) / length for size, length in zip(sizes, lengths, strict=True)]
    if all(factor in _EXACT_FACTORS for factor in factors):
        return b.emit(op, x)
    places = _places_read(x)
    if all(map(np.array_equal, places, _along_axes(op.evaluate(np.indices(lengths))))):
        return b.emit(op, x)
    for axis, indices in enumerate(places, 2):
        x = b.gather(x, indices.astype(np.int32), axis)
    return x


def _interpolated(
    mode: str, b: Builder, x: Value, given: Sequence[Size] | None, align_corners: bool, scales: Scales
) -> Value:
    """Some kernels copy an axis whose size stays, as with a scale of 1.01, and others interpolate it."""
    sizes = _sizes(x, given, scales)
    if align_corners or not scales:
        return b.resize(x, sizes, mode, "align_corners" if align_corners else "half_pixel")
    pairs = zip(x.shape[2:], scales, strict=True)
    may_stay = [1 < scale < 1 + 1 / max(bounds(length)[0], 1) for length, scale in pairs]
    if any(may_stay) and all(isinstance(size, int) for size in x.shape[2:]):
        copied = [np.array_equal(each, np.arange(len(each))) for each in _places_read(x)]
        scales = [
            1 if stays and is_copy else scale for stays, is_copy, scale in zip(may_stay, copied, scales, strict=True)
        ]
    elif any(may_stay) and mode == "linear":
        for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
            x = _resized_or_copied(b, x, axis, size, scale)
        return x
    return b.resize(x, sizes, mode, "half_pixel", scales)


def _resized_or_copied(b: Builder, x: Value, axis: int, size: Size, scale: float) -> Value:
    length = x.shape[axis]
    if provably_equal(length, size):
        return x
    resized = b.move_axis(b.resize(b.move_axis(x, axis, -1), [size], "linear", "half_pixel", [scale]), -1, axis)
    return b.where(b.equal(length, size), b.gather(x, b.minimum(b.iota(size, DType.INT32), length - 1), axis), resized)


def _places_read(x: Value) -> list[Array]:
    """For each axis, where each position of the result reads: the op itself, on an image of coordinates."""
    node = traced_node.get()
    example, lengths = node.all_input_nodes[0].meta["val"], [resolve(size, {}) for size in x.shape[2:]]
    device = example.device if example.is_cuda and torch.cuda.is_available() else "cpu"
    # With over three channels, and those innermost, the CPU has a kernel of its own.
    channels = 4 if bounds(x.shape[1])[0] > 3 else 3
    image = torch.tensor(np.indices(lengths, np.float32)[np.arange(channels) % len(lengths)], device=device)[None]
    if isinstance(stride := example.stride(1), int) and stride == 1:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    assert callable(node.target)
    return _along_axes(node.target(image, *node.args[1:], **node.kwargs)[0].numpy(force=True))


def _along_axes(coordinates: Array) -> list[Array]:
    count = coordinates.ndim - 1
    return [np.moveaxis(coordinates[axis], axis, -1)[(0,) * (count - 1)] for axis in range(count)]


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    converters.register(f"aten.upsample_nearest{_count}d.vec")(functools.partial(_nearest, "asymmetric"))
    converters.register(f"aten._upsample_nearest_exact{_count}d.vec")(functools.partial(_nearest, "half_pixel"))
    converters.register(f"aten.upsample_{_linear}{_count}d.vec")(functools.partial(_interpolated, "linear"))
converters.register("aten.upsample_bicubic2d.vec")(functools.partial(_interpolated, "cubic"))
