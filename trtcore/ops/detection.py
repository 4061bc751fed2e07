"""Non-maximum suppression. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, Size, TensorType, size_min
from trtcore.ops.rules import need, need_floats, need_indices, need_shape

LOWEST_ADAPTED = 0.5  # a threshold adapts only while it is above this
_FLOPS_OF_A_PAIR = 16
_BLOCK = 128  # boxes that the evaluator compares at once


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Takes the valid boxes by falling score, and keeps each whose IoU with all that are kept is at most the threshold.

    Operands: boxes [..., n, 4], whose axis before n may be 1; scores and `valid` [..., n]; perhaps classes [..., n],
    between which nothing is suppressed; and a 0-d threshold if the attribute is None. Results: the kept positions
    [..., k] in that order and padded with 0, and their count [...]. Of equal scores the first wins, and NaN is highest.

    `pixel_offset` is added to each width and height. If `closed`, boxes that only touch intersect, an inverted box has
    no area, and an IoU that is NaN suppresses. Each box that is kept multiplies a threshold above 0.5 by `eta`.
    """

    name = "non_max_suppression"
    threshold: float | None
    pixel_offset: int = 0
    closed: bool = False
    eta: float = 1.0
    most_candidates: int | None = None
    most_kept: int | None = None

    def infer(
        self, guards: Guards, boxes: TensorType, scores: TensorType, valid: TensorType, *rest: TensorType
    ) -> list[TensorType]:
        need(self.threshold is None or self.threshold >= 0, f"the threshold must be 0 or more, not {self.threshold}")
        need(0 <= self.eta <= 1, f"eta must lie between 0 and 1, not {self.eta}")
        need(min(self.most_candidates or 0, self.most_kept or 0) >= 0, "a limit cannot be negative")
        need_floats(scores)
        _need_boxes(guards, boxes, valid, self.pixel_offset, may_share=True)
        need_shape(guards, scores, valid.shape, "the scores")
        if self.threshold is None:
            need(bool(rest) and rest[-1].rank == 0 and rest[-1].dtype.is_float, "the threshold must be a 0-d float")
            rest = rest[:-1]
        need(len(rest) <= 1, "it has too many operands")
        for classes in rest:
            need_indices(classes)
            need_shape(guards, classes, valid.shape, "the classes")
        *problems, count = valid.shape
        return [TensorType(DType.INT64, (*problems, self.kept_of(count))), TensorType(DType.INT64, tuple(problems))]

    @property
    def adapts(self) -> bool:
        return self.eta < 1 and (self.threshold is None or self.threshold > LOWEST_ADAPTED)

    def candidates_of(self, count: Size) -> Size:
        return count if self.most_candidates is None else size_min(count, self.most_candidates)

    def kept_of(self, count: Size) -> Size:
        count = self.candidates_of(count)
        return count if self.most_kept is None else size_min(count, self.most_kept)

    def evaluate(self, boxes: Array, scores: Array, valid: Array, *rest: Array) -> list[Array]:
        threshold = boxes.dtype.type(rest[-1] if self.threshold is None else self.threshold)
        classes = rest[0] if rest and rest[0].ndim else np.zeros(valid.shape, np.int8)
        boxes, counts = np.broadcast_to(boxes, (*valid.shape, 4)), np.zeros(valid.shape[:-1], np.int64)
        most = min(each for each in (valid.shape[-1], self.most_candidates, self.most_kept) if each is not None)
        positions = np.zeros((*counts.shape, most), np.int64)
        for problem in np.ndindex(counts.shape):
            backwards = np.flatnonzero(valid[problem])[::-1]
            order = backwards[np.argsort(scores[problem][backwards], kind="stable")][::-1][: self.most_candidates]
            kept = order[self._kept(boxes[problem][order], classes[problem][order], threshold, most)]
            counts[problem], positions[problem][: len(kept)] = len(kept), kept
        return [positions, counts]

    def _kept(self, boxes: Array, classes: Array, threshold: Array, most: int) -> list[int]:
        """A block at a time, since what is kept of the first boxes does not depend on the later ones."""
        worse = np.maximum if self.closed else np.fmax

        def between(first: Array, second: Array) -> Array:
            found = overlaps(boxes[first, None], boxes[second], self.pixel_offset, self.closed)
            return np.where(classes[first, None] == classes[second], found, 0)

        kept: list[int] = []
        for start in range(0, len(boxes) if most else 0, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, len(boxes)))
            worst = worse.reduce(between(np.array(kept, np.int64), block), 0, initial=0)
            if kept:
                block, worst = block[worst <= threshold], worst[worst <= threshold]
            for place, row in enumerate(between(block, block)):
                if not kept or worst[place] <= threshold:
                    kept.append(block[place])
                    if len(kept) == most:
                        return kept
                    if threshold > LOWEST_ADAPTED:
                        threshold = threshold * boxes.dtype.type(self.eta)
                    worst = worse(worst, row)
        return kept

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        """The least that it can be. The rest depends on the data."""
        return Cost(flops=_FLOPS_OF_A_PAIR * operands[1].element_count)


