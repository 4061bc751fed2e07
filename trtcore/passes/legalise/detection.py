"""Non-maximum suppression, whose layer TensorRT-RTX cannot build: a sort, and a loop that ends with the candidates.

Each trip compares a window of boxes with all the others, so memory grows no faster than the boxes do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Value, bounds, product
from trtcore.ops.detection import LOWEST_ADAPTED, MatrixDecay, NonMaxSuppression
from trtcore.passes.legalise.sorting import sorted_positions
from trtcore.passes.rewrite.rules import Rules

rules = Rules()

_PAIRS_A_TRIP, _WINDOWS = 2**24, (4, 256)
_ROUNDS = 4  # in a window; a longer chain of boxes that suppress one another takes another trip
_GONE, _OPEN, _KEPT = 0, 1, 2
_COARSE_STEPS = 64  # a multiple of their inverse has so few bits that its product with a whole area is exact


@rules.on(NonMaxSuppression)
def non_max_suppression(
    b: Builder, op: NonMaxSuppression, boxes: Value, scores: Value, valid: Value, *rest: Value
) -> Replacement:
    *problems, count = valid.shape
    rows, most = product(problems), op.kept_of(count)
    if rows == 0 or most == 0:
        return [b.full(shape, 0, DType.INT64) for shape in ((*problems, most), problems)]
    scores, valid = (b.reshape(each, (rows, count)) for each in (scores, valid))
    order = sorted_positions(b, scores, op.candidates_of(count), largest=True, valid=valid)
    corners = (b.broadcast_to(each, (*problems, count)) for each in b.unbind(b.cast(boxes, DType.FLOAT32), -1))
    columns = [*corners, *(each for each in rest if each.rank)]
    candidates = _Boxes.of(b, [b.gather_elements(b.reshape(x, (rows, count)), order, 1) for x in columns], op)
    statuses = b.cast(b.gather_elements(valid, order, 1), DType.INT32)
    threshold = b.cast(rest[-1], DType.FLOAT32) if op.threshold is None else op.threshold
    statuses = (_one_by_one if op.adapts else _by_windows)(b, op, candidates, statuses, threshold)

    is_kept = b.equal(statuses, _KEPT)
    ranks = b.cumulative_sum(b.cast(is_kept, DType.INT32), 1)
    spare = b.tensor(most, DType.INT32)
    places = b.where(is_kept, b.minimum(b.subtract(ranks, 1), spare), spare)
    positions = b.narrow(b.scatter_elements(b.full((rows, most + 1), 0, DType.INT32), places, order, 1), 1, 0, most)
    counts = b.minimum(b.reduce("sum", b.cast(is_kept, DType.INT32), 1), spare)
    return [
        b.cast(b.reshape(x, shape), DType.INT64) for x, shape in ((positions, (*problems, most)), (counts, problems))
    ]


def _by_windows(b: Builder, op: NonMaxSuppression, boxes: _Boxes, statuses: Value, threshold: float | Value) -> Value:
    """The window has the first open boxes, so that nothing outside it can still suppress one of them."""
    size, length = _window_size(statuses), b.tensor(statuses.shape[1], DType.INT32)
    slots = b.iota(size, DType.INT32)
    is_earlier = b.less(b.unsqueeze(slots, 1), slots)

    def step(statuses: Value) -> list[Value]:
        is_open = b.equal(statuses, _OPEN)
        ranks = b.cumulative_sum(b.cast(is_open, DType.INT32), 1)
        places = _count(b, b.less(b.unsqueeze(ranks, 1), b.unsqueeze(b.add(slots, 1), 1)), 2)
        window = boxes.at(b.minimum(places, b.subtract(length, 1)))
        beats = b.logical_and(window.suppress(window, threshold), is_earlier)
        waiting = b.less(places, length)
        wins = b.logical_and(waiting, b.logical_not(_beaten(b, beats, waiting)))
        for _ in range(_ROUNDS - 1):
            waiting = b.logical_and(waiting, b.logical_not(_beaten(b, beats, wins)))
            wins = b.logical_and(waiting, b.logical_not(_beaten(b, beats, waiting)))
        slot = b.clamp(b.subtract(ranks, 1), 0, size - 1)
        has_won = b.logical_and(b.less(ranks, size + 1), b.gather_elements(wins, slot, 1))
        is_later = b.less(b.unsqueeze(places, 2), b.iota(statuses.shape[1], DType.INT32))
        has_lost = _beaten(b, b.logical_and(window.suppress(boxes, threshold), is_later), wins)
        decided = b.where(has_won, _KEPT, b.where(has_lost, _GONE, statuses))
        return [_within_limit(b, op, b.where(is_open, decided, statuses))]

    return _while_open(b, step, statuses)


def _one_by_one(b: Builder, op: NonMaxSuppression, boxes: _Boxes, statuses: Value, threshold: float | Value) -> Value:
    """For a threshold that falls with each box that is kept."""
    rows, length = statuses.shape
    steps, last = b.iota(length, DType.INT32), b.tensor(length - 1, DType.INT32)

    def step(statuses: Value, worst: Value, threshold: Value) -> list[Value]:
        is_open = b.equal(statuses, _OPEN)
        first = _count(b, b.equal(b.cumulative_sum(b.cast(is_open, DType.INT32), 1), 0), 1)
        first = b.unsqueeze(first, 1)
        found = b.squeeze(boxes.at(b.minimum(first, last)).overlaps(boxes), 1)
        worst = b.where(b.greater(found, worst), found, worst)
        if op.closed:
            worst = b.where(b.unary("isnan", found), math.inf, worst)
        threshold = b.where(b.greater(threshold, LOWEST_ADAPTED), b.multiply(threshold, op.eta), threshold)
        decided = b.where(b.equal(steps, first), _KEPT, b.where(b.greater(worst, threshold), _GONE, statuses))
        return [_within_limit(b, op, b.where(is_open, decided, statuses)), worst, threshold]

    return _while_open(b, step, statuses, b.full((rows, length), 0.0), b.full((1, 1), threshold, DType.FLOAT32))


def _within_limit(b: Builder, op: NonMaxSuppression, statuses: Value) -> Value:
    """Drops the boxes that have enough kept ones before them."""
    if op.most_kept is None or op.most_kept >= bounds(statuses.shape[1])[1]:
        return statuses
    is_kept = b.cast(b.equal(statuses, _KEPT), DType.INT32)
    return b.where(b.less(b.subtract(b.cumulative_sum(is_kept, 1), is_kept), op.most_kept), statuses, _GONE)


def _while_open(b: Builder, step: Callable[..., list[Value]], statuses: Value, *others: Value) -> Value:
    def goes_on(trip: Value, statuses: Value, *others: Value) -> Value:
        is_open = b.reduce("any", b.flatten(b.equal(statuses, _OPEN)))
        return b.logical_and(b.less(trip, statuses.shape[1]), is_open)

    states = [b.constant(0, DType.INT64), statuses, *others]
    return b.loop(lambda trip, *states: [b.add(trip, 1), *step(*states)], states, condition=goes_on)[1]


@rules.on(MatrixDecay)
def matrix_decay(b: Builder, op: MatrixDecay, boxes: Value, valid: Value) -> Replacement:
    if 0 in valid.shape:
        return None
    shape = product(valid.shape[:-1]), valid.shape[-1]
    corners = b.unbind(b.reshape(b.cast(boxes, DType.FLOAT32), (*shape, 4)), -1)
    candidates = _Boxes(b, corners, op.pixel_offset, closed=True)
    is_valid, steps = b.reshape(valid, shape), b.iota(shape[1], DType.INT32)

    def lowered(decays: Value, window: _Boxes, places: Value) -> Value:
        found, places = window.overlaps(candidates), b.unsqueeze(places, 1)
        counts = b.logical_and(b.less(steps, places), b.greater(found, 0))
        worst = b.reduce("max", b.where(counts, found, 0), 2, keepdim=True)
        if op.sigma is None:
            terms = b.divide(b.subtract(1, found), b.subtract(1, worst))
        else:
            terms = b.unary("exp", b.multiply(b.subtract(b.multiply(worst, worst), b.multiply(found, found)), op.sigma))
        counts = b.logical_and(b.greater(steps, places), b.less(terms, 1))
        return b.minimum(decays, b.reduce("min", b.where(counts, terms, 1), 1))

    def step(start: Value, decays: Value) -> list[Value]:
        places = b.minimum(b.add(b.iota(size, DType.INT32), start), b.tensor(shape[1] - 1, DType.INT32))
        window = candidates.at(b.broadcast_to(places, (shape[0], size)))
        return [b.add(start, size), lowered(decays, window, places)]

    decays, size = b.full(shape, 1.0), _window_size(is_valid)
    if bounds(shape[1])[0] > 0 and bounds(product(shape) * shape[1])[1] <= _PAIRS_A_TRIP:
        decays = lowered(decays, candidates, steps)
    else:
        longest = _count(b, b.reduce("any", is_valid, 0), 0)
        states = [b.constant(0, DType.INT32), decays]
        decays = b.loop(step, states, condition=lambda start, _: b.less(start, longest))[1]
    return b.cast(b.reshape(b.where(is_valid, decays, 1), valid.shape), boxes.dtype)


def _window_size(x: Value) -> int:
    size = _PAIRS_A_TRIP // int(min(bounds(x.type.element_count)[1], _PAIRS_A_TRIP))
    return int(min(max(size, _WINDOWS[0]), _WINDOWS[1], bounds(x.shape[1])[1]))


def _count(b: Builder, flags: Value, axis: int) -> Value:
    return b.reduce("sum", b.cast(flags, DType.INT32), axis)


def _beaten(b: Builder, beats: Value, able: Value) -> Value:
    return b.reduce("any", b.logical_and(beats, b.unsqueeze(able, 2)), 1)


@dataclass(frozen=True)
class _Boxes:
    """Columns of [problems, boxes]: four corners, and perhaps the class. Pairs are [problems, these, others]."""

    b: Builder
    columns: Sequence[Value]
    pixel_offset: int
    closed: bool

    @classmethod
    def of(cls, b: Builder, columns: Sequence[Value], op: NonMaxSuppression) -> _Boxes:
        return cls(b, columns, op.pixel_offset, op.closed)

    def at(self, places: Value) -> _Boxes:
        columns = [self.b.gather_elements(each, places, 1) for each in self.columns]
        return _Boxes(self.b, columns, self.pixel_offset, self.closed)

    def overlaps(self, others: _Boxes) -> Value:
        meet, shared, union = self._measured(others)
        return self.b.where(meet, self.b.divide(shared, union), 0)

    def suppress(self, others: _Boxes, threshold: float | Value) -> Value:
        b, (meet, shared, union) = self.b, self._measured(others)
        ratio = b.divide(shared, union)
        exceeds = b.logical_not(b.less_equal(ratio, threshold)) if self.closed else b.greater(ratio, threshold)
        if not isinstance(threshold, Value) and threshold < 1:
            # TensorRT's quotient may be off in its last bit, which decides where an IoU equals the threshold.
            single = np.float32(threshold)
            edge = float(single) + float(np.spacing(single)) / 2
            coarse = round(edge * _COARSE_STEPS) / _COARSE_STEPS
            exact = b.greater(b.subtract(shared, b.multiply(union, coarse)), b.multiply(union, edge - coarse))
            is_plain = b.greater(union, 0)
            exceeds = b.where(is_plain, exact, exceeds) if self.closed else exact
        return b.logical_and(meet, exceeds)

    def _measured(self, others: _Boxes) -> tuple[Value, Value, Value]:
        """Whether two meet, and if so the areas of their intersection and their union."""
        b = self.b
        own, other = ([b.unsqueeze(x, axis) for x in each.columns] for each, axis in ((self, 2), (others, 1)))
        width, height = (self._side(b.maximum(own[i], other[i]), b.minimum(own[i + 2], other[i + 2])) for i in (0, 1))
        if self.closed:
            apart = [b.logical_or(b.greater(other[i], own[i + 2]), b.less(other[i + 2], own[i])) for i in (0, 1)]
            meet = b.logical_not(b.logical_or(*apart))
        else:
            meet = b.logical_and(b.greater(width, 0), b.greater(height, 0))
        if len(own) > 4:
            meet = b.logical_and(meet, b.equal(own[4], other[4]))
        shared = b.multiply(width, height)
        return meet, shared, b.subtract(b.add(self._area(*own[:4]), self._area(*other[:4])), shared)

    def _area(self, left: Value, top: Value, right: Value, bottom: Value) -> Value:
        b, area = self.b, self.b.multiply(self._side(left, right), self._side(top, bottom))
        return b.where(b.logical_or(b.less(right, left), b.less(bottom, top)), 0, area) if self.closed else area

    def _side(self, low: Value, high: Value) -> Value:
        side = self.b.subtract(high, low)
        return self.b.add(side, self.pixel_offset) if self.pixel_offset else side
