"""What a call does, with each affine layer as one step. While that stays the same, so does its engine."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trtcore.sdk import flatten_tensors
from trtcore_torch.acceleration.affine import Affine, affine_of, feature_axis
from trtcore_torch.acceleration.calls import is_tensor
from trtcore_torch.acceleration.engines import FlatMethod
from trtcore_torch.acceleration.held_layers import Group, is_inside, with_forwards
from trtcore_torch.acceleration.traces import Slot, Step, Trace
from trtcore_torch.attributes import unchanged
from trtcore_torch.isolation import as_traced
from trtcore_torch.weight_watch import fingerprint


@dataclass(frozen=True)
class Outline:
    digest: str  # of all ops and weights outside the layers
    groups: tuple[Group, ...]
    maps: Mapping[str, Affine]  # by the layer's path


@dataclass(frozen=True)
class _LayerCall:
    path: str
    steps: range
    x: Slot
    version: int  # of the input, which a write through a view changes too
    y: Slot
    map: Affine


def outline_of(copy: FlatMethod, tensors: Sequence[torch.Tensor]) -> Outline:
    tensors = [each.clone() for each in tensors]
    trace, calls = Trace(tensors), defaultdict[str, list[_LayerCall | None]](list)

    def noting(path: str, module: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if trace.is_paused:
            return forward(*args, **kwargs)
        start, x = len(trace.steps), args[0] if len(args) == 1 and not kwargs and is_tensor(args[0]) else None
        slot, y = None if x is None else trace.slot(x), forward(*args, **kwargs)
        is_candidate = x is not None and slot is not None and slot.varies and is_tensor(y)
        calls[path].append(_layer_call(trace, path, module, forward, start, x, slot, y) if is_candidate else None)
        return y

    modules = ((path, each) for path, each in copy.module.named_modules() if path)
    forwards = {each: functools.partial(noting, path, each, each.forward) for path, each in modules}
    with as_traced(), unchanged(copy), with_forwards(forwards), trace:
        result = copy(*tensors)
    layers = _layers(calls, trace.steps)
    results = list(map(trace.slot, flatten_tensors(result, is_tensor)[0]))
    digest = hashlib.sha256("\n".join(_lines(trace, layers, results)).encode(errors="replace")).hexdigest()
    return Outline(digest, _groups(layers), {path: each[0].map for path, each in layers.items()})


def _layer_call(
    trace: Trace, path: str, module: torch.nn.Module, forward: Any, start: int, x: Any, slot: Any, y: torch.Tensor
) -> _LayerCall | None:
    """The map is read at once, since a model may scale its adapters for the length of a call."""
    axis = feature_axis(trace.steps[start:], slot, trace.slot(y))
    if axis is None or torch.is_autocast_enabled(x.device.type):
        return None
    found, trace.is_paused = None, True
    with contextlib.suppress(Exception):  # it takes no other shape
        found = affine_of(module, forward, x, y, axis)
    trace.is_paused = False
    return found and _LayerCall(path, range(start, len(trace.steps)), slot, x._version, trace.slot(y), found)


def _layers(calls: Mapping[str, Sequence[_LayerCall | None]], steps: Sequence[Step]) -> dict[str, list[_LayerCall]]:
    """The outermost modules that are the same map at each of their calls."""
    permuted = {step.operands[0] for step in steps if step.name == "permute"}
    found = {}
    for path, all_calls in calls.items():
        own = [each for each in all_calls if each and (each.map.axis == -1 or _is_beside_tokens(each, permuted))]
        if len(own) == len(all_calls) and all(_is_same(own[0].map, each.map) for each in own[1:]):
            found[path] = own
    return {path: each for path, each in found.items() if not is_inside(path.rpartition(".")[0], found)}


def _is_beside_tokens(call: _LayerCall, permuted: set[Slot]) -> bool:
    """A convolution among others is faster with constant weights, into which its norm is folded."""
    maker = call.x.maker
    maker = maker.operands[0].maker if maker is not None and maker.name == "clone" else maker
    return call.y in permuted or (maker is not None and maker.name == "permute")


def _is_same(first: Affine, second: Affine) -> bool:
    return (
        first.axis == second.axis and torch.equal(first.weight, second.weight) and torch.equal(first.bias, second.bias)
    )


def _groups(layers: Mapping[str, Sequence[_LayerCall]]) -> tuple[Group, ...]:
    by_input: dict[object, list[_LayerCall]] = defaultdict(list)
    for path, (first, *others) in layers.items():
        by_input[path if others else (first.x, first.version, first.map.axis)].append(first)
    return tuple(
        Group(
            tuple(each.path for each in calls),
            tuple(len(each.map.weight) for each in calls),
            calls[0].map.weight.shape[1],
            calls[0].map.axis,
        )
        for calls in by_input.values()
    )


def _lines(trace: Trace, layers: Mapping[str, Sequence[_LayerCall]], results: Sequence[Slot]) -> Iterator[str]:
    numbers: dict[Slot, int] = {}

    def text(item: object) -> str:
        if isinstance(item, list):
            return f"[{', '.join(map(text, item))}]"
        if not isinstance(item, Slot):
            return repr(item)
        if item in numbers:
            return f"%{numbers[item]}"
        numbers[item] = len(numbers)
        return f"{item.dtype}{item.shape}{'' if item.stored is None else _values_of(item.stored)}"

    yield text(trace.given)
    starts, place = {each.steps.start: each for calls in layers.values() for each in calls}, 0
    while place < len(trace.steps):
        if call := starts.get(place):
            yield text([call.path, call.x, call.y])
        else:
            step = trace.steps[place]
            yield text([str(step.op), step.arguments, [*step.keywords], [*step.keywords.values()], step.results])
        place = call.steps.stop if call else place + 1
    yield text(list(results))


def _values_of(tensor: torch.Tensor) -> object:
    """A tensor of another class has no sum, and then no outline is like this one."""
    return fingerprint([tensor]) or (tensor.numel() and uuid.uuid4())
