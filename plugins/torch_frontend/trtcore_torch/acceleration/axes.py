"""Which axes of a method's arguments are dynamic, and over what range."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.sdk import ConversionError, Dim
from trtcore_torch.acceleration.calls import Call, Shapes
from trtcore_torch.ranges import with_room

_LEAST_MAX = 16
_LEAST_MAX_OF_IDS = (64, 512)  # for the first axis and the others: how many tokens come is hard to foresee
_IMAGE_STEP = 8  # networks that halve an image several times take other paths at other sizes


@dataclass(frozen=True)
class Axes:
    """`marks` has for each tensor, by axis, the name of one of `dims` or else the user's own mark."""

    marks: Sequence[Mapping[int, Any]]
    dims: Mapping[str, Dim]

    def dynamic(self, dims: Mapping[str, Dim]) -> list[dict[int, Any]]:
        return [{axis: dims[x] if isinstance(x, str) else x for axis, x in each.items()} for each in self.marks]


def axes_for(call: Call, shapes: Iterable[Shapes], given: Mapping[str, Any], has_room: bool) -> Axes:
    """Axes that varied together are one dim. `given` has the user's marks by the name of a tensor."""
    shapes, names = list(shapes), call.names
    groups: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for index, shape in enumerate(call.shapes):
        for axis in range(len(shape)):
            groups.setdefault(tuple(each[index][axis] for each in shapes), []).append((index, axis))
    marks: list[dict[int, Any]] = [
        _by_axis(given.get(name), name, len(x)) for name, x in zip(names, call.shapes, strict=True)
    ]
    dims = {}
    for sizes, places in groups.items():
        has_varied, free = len(set(sizes)) > 1, [(i, axis) for i, axis in places if names[i] not in given]
        stated = {axis: marks[i][axis] for i, axis in places if axis in marks[i]}
        for index, axis in free:
            if axis in stated or (stated and has_varied):  # as the mask follows the tokens
                marks[index][axis] = stated.get(axis, next(iter(stated.values())))
            elif has_varied:
                name = marks[index][axis] = f"{names[free[0][0]]}_{free[0][1]}"
                dims[name] = _dim(name, sizes, call, free) if has_room else Dim(name, min(sizes), max=max(sizes))
    return Axes(marks, dims)


def _dim(name: str, sizes: Sequence[int], call: Call, places: Sequence[tuple[int, int]]) -> Dim:
    least, most, is_first = min(sizes), max(sizes), all(axis == 0 for _, axis in places)
    if not any(call.tensors[index].is_floating_point() for index, _ in places):
        return Dim(name, min(least, 1), max=max(with_room(most, 4), _LEAST_MAX_OF_IDS[not is_first]))
    if all(axis >= 2 and call.tensors[index].dim() >= 4 for index, axis in places):
        step = math.gcd(_IMAGE_STEP, *sizes)
        return Dim(name, min(least, max(least // 2, 2)), max=with_room(most, 2), multiple_of=step)
    return Dim(name, min(least, 1 if is_first else max(least // 8, 1)), max=max(with_room(most, 4), _LEAST_MAX))


def _by_axis(marks: Any, name: str, rank: int) -> dict[int, Any]:
    marks = dict(enumerate(marks)) if isinstance(marks, list | tuple) else marks or {}
    if not isinstance(marks, Mapping) or not all(type(axis) is int and -rank <= axis < rank for axis in marks):
        raise ConversionError(f"`dynamic` must give {name!r} a dict of its {rank} axes, as in {{0: Dim(...)}}")
    return {axis % rank: mark for axis, mark in marks.items() if mark is not None}


def marks_for(dynamic: Any, title: str, call: Call) -> dict[str, Any]:
    """The user's `dynamic`, by the names of this call's tensors. An entry for a method goes before the others."""
    if dynamic is False:
        return dict.fromkeys(call.names)
    entries = _entries(dynamic)
    if title in entries and title not in call.tree.keys:
        entries |= _entries(entries[title])
    entries |= {name: entries[place] for place, name in enumerate(call.tree.keys) if place in entries}
    marks = {}
    for name, path in zip(call.names, call.paths, strict=True):
        if path[0] in entries:
            marks[name] = entries[path[0]]
            for key in path[1:]:
                marks[name] = _entries(marks[name]).get(key)
    return marks


def check_names(dynamic: Any, known: Mapping[str, Sequence[Any]]) -> None:
    """`known` has the names of the arguments of each method."""
    arguments = {each for names in known.values() for each in (*names, *range(len(names)))}
    for key, entry in _entries(dynamic).items():
        inner = () if key in arguments or key not in known else _entries(entry)
        unknown = [x for x in inner if x not in (*known[key], *range(len(known[key])))]
        if unknown or not (key in arguments or key in known):
            listed = "; ".join(f"{title}({', '.join(map(str, names))})" for title, names in known.items())
            raise ConversionError(f"`dynamic` names {[*unknown, key][0]!r}, but the calls were of {listed}")


def _entries(dynamic: Any) -> dict[Any, Any]:
    if not (dynamic is None or dynamic is False or isinstance(dynamic, Mapping | list | tuple)):
        raise ConversionError(f"`dynamic` maps methods or arguments to their axes, and cannot be {dynamic!r}")
    return dict(enumerate(dynamic)) if isinstance(dynamic, list | tuple) else dict(dynamic or {})
