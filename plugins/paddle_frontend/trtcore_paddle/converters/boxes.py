"""Anchors, and boxes from a detection head's results. Pairs are (x, y)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value
from trtcore_paddle.converters.common import register

_SAME_RATIO = 1e-6


def _cells(b: Builder, height: Size, width: Size) -> Value:
    """[height, width, 2]: each cell's own coordinates."""
    return b.stack(b.broadcast(b.iota(width, DType.FLOAT32), b.unsqueeze(b.iota(height, DType.FLOAT32), 1)), -1)


def _pair(b: Builder, height: Size, width: Size) -> Value:
    return b.cast(b.sizes([width, height]), DType.FLOAT32)


@register("yolo_box")
def yolo_box(
    b: Builder,
    x: Value,
    image_sizes: Value,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    if x.rank != 4 or len(anchors) % 2:
        raise UnsupportedFormError("it needs a map of [images, channels, height, width], and anchors in pairs")
    (images, _, height, width), count = x.shape, len(anchors) // 2
    overlaps, head = b.split(x, [count * iou_aware, count * (5 + class_num)], 1)
    head = b.move_axis(b.reshape(head, (images, count, 5 + class_num, height, width)), 2, -1)
    shift, growth, objectness, classes = b.split(head, [2, 2, 1, class_num], -1)
    confidence = b.activation("sigmoid", objectness)
    if iou_aware:
        overlap = b.power(b.activation("sigmoid", b.unsqueeze(overlaps, -1)), iou_aware_factor)
        confidence = b.multiply(b.power(confidence, 1 - iou_aware_factor), overlap)

    size = b.reshape(b.cast(b.flip(image_sizes, 1), DType.FLOAT32), (images, 1, 1, 1, 2))
    cell = b.divide(size, _pair(b, height, width))
    within = b.add(b.multiply(b.activation("sigmoid", shift), scale_x_y), (1 - scale_x_y) / 2)
    centre = b.multiply(b.add(_cells(b, height, width), within), cell)
    reaches = np.array(anchors, np.float32).reshape(count, 1, 1, 2) / (2 * downsample_ratio)
    half = b.multiply(b.multiply(b.unary("exp", growth), reaches), cell)
    low, high = b.subtract(centre, half), b.add(centre, half)
    if clip_bbox:
        last = b.subtract(size, 1)
        low, high = b.where(b.greater(low, 0), low, 0), b.where(b.less(high, last), high, last)
    is_dropped = b.less(confidence, conf_thresh)
    boxes, scores = (
        b.cast(b.flatten(b.where(is_dropped, 0, each), 1, 3), x.dtype)
        for each in (b.concat([low, high], -1), b.multiply(b.activation("sigmoid", classes), confidence))
    )
    return boxes, scores


def _prior_sizes(
    least: Sequence[float], most: Sequence[float], ratios: Sequence[float], flips: bool, squares_first: bool
) -> list[tuple[float, float]]:
    if most and len(most) != len(least):
        raise UnsupportedFormError("it needs as many largest sizes as smallest ones")
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - each) >= _SAME_RATIO for each in distinct):
            distinct += [ratio, 1 / ratio] if flips else [ratio]
    sizes = []
    for place, side in enumerate(least):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in distinct]
        if most:
            mean = math.sqrt(side * most[place])
            shapes.insert(1 if squares_first else len(shapes), (mean, mean))
        sizes += shapes
    return sizes


@register("prior_box")
def prior_box(
    b: Builder,
    features: Value,
    image: Value,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    if (features.rank, image.rank) != (4, 4):
        raise UnsupportedFormError("its operands must be [images, channels, height, width]")
    sizes = _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    extent, half = _pair(b, *image.shape[2:]), np.array(sizes, np.float32) / 2
    step = (
        b.constant([step_w, step_h], DType.FLOAT32)
        if step_w and step_h
        else b.divide(extent, _pair(b, *features.shape[2:]))
    )
    centre = b.unsqueeze(b.multiply(b.add(_cells(b, *features.shape[2:]), offset), step), 2)
    boxes = b.concat([b.divide(corner, extent) for corner in (b.subtract(centre, half), b.add(centre, half))], -1)
    boxes = b.cast(b.clamp(boxes, 0, 1) if clip else boxes, features.dtype)
    return boxes, b.broadcast_to(b.constant(variances, features.dtype), boxes.shape)


@register("box_coder")
def box_coder(
    b: Builder,
    priors: Value,
    variances: Value | None,
    targets: Value,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: list[float],
) -> Value:
    encodes, pixel = code_type == "encode_center_size", int(not box_normalized)
    if (priors.rank, targets.rank) != (2, 2 if encodes else 3) or code_type[2:] != "code_center_size":
        raise UnsupportedFormError(f"{code_type} does not take priors of {priors.type} and targets of {targets.type}")
    factors = variances or b.constant(variance or [1.0] * 4, priors.dtype)
    if axis and not encodes:
        priors, factors = b.unsqueeze(priors, 1), b.unsqueeze(factors, -2)
    corner, far_corner = b.split(priors, [2, 2], -1)
    extent = b.add(b.subtract(far_corner, corner), pixel)
    centre = b.add(corner, b.multiply(extent, 0.5))
    if encodes:
        low, high = b.split(b.unsqueeze(targets, 1), [2, 2], -1)
        shift = b.divide(b.subtract(b.multiply(b.add(low, high), 0.5), centre), extent)
        growth = b.unary("log", b.unary("abs", b.divide(b.add(b.subtract(high, low), pixel), extent)))
        return b.divide(b.concat([shift, growth], -1), factors)
    shift, growth = b.split(b.multiply(targets, factors), [2, 2], -1)
    centre, half = b.add(centre, b.multiply(shift, extent)), b.multiply(b.multiply(b.unary("exp", growth), extent), 0.5)
    return b.concat([b.subtract(centre, half), b.subtract(b.add(centre, half), pixel)], -1)
