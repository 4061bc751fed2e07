"""torchvision's non-maximum suppression."""

from __future__ import annotations

import numpy as np

from trtcore.sdk import Builder, DType, Value
from trtcore_torch.converters.registry import converters


@converters.register("torchvision.nms", "trtcore.nms")
def nms(b: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    return batched_nms(b, boxes, scores, None, threshold)


@converters.register("trtcore.batched_nms")
def batched_nms(b: Builder, boxes: Value, scores: Value, classes: Value | None, threshold: float) -> Value:
    if boxes.dtype is not DType.FLOAT64 and float(np.float32(threshold)) > threshold:
        # torchvision compares a float32 IoU with the threshold as a double.
        threshold = float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))
    positions, count = b.non_max_suppression(boxes, scores, threshold, classes=classes)
    return b.first(positions, count)
