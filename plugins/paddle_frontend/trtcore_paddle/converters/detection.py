"""Box selection. The number of results depends on the data."""

from __future__ import annotations

import math

from trtcore.sdk import Builder, DType, Size, UnsupportedFormError, Value, size_min
from trtcore_paddle.converters.common import register

_LARGEST_LOG_SCALE = math.log(1000 / 16)


def _corners(b: Builder, boxes: Value) -> tuple[Value, Value]:
    return b.narrow(boxes, -1, 0, 2), b.narrow(boxes, -1, 2, 2)


def _area(b: Builder, low: Value, high: Value, pixel: int) -> Value:
    is_valid = b.logical_not(b.reduce("any", b.less(high, low), -1))
    return b.where(is_valid, b.reduce("prod", b.add(b.subtract(high, low), pixel), -1), 0)


def _limit(number: int) -> int | None:
    return None if number < 0 else number


def _best(b: Builder, scores: Value, is_candidate: Value, limit: int | None) -> list[Value]:
    """The positions of the best candidates along the last axis, and whether each is one."""
    count: Size = scores.shape[-1]
    ranked = b.where(is_candidate, scores, -math.inf)
    places = b.top_k(ranked, count if limit is None else size_min(count, limit), stable=True)[1]
    return [places, b.gather_elements(is_candidate, places, -1)]


def _found(b: Builder, kept: Value) -> list[Value]:
    coordinates = b.nonzero(kept)
    return [b.select(coordinates, 1, axis) for axis in range(kept.rank)]


def _counts(b: Builder, kept: Value) -> Value:
    return b.cast(b.reduce("sum", b.flatten(kept, 1), 1), DType.INT32)


def _is_filled(b: Builder, positions: Value, counts: Value) -> Value:
    return b.less(b.iota(positions.shape[-1]), b.unsqueeze(counts, -1))


def _owned(b: Builder, counts: Value, total: Size) -> Value:
    """For each image, which of the boxes of all images are its own."""
    places, ends = b.iota(total), b.unsqueeze(b.cumulative_sum(counts, 0), 1)
    return b.logical_and(b.less(places, ends), b.greater_equal(places, b.subtract(ends, b.unsqueeze(counts, 1))))


def _is_candidate(b: Builder, scores: Value, threshold: float, background_label: int) -> Value:
    is_object = b.unsqueeze(b.not_equal(b.iota(scores.shape[-2]), background_label), 1)
    return b.logical_and(b.greater(scores, threshold), is_object)


def _need_rectangles(boxes: Value) -> None:
    if boxes.shape[-1] != 4:
        raise UnsupportedFormError("it takes boxes of four coordinates, and no polygons")


def _detections(
    b: Builder, labels: Value, scores: Value, boxes: Value, indices: Value, kept: Value
) -> tuple[Value, Value, Value]:
    """The results, from tensors of [images, places]. The indices are those of rows of the boxes."""
    rows = b.concat([b.stack([labels, scores], -1), b.gather(b.reshape(boxes, (-1, 4)), indices)], -1)
    found = _found(b, kept)
    return b.index(rows, found), b.index(b.cast(b.unsqueeze(indices, -1), DType.INT32), found), _counts(b, kept)


@register("multiclass_nms3")
def multiclass_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    box_counts: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Value, ...]:
    """Scores are [images, classes, boxes]; or [boxes, classes], where each class has boxes of its own."""
    _need_rectangles(boxes)
    is_flat, owned = scores.rank == 2, b.constant(True)
    if is_flat:
        if box_counts is None:
            raise UnsupportedFormError("scores of [boxes, classes] need the number of boxes of each image")
        owned = b.unsqueeze(_owned(b, box_counts, scores.shape[0]), 1)
        scores = b.broadcast_to(b.transpose(scores, (1, 0)), (box_counts.shape[0], *scores.shape[::-1]))
    images, classes, count = scores.shape
    positions, counts = b.non_max_suppression(
        b.move_axis(boxes, 0, 1) if is_flat else b.unsqueeze(boxes, 1),
        scores,
        nms_threshold,
        valid=b.logical_and(_is_candidate(b, scores, score_threshold, background_label), owned),
        pixel_offset=int(not normalized),
        closed=True,
        eta=min(nms_eta, 1),
        most_candidates=_limit(nms_top_k),
        most_kept=_limit(keep_top_k),
    )
    labels = b.broadcast_to(b.unsqueeze(b.iota(classes), 1), positions.shape)
    columns = labels, b.gather_elements(scores, positions, 2), positions, _is_filled(b, positions, counts)
    labels, best, positions, kept = (b.flatten(each, 1) for each in columns)
    if keep_top_k > -1 or is_flat:
        # The best of all classes go back into the order of classes; within one, by score or else by position.
        places, kept = _best(b, best, kept, _limit(keep_top_k))
        keys = b.gather_elements(b.add(b.multiply(labels, count), positions), places, 1) if is_flat else places
        order = b.top_k(keys, keys.shape[1], largest=False, stable=True)[1]
        places, kept = (b.gather_elements(each, order, 1) for each in (places, kept))
        labels, best, positions = (b.gather_elements(each, places, 1) for each in (labels, best, positions))
    if is_flat:
        return _detections(b, labels, best, boxes, b.add(b.multiply(positions, classes), labels), kept)
    return _detections(b, labels, best, boxes, b.add(positions, _first_rows(b, images, count)), kept)


