"""Runs a refused node in torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtcore.sdk import Value
from trtcore_torch.mutating_ops import memory_orders
from trtcore_torch.tensors import from_numpy

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)


def torch_call(node: fx.Node, operands: Sequence[Any], is_typed: Sequence[bool]) -> Callable[..., list[Any]]:
    """The node as a function of its input nodes. `is_typed` says which of its flat results the IR holds."""
    orders = memory_orders(node)
    sources, is_held = node.all_input_nodes, [isinstance(each, Value) for each in operands]
    traced_on = next(iter(_devices(node.meta.get("val"))), torch.device("cpu"))

    def run(*given: Any) -> list[Any]:
        device = max(_devices(given), key=lambda each: each.type != "cpu", default=traced_on)
        moved = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), given)
        known = {
            source: _restored(each, source, device, orders.get(source)) if held else each
            for source, each, held in zip(sources, moved, is_held, strict=True)
        }
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.get)
        target: Any = node.target
        with torch.no_grad():
            results = target(*args, **{**kwargs, **({"device": device} if "device" in kwargs else {})})
        pairs = zip(pytree.tree_leaves(results), is_typed, strict=True)
        return [torch.as_tensor(each) if typed else each for each, typed in pairs]

    return run


def _devices(items: Any) -> list[torch.device]:
    return [each.device for each in pytree.tree_leaves(items) if isinstance(each, torch.Tensor)]


def _restored(operand: Any, source: fx.Node, device: torch.device, order: list[int] | None) -> Any:
    """As it was in the trace: a number, or a tensor laid out as views of it expect."""
    if isinstance(source.meta["val"], _NUMBERS):
        return operand.item()
    tensor = from_numpy(np.asarray(operand), device) if isinstance(operand, np.ndarray | np.generic) else operand
    if order is None:
        return tensor.contiguous()
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=device).copy_(tensor)
