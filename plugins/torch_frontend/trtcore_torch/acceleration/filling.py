"""Methods that put their results into a dict that they are given, and return it. An engine gives the new entries."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtcore_torch.acceleration.calls import Call

_ARGUMENT, _ENTRIES = "trtcore.argument", "entries"


def as_an_engine(function: Callable[..., Any], call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The function's result on arguments like the call's. If that is one of their dicts, it is left as it was."""
    dicts = {name: (x, dict(x)) for name, x in _named(call, args, kwargs).items() if type(x) is dict}
    result = function(*args, **kwargs)
    for name, (given, before) in dicts.items():
        if given is result and list(before) == list(result)[: len(before)]:
            entries = {key: each for key, each in result.items() if key not in before or before[key] is not each}
            result.clear()
            result.update(before)
            return {_ARGUMENT: name, _ENTRIES: entries}
    return result


def as_the_method(result: Any, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """From an engine's result, and the caller's own arguments."""
    if type(result) is not dict or _ARGUMENT not in result:
        return result
    given = _named(call, args, kwargs)[result[_ARGUMENT]]
    for key, each in result[_ENTRIES].items():
        given[key] = each
    return given


def _named(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip(call.by_position, args, strict=True)), **kwargs}
