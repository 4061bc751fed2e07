"""Box selection. The number of results depends on the data, so these evaluate but do not build."""

from __future__ import annotations

import math

from trtcore.sdk import Builder, DType, Iterate, Size, UnsupportedFormError, Value, size_min
from trtcore_paddle.converters.common import register

_LARGEST_LOG_SCALE = math.log(1000 / 16)


def _corners(b: Builder, boxes: Value) -> tuple[Value, Value]:
    return b.narrow(boxes, -1, 0, 2), b.narrow(boxes, -1, 2, 2)


def _area(b: Builder, low: Value, high: Value, pixel: int) -> Value:
    is_valid = b.logical_not(b.reduce("any", b.less(high, low), -1))
    return b.where(is_valid, b.reduce("prod", b.add(b.subtract(high, low), pixel), -1), 0)


def _survivors(b: Builder, boxes: Value, is_candidate: Value, threshold: float, eta: float, pixel: int) -> Value:
    """Greedy suppression of boxes [..., count, 4] that are sorted by score."""
    if eta < 1:
        raise UnsupportedFormError("a threshold that adapts (eta below 1) is not supported")
    low, high = _corners(b, boxes)
    areas, ranks = _area(b, low, high, pixel), b.iota(boxes.shape[-2])

    def suppress(kept: Value, rank: Value, box: Value, area: Value) -> list[Value]:
        own_low, own_high = _corners(b, b.unsqueeze(box, -2))
        shared = _area(b, b.maximum(low, own_low), b.minimum(high, own_high), pixel)
        overlaps = b.greater(b.divide(shared, b.subtract(b.add(areas, b.unsqueeze(area, -1)), shared)), threshold)
        is_beaten = b.logical_and(
            b.logical_and(overlaps, b.greater(ranks, rank)), b.unsqueeze(b.gather(kept, rank, -1), -1)
        )
        return [b.logical_and(kept, b.logical_not(is_beaten))]

    return b.loop(suppress, [is_candidate], iterate=[Iterate(ranks), Iterate(boxes, -2), Iterate(areas, -1)])[0]


def _best(b: Builder, scores: Value, limit: int) -> list[Value]:
    count: Size = scores.shape[-1]
    return b.top_k(scores, size_min(count, limit) if limit > 0 else count)


def _found(b: Builder, kept: Value) -> list[Value]:
    coordinates = b.nonzero(kept)
    return [b.select(coordinates, 1, axis) for axis in range(kept.rank)]


def _counts(b: Builder, kept: Value) -> Value:
    return b.cast(b.reduce("sum", b.flatten(kept, 1), 1), DType.INT32)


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
    if scores.rank != 3:
        raise UnsupportedFormError("only scores of [images, classes, boxes] are supported")
    best, order = _best(b, scores, nms_top_k)
    ordered = b.index(boxes, [b.reshape(b.iota(boxes.shape[0]), (-1, 1, 1)), order])
    is_object = b.unsqueeze(b.not_equal(b.iota(scores.shape[1]), background_label), 1)
    is_candidate = b.logical_and(b.greater(best, score_threshold), is_object)
    kept = _survivors(b, ordered, is_candidate, nms_threshold, nms_eta, int(not normalized))
    if keep_top_k > -1:
        ranked = b.flatten(b.where(kept, best, -math.inf), 1)
        places = b.top_k(ranked, size_min(ranked.shape[1], keep_top_k))[1]
        kept = b.logical_and(
            kept, b.reshape(b.scatter_elements(b.full(ranked.shape, False), places, True, 1), kept.shape)
        )
    found = _found(b, kept)
    rows = b.concat([b.stack([found[1], b.index(best, found)], 1), b.index(ordered, found)], 1)
    indices = b.add(b.multiply(found[0], boxes.shape[1]), b.index(order, found))
    return rows, b.cast(b.unsqueeze(indices, 1), DType.INT32), _counts(b, kept)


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
    best, order = _best(b, b.flatten(b.move_axis(scores, 1, -1), 1), pre_nms_top_n)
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
        kept = _survivors(b, boxes, is_large, nms_thresh, eta, pixel)
        if post_nms_top_n > 0:
            kept = b.logical_and(kept, b.less_equal(b.cumulative_sum(kept, 1), post_nms_top_n))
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
    places, ends = b.iota(boxes.shape[0]), b.unsqueeze(b.cumulative_sum(counts, 0), 1)
    owns = b.logical_and(b.less(places, ends), b.greater_equal(places, b.subtract(ends, b.unsqueeze(counts, 1))))
    members = [b.equal(levels, level) for level in range(min_level, max_level + 1)]
    chosen = [_found(b, each)[0] for each in members]
    restore = b.top_k(b.concat(chosen), boxes.shape[0], largest=False)[1]
    numbers = [_counts(b, b.logical_and(owns, each)) for each in members]
    return [b.gather(boxes, each) for each in chosen], numbers, b.cast(b.unsqueeze(restore, 1), DType.INT32)
