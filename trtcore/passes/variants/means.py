"""The mean of each large fp16 image as that of its pooled parts, since one kernel sums an image on few threads."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Op, Value
from trtcore.passes.rewrite.patterns import OneOf, P
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.variants import profit

IMAGE_MEANS = ops.Reduce("mean", (2, 3)), ops.AdaptivePool((1, 1), "adaptive_average")
_BLOCK = 4
# For the last stages of a network that takes 224 pixels.
_STRIPS: dict[tuple[int, ...], tuple[int, int]] = {(7, 7): (1, 7), (14, 14): (2, 7)}

_MEAN = P(IMAGE_MEANS, OneOf(P(ops.Cast(DType.FLOAT32), "images"), "images"), name="mean")
_MEANS = _MEAN, P(ops.Cast, _MEAN)


def _image_size(match: Match) -> tuple[int, ...]:
    """Empty unless the images are fp16. Their parts are rounded to half, so the mean must be rounded too."""
    images = match["images"]
    is_half = images.dtype is match.result.dtype is DType.FLOAT16
    return images.type.shape_at({})[2:] if is_half and images.rank == 4 and images.type.is_static else ()


def _has_whole_blocks(match: Match) -> bool:
    return {size % _BLOCK for size in _image_size(match)} == {0} and 0 not in match["images"].shape


@rule(*_MEANS, check=_has_whole_blocks, pays=profit.pooled_mean)
def pooled_mean(b: Builder, op: Op, x: Value, *, images: Value, match: Match) -> Value:
    return b.emit(match.producer("mean").op, b.average_pool(images, (_BLOCK, _BLOCK), strides=_BLOCK))


@rule(*_MEANS, check=lambda match: _image_size(match) in _STRIPS, pays=profit.pooled_mean)
def pooled_strips(b: Builder, op: Op, x: Value, *, images: Value, match: Match) -> Value:
    strip = _STRIPS[_image_size(match)]
    return b.emit(match.producer("mean").op, b.average_pool(images, strip, strides=strip))
