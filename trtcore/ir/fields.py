"""Holds what was decoded from a file to the annotations of the class that it is for."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from trtcore.errors import GraphError

# What Python takes in place of each, frontends may have written.
_STAND_INS: dict[Any, Any] = {float: float | int, bool: int}


def check_fields(cls: type, values: Mapping[str, Any]) -> None:
    annotations = _annotations(cls)
    for name, value in values.items():
        if not _fits(value, annotations.get(name, Any)):
            raise GraphError(f"the {name} of a {cls.__name__} cannot be {value!r:.60}")


@functools.cache
def _annotations(cls: type) -> dict[str, Any]:
    """Nothing holds a plugin's op to its annotations when it is made, so nothing may when it is read."""
    return typing.get_type_hints(cls) if cls.__module__.startswith("trtcore.") else {}


def _fits(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, each) for each in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        wanted = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(wanted) and all(map(_fits, value, wanted))
    if origin is not None:
        return isinstance(value, np.ndarray)  # the one other generic type that is saved
    return annotation is Any or isinstance(value, _STAND_INS.get(annotation, annotation))
