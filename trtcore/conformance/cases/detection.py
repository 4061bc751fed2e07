"""The layers of detectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.catalogue import Family, H, N, Values, between, case, distinct, normal, uniform, weights
from trtcore.ir import Array, DType

family = Family("detection")


def _iou(first: Array, second: Array) -> Any:
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - shared)


@family.op
def nms(boxes: Array, scores: Array, *, threshold: float) -> Array:
    """The int64 positions of the boxes (x1, y1, x2, y2) that are kept, by falling score. A box goes if its IoU with a
    kept one is above `threshold`. No case has equal scores.
    """
    kept: list[int] = []
    for place in np.argsort(-scores):
        if all(_iou(boxes[place], boxes[other]) <= threshold for other in kept):
            kept.append(place)
    return np.array(kept, np.int64)


@family.op
def deformable_conv(
    x: Array, weight: Array, offsets: Array, mask: Array | None = None, *, stride: int, padding: int
) -> Array:
    """A `conv` of images whose tap t is moved by (y, x) in the channels 2t and 2t + 1 of `offsets`, and scaled by
    channel t of `mask`. Samples are bilinear, with zeros outside.
    """
    result = np.zeros((len(x), len(weight), *offsets.shape[2:]))
    for image, *place in np.ndindex(len(x), *offsets.shape[2:]):
        for number, tap in enumerate(np.ndindex(*weight.shape[2:])):
            point = np.multiply(place, stride) - padding + tap + offsets[image, 2 * number : 2 * number + 2, *place]
            rows, columns = (np.maximum(1 - np.abs(point[i] - np.arange(x.shape[2 + i])), 0) for i in range(2))
            scale = 1 if mask is None else mask[image, number, *place]
            result[image, :, *place] += weight[:, :, *tap] @ (rows @ x[image] @ columns) * scale
    return result


def _crowded(generator: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """Whole coordinates, so that no IoU lies within rounding of the threshold."""
    corners = generator.integers(0, 12, (sizes[0], 2))
    return np.hstack([corners, corners + generator.integers(6, 12, corners.shape)])


_BOXES = between("boxes", 1, 20, 300)
case("nms", "dynamic", Values((_BOXES, 4), DType.FLOAT32, _crowded), distinct(_BOXES), threshold=0.4321)
case("deformable_conv", "strided", normal(N, 2, 5, 6), weights(3, 2, 3, 2), normal(N, 12, 2, 3), stride=2, padding=0)
case(
    "deformable_conv",
    "masked",
    normal(2, 2, H, 4),
    weights(3, 2, 3, 3),
    normal(2, 18, H, 4),
    uniform(0, 1, 2, 9, H, 4),
    stride=1,
    padding=1,
)