@dataclass(frozen=True)
class MatrixDecay(Op):
    """The factor, of at most 1, by which matrix NMS lowers the score of each box [..., n, 4], for those before it.

    The boxes come by falling score, and the `valid` ones [..., n] first. The decay is linear, or Gaussian with `sigma`.
    IoU is as in a `closed` NMS, and a term that is NaN is left out.
    """

    name = "matrix_decay"
    sigma: float | None
    pixel_offset: int = 0

    def infer(self, guards: Guards, boxes: TensorType, valid: TensorType) -> TensorType:
        _need_boxes(guards, boxes, valid, self.pixel_offset, may_share=False)
        return boxes.with_shape(valid.shape)

    def evaluate(self, boxes: Array, valid: Array) -> Array:
        decays = np.ones(valid.shape, boxes.dtype)
        for problem in np.ndindex(valid.shape[:-1]):
            chosen = boxes[problem][valid[problem]]
            worst = np.zeros(len(chosen), boxes.dtype)
            for place in range(1, len(chosen)):
                found, before = overlaps(chosen[place], chosen[:place], self.pixel_offset, True), worst[:place]
                worst[place] = np.fmax.reduce(found, initial=0)
                terms = (
                    (1 - found) / (1 - before) if self.sigma is None else np.exp((before**2 - found**2) * self.sigma)
                )
                decays[problem][place] = np.fmin.reduce(terms, initial=1)
        return decays

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        """The least that it can be. The rest depends on the data."""
        return Cost(flops=_FLOPS_OF_A_PAIR * operands[1].element_count)


def overlaps(first: Array, second: Array, pixel_offset: int, closed: bool) -> Array:
    """The IoU of boxes [..., 4] that broadcast."""

    def area(boxes: Array) -> Array:
        sides = boxes[..., 2:] - boxes[..., :2]
        return np.where(closed & (sides < 0).any(-1), 0, (sides + pixel_offset).prod(-1))

    def along(axis: int) -> tuple[Array, Array]:
        (low, high), (other_low, other_high) = ((x[..., axis].copy(), x[..., axis + 2].copy()) for x in (first, second))
        side = np.minimum(high, other_high) - np.maximum(low, other_low) + pixel_offset
        return side, (other_low > high) | (other_high < low) if closed else ~(side > 0)

    (width, beside), (height, above) = along(0), along(1)
    shared = width * height
    return np.where(beside | above, 0, shared / (area(first) + area(second) - shared))


def _need_boxes(guards: Guards, boxes: TensorType, valid: TensorType, pixel_offset: int, *, may_share: bool) -> None:
    need(pixel_offset in (0, 1), f"the pixel offset must be 0 or 1, not {pixel_offset}")
    need_floats(boxes)
    need(valid.dtype is DType.BOOL and valid.rank > 0, "`valid` must be bool and have an axis")
    shape = [*valid.shape, 4]
    if may_share and boxes.rank == len(shape) > 2 and boxes.shape[-3] == 1:
        shape[-3] = 1
    need_shape(guards, boxes, tuple(shape), "the boxes")
