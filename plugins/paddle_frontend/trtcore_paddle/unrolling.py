"""A `while` whose states grow, as the ids of greedy decoding do. Each trip that it may make is converted by itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from trtcore.sdk import Builder, UnsupportedFormError, Value, ops, size_max

States = dict[int, Any]
_MOST_TRIPS = 256


def grows(old: Any, new: Any) -> bool:
    if not isinstance(old, Value) or not isinstance(new, Value) or old.rank != new.rank:
        return False
    return any(isinstance(gap := a - c, int) and gap for a, c in zip(old.shape, new.shape, strict=True))


def unrolled(b: Builder, condition: Value, states: States, step: Callable[[States], tuple[Value, States]]) -> States:
    """Where data or sizes may stop it early, all trips are computed, and the states at the stop are chosen."""
    stops: list[tuple[Value, States]] = []
    for _ in range(_MOST_TRIPS + 1):
        if (known := _known(b, condition)) is False:
            return {variable: _at_the_stop(b, variable, last, stops) for variable, last in states.items()}
        if known is None:
            stops.append((b.reshape(condition, ()), states))
        condition, states = step(states)
    raise UnsupportedFormError(f"a loop whose tensors grow must count its trips, up to at most {_MOST_TRIPS}")


def _known(b: Builder, flag: Value) -> bool | None:
    if (sizes := b.known_sizes(flag)) is not None:
        return bool(sizes[0])
    if (contents := b.known_contents(flag)) is not None:
        return bool(contents.all())
    node = flag.producer
    passes_false = node and (node.op.label == "and" or isinstance(node.op, ops.Reshape | ops.Broadcast))
    return False if node and passes_false and any(_known(b, each) is False for each in node.operands) else None


def _at_the_stop(b: Builder, variable: int, last: Any, stops: list[tuple[Value, States]]) -> Any:
    earlier = [(goes_on, states[variable]) for goes_on, states in stops]
    if all(each is last for _, each in earlier):
        return last
    if not all(isinstance(each, Value) and (each.dtype, each.rank) == (last.dtype, last.rank) for _, each in earlier):
        raise UnsupportedFormError("a loop that grows and may stop early must carry tensors of one type and rank")
    shapes = [last.shape, *(each.shape for _, each in earlier)]
    room = [functools.reduce(size_max, sizes) for sizes in zip(*shapes, strict=True)]

    def padded(x: Value) -> Value:
        return b.pad(x, [(0, most - size) for most, size in zip(room, x.shape, strict=True)])

    result, shape = padded(last), b.shape_of(last)
    for goes_on, each in reversed(earlier):
        result, shape = b.where(goes_on, result, padded(each)), b.where(goes_on, shape, b.shape_of(each))
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        result = result if len(set(sizes)) == 1 else b.first(result, b.select(shape, 0, axis), axis)
    return result
