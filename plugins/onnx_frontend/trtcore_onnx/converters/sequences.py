"""Sequences whose length is known at conversion, as Python lists, and optionals. An empty optional is `NOTHING`."""

from __future__ import annotations

from typing import Any

from trtcore.sdk import Builder, UnsupportedFormError, Value, normalise_axis
from trtcore_onnx.converters.common import ints_in, register, sizes_in
from trtcore_onnx.converters.control import Subgraph

NOTHING = object()
_LONGEST = 4096


@register("SequenceEmpty")
def empty(b: Builder, *, dtype: int = 1) -> list[list[Value]]:
    return [[]]


@register("SequenceConstruct")
def construct(b: Builder, *items: Value) -> list[list[Value]]:
    return [list(items)]


@register("SequenceLength")
def length(b: Builder, items: list[Value]) -> Value:
    return b.constant(len(items))


def _place(b: Builder, position: Value, count: int, last: int) -> int:
    (place,) = ints_in(b, position)
    if not -count <= place <= last:
        raise UnsupportedFormError(f"a sequence of {count} has no position {place}")
    return place + count if place < 0 else place


@register("SequenceAt")
def at(b: Builder, items: list[Value], position: Value) -> Value:
    if b.known_contents(position) is None and len({each.type for each in items}) == 1:
        return b.gather(b.stack(items), b.reshape(position, ()))
    return items[_place(b, position, len(items), len(items) - 1)]


@register("SequenceInsert")
def insert(b: Builder, items: list[Value], item: Value, position: Value | None = None) -> list[list[Value]]:
    place = len(items) if position is None else _place(b, position, len(items), len(items))
    return [[*items[:place], item, *items[place:]]]


@register("SequenceErase")
def erase(b: Builder, items: list[Value], position: Value | None = None) -> list[list[Value]]:
    place = _place(b, position or b.constant(-1), len(items), len(items) - 1)
    return [items[:place] + items[place + 1 :]]


@register("SplitToSequence")
def split(b: Builder, x: Value, lengths: Value | None = None, *, axis: int, keepdims: int) -> list[list[Value]]:
    if lengths is not None and lengths.rank:
        return [b.split(x, sizes_in(b, lengths), axis)]
    total, step = x.shape[normalise_axis(axis, x.rank)], 1 if lengths is None else sizes_in(b, lengths)[0]
    count = (total + step - 1) // step
    if not isinstance(count, int) or not 0 <= count <= _LONGEST:
        raise UnsupportedFormError(f"a sequence must have a fixed length of up to {_LONGEST}, not {count}")
    parts = [b.slice(x, axis, part * step, (part + 1) * step) for part in range(count)]
    return [parts if keepdims or lengths else [b.squeeze(each, axis) for each in parts]]


@register("ConcatFromSequence")
def concat(b: Builder, items: list[Value], *, axis: int, new_axis: int) -> Value:
    return b.stack(items, axis) if new_axis else b.concat(items, axis)


@register("SequenceMap")
def map_items(b: Builder, items: list[Value], *others: Value | list[Value], body: Subgraph) -> list[list[Value]]:
    columns = [each if isinstance(each, list) else [each] * len(items) for each in (items, *others)]
    if not items:
        raise UnsupportedFormError("its sequence is empty")
    return [list(each) for each in zip(*(body(*row) for row in zip(*columns, strict=True)), strict=True)]


@register("Optional")
def optional(b: Builder, item: Any = None, *, type: object = None) -> list[Any]:
    return [NOTHING if item is None else item]


@register("OptionalHasElement")
def has_element(b: Builder, item: Any = None) -> Value:
    return b.constant(item is not None and item is not NOTHING)


@register("OptionalGetElement")
def element(b: Builder, item: Any) -> list[Any]:
    if item is NOTHING:
        raise UnsupportedFormError("its optional is empty")
    return [item]
