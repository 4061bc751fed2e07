"""Finds how often a while loop runs, by following its integer counters for a few trips."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtcore.sdk import Size, bounds, ceil_divide, provably_equal, size_max
from trtcore_paddle.program import Block, Operation
from trtcore_paddle.variables import Variables

# A comparison is true where `sign * (right - left) + offset` is positive.
COMPARISONS = {
    "pd_op.less_than": (1, 0),
    "pd_op.less_equal": (1, 1),
    "pd_op.greater_than": (-1, 0),
    "pd_op.greater_equal": (-1, 1),
}
_COPIES = {"pd_op.assign", "pd_op.assign_out_", "pd_op.array_length"}

Numbers = dict[int, Size | None]  # by variable: an integer, a comparison's margin, or a tensor array's length


@dataclass(frozen=True)
class Count:
    trips: Size
    finals: Mapping[int, Size]  # the counters' values afterwards


def margin_of(name: str, left: Size, right: Size) -> Size:
    sign, offset = COMPARISONS[name]
    return sign * (right - left) + offset


def count_trips(
    body: Block, variables: Variables, start: Numbers, fixed: Numbers, margin: Size, states: Sequence[int]
) -> Count | None:
    """The counters change linearly, so steps that agree for more trips than there are counters agree for all.

    `fixed` has the results in the body that are known to be the same on every trip.
    """
    *operations, last = body.operations
    numbers, history, margins = dict(start), [dict(start)], [margin]
    for _ in range(len(states) + 3):
        for operation in operations:
            computed = _compute(operation, [numbers.get(variables[each]) for each in operation.operands])
            numbers |= dict.fromkeys(
                [*variables.written_in(*operation.blocks), *(variables[r.id] for r in operation.results)]
            )
            if operation.results:
                result = variables[operation.results[0].id]
                numbers[result] = fixed.get(result) if computed is None else computed
        condition, *carried = (numbers.get(variables[each]) for each in last.operands)
        if condition is None:
            return None
        numbers |= dict(zip(body.arguments, carried, strict=True))
        history.append(dict(numbers))
        margins.append(condition)
    fall = _step(margins)
    if not isinstance(fall, int) or fall >= 0:
        return None
    trips = size_max(ceil_divide(margin, -fall), 0)
    steps = {state: (start.get(state), _step([each.get(state) for each in history])) for state in states}
    return Count(
        trips,
        {
            state: first + trips * step
            for state, (first, step) in steps.items()
            if first is not None and step is not None
        },
    )


def _step(values: Sequence[Size | None]) -> Size | None:
    known = [value for value in values if value is not None]
    steps = [after - before for before, after in itertools.pairwise(known)]
    return steps[0] if len(known) == len(values) and all(provably_equal(step, steps[0]) for step in steps) else None


def _compute(operation: Operation, operands: list[Size | None]) -> Size | None:
    name, attributes = operation.name, operation.attributes
    if name == "pd_op.full" and attributes["shape"] in ([], [1]) and attributes["dtype"] != "bool":
        return _whole(attributes["value"])
    known = [operand for operand in operands if operand is not None]
    if not operands or operands[0] is None:
        return None
    first, is_integer = known[0], bool(operation.results) and operation.results[0].dtype in ("int32", "int64")
    if name in _COPIES or (name == "pd_op.cast" and is_integer):
        return first
    if name == "pd_op.array_write_":  # only appending is followed
        return first + 1 if operands[2] is not None and provably_equal(first, operands[2]) else None
    if name == "pd_op.increment_" and (step := _whole(attributes["value"])) is not None:
        return first + step
    if len(known) != 2 or len(operands) != 2:
        return None
    if name in COMPARISONS:
        return margin_of(name, *known)
    if (
        name == "pd_op.scale"
        and is_integer
        and bounds(known[1]) == (1, 1)
        and (bias := _whole(attributes["bias"])) is not None
    ):
        return first + bias
    return {"pd_op.add": first + known[1], "pd_op.subtract": first - known[1]}.get(name) if is_integer else None


def _whole(number: float) -> int | None:
    return int(number) if float(number).is_integer() else None
