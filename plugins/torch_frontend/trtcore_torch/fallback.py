"""Runs a refused node in torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtcore.sdk import Value
from trtcore_torch.tensors import from_numpy, to_numpy

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)


@dataclass(frozen=True, eq=False)
class Deferred:
    """A result that the IR has no type for, such as a complex tensor. Whatever uses it computes it itself."""

    inputs: dict[fx.Node, Value]  # the nodes that it is computed from, which the IR does hold
    compute: Callable[[dict[fx.Node, Any], torch.device], Any]
    reports: tuple[Value, ...] = ()  # the opaque nodes that say why it is refused


def deferred_call(node: fx.Node, arguments: dict[fx.Node, Any]) -> Deferred:
    """`arguments` has for each input node a Value, a Deferred, or what to pass as it is."""

    def compute(known: dict[fx.Node, Any], device: torch.device) -> Any:
        def argument(source: fx.Node) -> Any:
            given = arguments[source]
            if isinstance(given, Deferred) and source not in known:
                known[source] = given.compute(known, device)
            return known[source] if isinstance(given, Value | Deferred) else given

        args, kwargs = fx.node.map_arg((node.args, node.kwargs), argument)
        target: Any = node.target
        return target(*args, **{**kwargs, **({"device": device} if "device" in kwargs else {})})

    inputs = {source: given for source, given in arguments.items() if isinstance(given, Value)}
    earlier = [given for given in arguments.values() if isinstance(given, Deferred)]
    for each in earlier:
        inputs |= each.inputs
    return Deferred(inputs, compute, tuple(dict.fromkeys(report for each in earlier for report in each.reports)))


def as_opaque_call(deferred: Deferred, example: Any, is_typed: list[bool]) -> Callable[..., list[Any]]:
    """For an opaque node whose operands are `deferred.inputs`, then `deferred.reports`."""
    examples = pytree.tree_leaves(example)
    traced_on = next((each.device for each in examples if isinstance(each, torch.Tensor)), torch.device("cpu"))

    def call(*operands: Any) -> list[Any]:
        devices = [each.device for each in operands if isinstance(each, torch.Tensor)]
        device = max(devices, key=lambda each: each.type != "cpu", default=traced_on)
        results = [None] * len(is_typed)
        if any(is_typed):
            known = {
                source: _restored(each, source, device) for source, each in zip(deferred.inputs, operands, strict=False)
            }
            with torch.no_grad():
                results = pytree.tree_leaves(deferred.compute(known, device))
        tensors = list(_typed(results, is_typed))
        return tensors if devices else list(map(to_numpy, tensors))

    return call


def _restored(operand: Any, source: fx.Node, device: torch.device) -> Any:
    """As it was in the trace: a number, or a tensor laid out as views of it expect."""
    example = source.meta["val"]
    if isinstance(example, _NUMBERS):
        return operand.item()
    tensor = from_numpy(np.asarray(operand), device) if isinstance(operand, np.ndarray | np.generic) else operand
    return tensor.to(device).contiguous()


def _typed(results: list[Any], is_typed: list[bool]) -> Iterator[torch.Tensor]:
    for result, known in zip(results, is_typed, strict=True):
        yield torch.as_tensor(result) if known else torch.tensor(False)
