"""An engine against the method that it stands for: in what it leaves behind, and in its results."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

import trtcore
from trtcore.sdk import ConversionError, flatten_tensors
from trtcore_torch.acceleration.calls import Call, is_tensor
from trtcore_torch.acceleration.engines import Engine, FlatMethod
from trtcore_torch.acceleration.filling import as_an_engine
from trtcore_torch.acceleration.methods import Method
from trtcore_torch.acceleration.snapshots import Contents
from trtcore_torch.attributes import unchanged
from trtcore_torch.functions import FunctionModule


def trial_runs(method: Method, copy: FunctionModule, calls: Sequence[Call]) -> Any:
    """The first call's result. It refuses a method that leaves more behind than its result."""
    if hooked := method.users_hook():
        raise ConversionError(f"{hooked} has a hook, which an engine would not call")
    with unchanged(copy):
        before = None  # the first call may fill a cache
        for call in map(Call.copy, (*calls, calls[0])):
            args, kwargs = call.arguments(call.tensors)
            result, after = as_an_engine(copy.function, call, args, kwargs), Contents(copy.module)
            now = Call.of(method.positions, args, kwargs)
            if now.kind != call.kind or list(map(id, now.tensors)) != list(map(id, call.tensors)):
                raise ConversionError("it changes a container that it is given")
            if before is not None and (assigned := next(_assigned(before, after), None)):
                raise ConversionError(f"it assigns {assigned}, which an engine would not")
            before = after
    return result


def largest_error(
    engine: Engine, copy: FunctionModule, calls: Sequence[Call], live: Sequence[torch.Tensor], expected: Any
) -> float:
    """On those calls that it fits, of which the first gave `expected`. It raises if the engine is off."""
    if (ours := _form_of(engine(calls[0], live))) != (theirs := _form_of(expected)):
        raise ConversionError(f"it gives {theirs}, and an engine would give {ours}")
    source, errors = FlatMethod(copy, calls[0]), [0.0]
    for call in (each for each in calls if engine.fits(each, live)):
        report = trtcore.verify(engine.runner, source, (*call.tensors, *live), reference=engine.is_reference)
        if not report.ok:
            raise ConversionError(f"its engine is off: {next(each for each in report.outputs if not each.ok)}")
        errors += [each.relative_error for each in report.outputs]
    return max(errors)


def _assigned(before: Contents, after: Contents) -> Iterator[str]:
    for old, new in ((before.attributes, after.attributes), (before.tensors, after.tensors)):
        for path in {**old, **new}:
            was, now = old.get(path), new.get(path)
            if was is not now and (is_tensor(was) or is_tensor(now) or was != now):
                yield path


def _form_of(result: Any) -> str:
    """What the caller could tell two results apart by, besides their values."""
    if isinstance(result, torch.Tensor):
        return f"a tensor on {result.device}"
    if not isinstance(result, Mapping | list | tuple):
        return f"{type(result).__name__}({', '.join(map(_form_of, flatten_tensors(result, is_tensor)[0]))})"
    name = {collections.OrderedDict: "dict", torch.Size: "tuple"}.get(type(result), type(result).__name__)
    return f"{name}({', '.join(map(_form_of, result.values() if isinstance(result, Mapping) else result))})"