def _first_rows(b: Builder, images: Size, count: Size) -> Value:
    return b.unsqueeze(b.multiply(b.iota(images), count), 1)


@register("matrix_nms")
def matrix_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Value, ...]:
    _need_rectangles(boxes)
    (images, classes, count), sigma = scores.shape, gaussian_sigma if use_gaussian else None
    order, valid = _best(b, scores, _is_candidate(b, scores, score_threshold, background_label), _limit(nms_top_k))
    indices = b.add(order, b.unsqueeze(_first_rows(b, images, count), 1))
    ordered = b.gather(b.reshape(boxes, (-1, 4)), indices)
    decays = b.matrix_decay(ordered, valid, sigma=sigma, pixel_offset=int(not normalized))
    lowered = b.cast(b.multiply(b.gather_elements(scores, order, 2), decays), scores.dtype)
    labels = b.broadcast_to(b.unsqueeze(b.iota(classes), 1), order.shape)
    columns = labels, lowered, indices, b.logical_and(valid, b.greater(lowered, post_threshold))
    labels, lowered, indices, kept = (b.flatten(each, 1) for each in columns)
    places, kept = _best(b, lowered, kept, _limit(keep_top_k))
    labels, lowered, indices = (b.gather_elements(each, places, 1) for each in (labels, lowered, indices))
    return _detections(b, labels, lowered, boxes, indices, kept)


@register("nms")
def nms(b: Builder, boxes: Value, *, threshold: float) -> Value:
    """The boxes come by falling score."""
    positions, count = b.non_max_suppression(boxes, b.full(boxes.shape[:1], 0.0), threshold)
    return b.masked_select(positions, _is_filled(b, positions, count))


@register("generate_proposals")
def generate_proposals(
    b: Builder,
    scores: Value,
    deltas: Value,
    image_sizes: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Value, ...]:
    pixel, images = int(pixel_offset), scores.shape[0]
    scores = b.flatten(b.move_axis(scores, 1, -1), 1)
    most = size_min(scores.shape[1], pre_nms_top_n) if pre_nms_top_n > 0 else scores.shape[1]
    best, order = b.top_k(scores, most, stable=True)
    deltas = b.index(b.reshape(b.move_axis(deltas, 1, -1), (images, -1, 4)), [b.unsqueeze(b.iota(images), 1), order])
    anchors, variances = (b.gather(b.reshape(each, (-1, 4)), order) for each in (anchors, variances))
    (low, high), (shift, growth) = _corners(b, anchors), _corners(b, b.multiply(deltas, variances))
    extent = b.add(b.subtract(high, low), pixel)
    centre = b.add(low, b.multiply(b.add(shift, 0.5), extent))
    half = b.multiply(b.multiply(b.unary("exp", b.minimum(growth, _LARGEST_LOG_SCALE)), extent), 0.5)
    limit = b.subtract(b.unsqueeze(b.flip(b.narrow(image_sizes, 1, 0, 2), 1), 1), pixel)
    low, high = (
        b.maximum(b.minimum(each, limit), 0)
        for each in (b.subtract(centre, half), b.subtract(b.add(centre, half), pixel))
    )
    is_large = b.reduce("all", b.greater_equal(b.add(b.subtract(high, low), pixel), max(min_size, 1)), -1)
    boxes, kept = b.concat([low, high], -1), is_large
    if nms_thresh > 0:
        positions, counts = b.non_max_suppression(
            boxes,
            best,
            nms_thresh,
            valid=is_large,
            pixel_offset=pixel,
            closed=True,
            eta=min(eta, 1),
            most_kept=post_nms_top_n if post_nms_top_n > 0 else None,
        )
        boxes = b.index(boxes, [b.unsqueeze(b.iota(images), 1), positions])
        best, kept = b.gather_elements(best, positions, 1), _is_filled(b, positions, counts)
    # An image with no proposal gets one of zeros.
    has_any = b.reduce("any", kept, 1, keepdim=True)
    kept = b.where(has_any, kept, b.equal(b.iota(kept.shape[1]), 0))
    found = _found(b, kept)
    boxes, best = b.where(b.unsqueeze(has_any, -1), boxes, 0), b.where(has_any, best, 0)
    return b.index(boxes, found), b.unsqueeze(b.index(best, found), 1), _counts(b, kept)


@register("distribute_fpn_proposals")
def distribute_fpn_proposals(
    b: Builder,
    boxes: Value,
    counts: Value,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Value], list[Value], Value]:
    side = b.unary("sqrt", _area(b, *_corners(b, boxes), int(pixel_offset)))
    octaves = b.divide(b.unary("log", b.add(b.divide(side, refer_scale), 1e-6)), math.log(2))
    levels = b.clamp(b.unary("floor", b.add(octaves, refer_level)), min_level, max_level)
    owns = _owned(b, counts, boxes.shape[0])
    members = [b.equal(levels, level) for level in range(min_level, max_level + 1)]
    chosen = [_found(b, each)[0] for each in members]
    restore = b.top_k(b.concat(chosen), boxes.shape[0], largest=False)[1]
    numbers = [_counts(b, b.logical_and(owns, each)) for each in members]
    return [b.gather(boxes, each) for each in chosen], numbers, b.cast(b.unsqueeze(restore, 1), DType.INT32)
