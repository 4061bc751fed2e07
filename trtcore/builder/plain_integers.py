"""Lets the builder take NumPy's integers as sizes and axes. The IR tells a known size by its being an `int`."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

ClassT = TypeVar("ClassT", bound=type)

# A parameter that takes a tensor is left alone: there, a NumPy number keeps its dtype.
_OF_SIZES = re.compile(r"(?!.*Array).*\b(int|Size|Scalar|Axes|PerAxis|PaddingLike)\b")


def takes_numpy_integers(cls: ClassT) -> ClassT:
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        parameters = list(inspect.signature(method).parameters.values())
        places = {each.name: place for place, each in enumerate(parameters) if _OF_SIZES.match(str(each.annotation))}
        if places and not name.startswith("_") and parameters[0].name == "self":
            setattr(cls, name, _converting(method, places))
    return cls


def _converting(method: Callable[..., Any], places: dict[str, int]) -> Callable[..., Any]:
    @functools.wraps(method)
    def converted(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        for name, place in places.items():
            if place < len(given):
                given[place] = _plain(given[place])
            elif name in kwargs:
                kwargs[name] = _plain(kwargs[name])
        return method(*given, **kwargs)

    return converted


def _plain(item: Any) -> Any:
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, np.ndarray):
        return _plain(item.tolist())
    is_listed = isinstance(item, tuple | list | map) or inspect.isgenerator(item)
    return tuple(each if type(each) is int else _plain(each) for each in item) if is_listed else item
