"""The mean of each large fp16 image as that of its pooled parts, since one kernel sums an image on few threads."""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Op, Value

IMAGE_MEANS = ops.Reduce("mean", (2, 3)), ops.AdaptivePool((1, 1), "adaptive_average")
_BLOCK, _FEWEST_ELEMENTS = 4, 1 << 20
# For the last stages of a network that takes 224 pixels.
_STRIPS: dict[tuple[int, ...], tuple[int, int]] = {(7, 7): (1, 7), (14, 14): (2, 7)}


def pooled_mean(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    mean, x = _large_mean(node, operands)
    if x is None or any(size % _BLOCK != 0 for size in x.shape[2:]):
        return None
    return b.emit(mean, b.average_pool(x, (_BLOCK, _BLOCK), strides=_BLOCK))


def pooled_strips(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    mean, x = _large_mean(node, operands)
    if x is None or (strip := _STRIPS.get(x.type.shape_at({})[2:])) is None:
        return None
    return b.emit(mean, b.average_pool(x, strip, strides=strip))


def _large_mean(node: Node, operands: list[Value]) -> tuple[Op, Value | None]:
    """The op and its images. Their parts are rounded to half, so the mean must be one that is rounded too."""
    mean, x = node.op, next(iter(operands), None)
    if isinstance(mean, ops.Cast) and x is not None and x.producer is not None and x.producer.operands:
        mean, x = x.producer.op, x.producer.operands[0]
    if x is None or mean not in IMAGE_MEANS or node.results[0].dtype is not DType.FLOAT16:
        return mean, None
    if x.producer is not None and isinstance(x.producer.op, ops.Cast) and x.dtype is DType.FLOAT32:
        x = x.producer.operands[0]
    fits = x.rank == 4 and x.dtype is DType.FLOAT16 and x.type.is_static
    return mean, x if fits and math.prod(x.type.shape_at({})) >= _FEWEST_ELEMENTS else None
