"""Arguments that are marked as `Constant`. What follows from them is computed during the trace, so code can read it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from trtcore.sdk import Constant, ConversionError, Request
from trtcore_torch.tensors import from_numpy

_FACTORIES = {torch.arange, torch.tensor, torch.as_tensor, torch.full, torch.zeros, torch.ones}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RANDOM = ("rand", "normal", "bernoulli", "multinomial", "uniform", "dropout", "poisson")


def split_constants(request: Request, positional: Sequence[str]) -> tuple[Request, dict[str, Any]]:
    """The request without its constants, and those by name. What came after one by position now has its name."""
    named = {**dict(zip(positional, request.args, strict=False)), **request.kwargs}
    constants = {name: each.tensor for name, each in named.items() if isinstance(each, Constant)}
    if any(isinstance(each, Constant) for name in named.keys() - constants for each in pytree.tree_leaves(named[name])):
        raise ConversionError("a Constant must be a whole argument, and not inside a container")
    if not constants:
        return request, {}
    dynamic = dict(enumerate(request.dynamic)) if isinstance(request.dynamic, tuple | list) else request.dynamic
    if isinstance(dynamic, dict):
        order = dict(enumerate([*filter(named.__contains__, positional), *(n for n in named if n not in positional)]))
        dynamic = {order.get(key, key): axes for key, axes in dynamic.items() if axes}
    rest = {name: each for name, each in named.items() if name not in constants}
    return dataclasses.replace(request, args=(), kwargs=rest, dynamic=dynamic), constants


def as_tensor(constant: Any, device: torch.device) -> torch.Tensor:
    """A copy, which stays on its own device if it has one."""
    return constant.detach().clone() if isinstance(constant, torch.Tensor) else from_numpy(np.array(constant), device)


class ConstantFolding(TorchFunctionMode):
    """Runs an op for real if all its tensors are known. New tensors of integers or bools are known too."""

    def __init__(self, constants: Iterable[torch.Tensor]) -> None:
        self._known = {id(each): each for each in constants}
        self._given = {each.untyped_storage() for each in self._known.values()}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        leaves = pytree.tree_leaves((args, kwargs), is_leaf=lambda each: isinstance(each, slice))
        leaves += [end for each in leaves if isinstance(each, slice) for end in (each.start, each.stop, each.step)]
        known = [id(each) in self._known for each in leaves if isinstance(each, (torch.Tensor, *_SYMBOLIC))]
        is_write = name in ("__setitem__", "__iadd__", "__imul__", "__isub__", "__ior__", "__iand__") or (
            name.endswith("_") and not name.endswith("__")
        )
        target = kwargs.get("out", args[0] if is_write and args else None)
        is_foldable = all(known) and (known or func in _FACTORIES) and not any(each in name for each in _RANDOM)
        if id(target) in self._known and (not is_foldable or target.untyped_storage() in self._given):
            raise ConversionError(
                f"the model writes ({name}) into a Constant, or writes its inputs into a tensor that follows from one"
            )
        if is_foldable:
            with _disable_current_modes():
                result = func(*args, **kwargs)
            if known or not result.is_floating_point():
                tensors = (each for each in pytree.tree_leaves(result) if isinstance(each, torch.Tensor))
                self._known |= {id(each): each for each in tensors}
                return result
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._for_the_graph, (tuple(args), kwargs))
        return func(*args, **kwargs)

    def _for_the_graph(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy, since the trace holds it by reference, and the model may write to it later."""
        if id(tensor) not in self._known:
            return tensor
        with _disable_current_modes():
            return tensor.clone()
