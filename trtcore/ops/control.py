"""Loops and conditionals."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, Region, Size, TensorType
from trtcore.ir.evaluator import RegionFunction
from trtcore.ops.rules import need, need_axes, replace_axis

_FLAG = TensorType(DType.BOOL, ())


class _ControlFlow(Op):
    moves_data = True

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost()


@dataclass(frozen=True)
class If(_ControlFlow):
    """Runs its first region if the 0-d operand is true, else its second."""

    name = "if"

    def infer(self, regions: Sequence[Region], guards: Guards, condition: TensorType) -> list[TensorType]:
        need(condition == _FLAG, "the condition must be a 0-d bool")
        need(len(regions) == 2 and not any(region.parameters for region in regions), "it takes two plain regions")
        first, second = self.branch_types(regions)
        need(len(first) == len(second) > 0, "the branches must give the same number of results, and at least one")
        pairs = zip(first, second, strict=True)
        return [guards.same_type(a, b, "the branches must give the same types") for a, b in pairs]

    def branch_types(self, regions: Sequence[Region]) -> list[list[TensorType]]:
        return [[result.type for result in region.results] for region in regions]

    def evaluate(self, regions: Sequence[RegionFunction], condition: Array) -> list[Array]:
        return regions[0 if condition else 1]()


@dataclass(frozen=True)
class Loop(_ControlFlow):
    """Operands: the initial states, then the tensors to iterate over. Results: the last states, then the scans.

    The first region maps (states, items) to (next states, scan items). A second region makes it a while loop:
    it maps the states to a 0-d bool, and is asked before each trip. `trips` is the trip count, or with a condition
    its limit. `iterators` has (axis, reverse) for each iterated tensor. `scans` has (axis, reverse, shape of the
    whole scan); trip i fills place i, or `trips - 1 - i` if reversed, and places that no trip filled hold zeros.
    """

    name = "loop"
    trips: Size | None
    iterators: tuple[tuple[int, bool], ...] = ()
    scans: tuple[tuple[int, bool, tuple[Size, ...]], ...] = ()

    def infer(self, regions: Sequence[Region], guards: Guards, *operands: TensorType) -> list[TensorType]:
        count = len(operands) - len(self.iterators)
        states, body = operands[:count], regions[0]
        need(len(body.results) == count + len(self.scans) > 0, "the body must give each state and each scan item")
        for state, result in zip(states, body.results, strict=False):
            guards.same_type(state, result.type, "a state must keep its type from trip to trip")
        if len(regions) == 2:
            need([value.type for value in regions[1].results] == [_FLAG], "the condition must be a 0-d bool")
            _need_parameters(guards, regions[1], states)
        if self.trips is None:
            need(len(regions) == 2, "it needs a trip count, a tensor to iterate over, or a condition")
            need(not self.iterators and not self.scans, "a while loop with iterators or scans needs a trip limit")
            _need_parameters(guards, body, states)
            return list(states)
        guards.require(0, "<=", self.trips, "the trip count cannot be negative")
        items = []
        for tensor, (axis, _) in zip(operands[count:], self.iterators, strict=True):
            need_axes(tensor, axis)
            guards.equal(tensor.shape[axis], self.trips, "an iterated axis must be as long as the loop")
            items.append(tensor.with_shape(replace_axis(tensor.shape, axis)))
        _need_parameters(guards, body, [*states, *items])
        scans = []
        for item, (axis, _, shape) in zip(body.results[count:], self.scans, strict=True):
            scans.append(item.type.with_shape(shape))
            need_axes(scans[-1], axis)
            stacked = item.type.with_shape((*item.shape[:axis], self.trips, *item.shape[axis:]))
            guards.same_type(scans[-1], stacked, "a scan must be its items, stacked")
        return [*states, *scans]

    def evaluate(self, regions: Sequence[RegionFunction], *operands: Array) -> list[Array]:
        count = len(operands) - len(self.iterators)
        states = list(operands[:count])
        sequences = [_in_trip_order(x, *iterator) for x, iterator in zip(operands[count:], self.iterators, strict=True)]
        trips: Any = self.trips
        items: list[list[Array]] = []
        for trip in itertools.count() if trips is None else range(trips):
            if len(regions) == 2 and not regions[1](*states)[0]:
                break
            results = regions[0](*states, *(sequence[trip, ...] for sequence in sequences))
            states = results[:count]
            items.append(results[count:])
        scans = []
        layouts: Any = self.scans
        for index, (axis, reverse, shape) in enumerate(layouts):
            scans.append(np.zeros(shape, items[0][index].dtype if items else bool))
            for trip, produced in enumerate(items):
                _in_trip_order(scans[-1], axis, reverse)[trip] = produced[index]
        return [*states, *scans]


@dataclass(frozen=True)
class Segment(_ControlFlow):
    """The part of a partitioned graph that one engine computes. Its region uses no outer value."""

    name = "segment"
    plan: int

    def infer(self, regions: Sequence[Region], guards: Guards, *operands: TensorType) -> list[TensorType]:
        _need_parameters(guards, regions[0], operands)
        return [result.type for result in regions[0].results]

    def evaluate(self, regions: Sequence[RegionFunction], *operands: Array) -> list[Array]:
        return regions[0](*operands)


def _in_trip_order(x: Array, axis: int, reverse: bool) -> Array:
    return np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]


def _need_parameters(guards: Guards, region: Region, types: Sequence[TensorType]) -> None:
    need(len(region.parameters) == len(types), f"a region must take {len(types)} parameters")
    for parameter, expected in zip(region.parameters, types, strict=True):
        guards.same_type(parameter.type, expected, "a region's parameters must fit the operands")
