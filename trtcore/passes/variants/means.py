"""The mean of each large fp16 image as that of its pooled parts, since one kernel sums an image on few threads."""

from __future__ import annotations

import itertools
import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Op, Value
from trtcore.passes.rewrite.patterns import OneOf, P
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.variants import profit

IMAGE_MEANS = ops.Reduce("mean", (2, 3)), ops.AdaptivePool((1, 1), "adaptive_average")
_BLOCK = 4
_STRIP_AREAS, _LONGEST_STRIP = range(_BLOCK, _BLOCK**2 + 1), 8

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


def _strip(match: Match) -> tuple[int, int] | None:
    """The largest window that tiles the image and is no larger than a block; of those, the widest."""
    sides = [
        [side for side in range(1, _LONGEST_STRIP + 1) if size and size % side == 0] for size in _image_size(match)
    ]
    windows = (window for window in itertools.product(*sides) if sides and math.prod(window) in _STRIP_AREAS)
    return max(((rows, columns) for rows, columns in windows), key=lambda x: (math.prod(x), x[1]), default=None)


@rule(*_MEANS, check=lambda match: _strip(match) is not None and not _has_whole_blocks(match), pays=profit.pooled_mean)
def pooled_strips(b: Builder, op: Op, x: Value, *, images: Value, match: Match) -> Value:
    strip = _strip(match)
    assert strip is not None
    return b.emit(match.producer("mean").op, b.average_pool(images, strip, strides=strip))
