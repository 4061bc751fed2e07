"""Matching small trees of ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from trtcore import ops
from trtcore.ir import Value

# A name matches any value, and the same one each time. A number matches a constant of one element that is close to it.
# (label, pattern, ...) matches an op; one written as "label:name" also names the op's result.
# Casts between floats are looked through: a half times a Python number is computed in float32.
Pattern: TypeAlias = str | float | tuple[Any, ...]
Match: TypeAlias = dict[str, Value]

_COMMUTING = ("add", "multiply")
_CLOSE = {2: 2e-3, 4: 1e-5, 8: 1e-5}  # by the bytes of a constant; sources write 1.41421 for the root of 2


def match(value: Value, *patterns: Pattern) -> Match | None:
    """The named values of the first pattern that fits."""
    return next((found for pattern in patterns for found in _matches(value, pattern, {})), None)


def number_in(value: Value) -> float | None:
    """The number in a constant of one element."""
    array = ops.constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _matches(value: Value, pattern: Pattern, found: Match) -> Iterator[Match]:
    value = _uncast(value)
    if isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield found | {pattern: value}
    elif not isinstance(pattern, tuple):
        number = number_in(value) if value.dtype.is_float else None
        if number is not None and math.isclose(number, pattern, rel_tol=_CLOSE[value.dtype.itemsize]):
            yield found
    elif (node := value.producer) is not None:
        (label, _, name), *parts = pattern[0].partition(":"), *pattern[1:]
        if node.op.label == label and len(parts) == len(node.operands) and found.get(name, value) is value:
            for operands in itertools.permutations(node.operands) if label in _COMMUTING else [node.operands]:
                yield from _all_match(list(zip(operands, parts, strict=True)), found | ({name: value} if name else {}))


def _uncast(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, ops.Cast) and value.dtype.is_float:
        if not (source := value.producer.operands[0]).dtype.is_float:
            break
        value = source
    return value


def _all_match(pairs: list[tuple[Value, Pattern]], found: Match) -> Iterator[Match]:
    if not pairs:
        yield found
        return
    for partial in _matches(*pairs[0], found):
        yield from _all_match(pairs[1:], partial)
