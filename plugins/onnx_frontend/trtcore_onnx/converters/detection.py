"""Non-maximum suppression."""

from __future__ import annotations

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value
from trtcore_onnx.converters.common import register


@register("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    first, second = b.split(boxes, [2, 2], -1)
    if center_point_box:
        half = b.multiply(second, 0.5)
        corners = b.subtract(first, half), b.add(first, half)
    else:  # any two opposite corners
        corners = b.minimum(first, second), b.maximum(first, second)
    threshold, limit = _setting(b, iou_threshold), _setting(b, most)
    if not isinstance(threshold, Value) and not 0 <= threshold <= 1:
        raise UnsupportedFormError(f"the IoU threshold must lie between 0 and 1, not {threshold}")
    positions, counts = b.non_max_suppression(
        b.unsqueeze(b.concat(corners, -1), 1),
        scores,
        threshold,
        valid=True if score_threshold is None else b.greater(scores, b.reshape(score_threshold, ())),
        most_kept=None if isinstance(limit, Value) else max(int(limit), 0),
    )
    if positions.shape[-1] == 0:
        return b.full((0, 3), 0, DType.INT64)
    counts = b.minimum(counts, limit) if isinstance(limit, Value) else counts
    found = b.nonzero(b.less(b.iota(positions.shape[-1]), b.unsqueeze(counts, -1)))
    return b.concat([b.narrow(found, 1, 0, 2), b.unsqueeze(b.index(positions, b.unbind(found, 1)), 1)], 1)


def _setting(b: Builder, given: Value | None) -> float | Value:
    """A number if it is known, and 0 if it is left out."""
    if given is None:
        return 0
    known = b.known_contents(given)
    return b.reshape(given, ()) if known is None else known.item()


@register("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    if mode != "avg":
        raise UnsupportedFormError(f"its mode must be avg, not {mode}")
    bins, is_aligned = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    return b.roi_align(x, boxes, images, bins, scale=spatial_scale, samples=sampling_ratio, aligned=is_aligned)
