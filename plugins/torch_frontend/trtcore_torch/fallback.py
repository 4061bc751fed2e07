"""Runs a refused node in torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtcore.sdk import Value
from trtcore_torch.mutating_ops import memory_orders, with_new_values
from trtcore_torch.tensors import as_complex, device_among, from_numpy, to_numpy

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)


def torch_call(node: fx.Node, operands: Sequence[Any], is_typed: Sequence[bool]) -> Callable[..., list[Any]]:
    """The node as a function of its input nodes. `is_typed` says which of its flat results the IR holds."""
    orders = memory_orders(node)
    sources, is_held = node.all_input_nodes, [isinstance(each, Value) for each in operands]
    traced_on = device_among(node.meta.get("val"))

    def run(*given: Any) -> list[Any]:
        device = device_among(given, traced_on)
        moved = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), given)
        known = {
            source: _restored(each, source, device, orders.get(source)) if held else each
            for source, each, held in zip(sources, moved, is_held, strict=True)
        }
        pairs = zip(pytree.tree_leaves(_called(node, known, device)), is_typed, strict=True)
        return [_held(each) if typed else each for each, typed in pairs]

    return run


def _held(result: Any) -> torch.Tensor:
    tensor = torch.as_tensor(result)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def run_custom_op(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """On arrays. Unless it has a kernel for the CPU in particular, it may need a GPU."""
    has_cpu_kernel = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)
    device = torch.device("cuda" if torch.cuda.is_available() and not has_cpu_kernel else "cpu")
    args, kwargs = pytree.tree_map_only(np.ndarray, lambda array: from_numpy(array, device), (args, kwargs))
    return with_new_values(op, op(*args, **kwargs), kwargs)


@torch.no_grad()
def _called(node: Any, known: dict[fx.Node, Any], device: torch.device) -> Any:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.get)
    return node.target(*args, **{**kwargs, **({"device": device} if "device" in kwargs else {})})


def _restored(operand: Any, source: fx.Node, device: torch.device, order: list[int] | None) -> Any:
    """As it was in the trace: a number, or a tensor laid out as views of it expect."""
    if isinstance(source.meta["val"], _NUMBERS):
        return operand.item()
    tensor = from_numpy(np.asarray(operand), device) if isinstance(operand, np.ndarray | np.generic) else operand
    if source.meta["val"].is_complex():
        tensor = as_complex(tensor)
    if order is None:
        return tensor.to(device).contiguous()
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=device).copy_(tensor)


class Deferred(NamedTuple):
    """A result that the IR cannot hold, for import loops of SDK 1.1. Later ones call `Importer.refuse`."""

    inputs: dict[fx.Node, Value]
    compute: Callable[[dict[fx.Node, Any], torch.device], Any]
    reports: tuple[Value, ...] = ()


def deferred_call(node: fx.Node, arguments: dict[fx.Node, Any]) -> Deferred:
    earlier = {source: each for source, each in arguments.items() if isinstance(each, Deferred)}

    def compute(known: dict[fx.Node, Any], device: torch.device) -> Any:
        known |= {source: each.compute(known, device) for source, each in earlier.items() if source not in known}
        return _called(node, arguments | known, device)

    held = [arguments, *(each.inputs for each in earlier.values())]
    inputs = {source: x for each in held for source, x in each.items() if isinstance(x, Value)}
    return Deferred(inputs, compute, tuple(dict.fromkeys(x for each in earlier.values() for x in each.reports)))


def as_opaque_call(deferred: Deferred, example: Any, is_typed: list[bool]) -> Callable[..., list[Any]]:
    def call(*operands: Any) -> list[Any]:
        device = device_among(operands, device_among(example))
        known = {x: _restored(each, x, device, None) for x, each in zip(deferred.inputs, operands, strict=False)}
        pairs = zip(pytree.tree_leaves(deferred.compute(known, device)), is_typed, strict=True)
        results = [torch.as_tensor(each if typed else False) for each, typed in pairs]
        return results if any(map(torch.is_tensor, operands)) else list(map(to_numpy, results))

    return call
