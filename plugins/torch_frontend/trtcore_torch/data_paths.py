"""The ops that a module's inputs go through. If two sizes have the same, no branch on sizes touched the data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trtcore_torch.attributes import unchanged
from trtcore_torch.isolation import as_traced
from trtcore_torch.seeding import seeded

# Their integers are sizes or positions, which differ from one shape to another. Any other op's are compared.
_TAKE_SIZES = {"view", "reshape", "expand", "repeat", "unflatten", "narrow", "split", "__getitem__", "__setitem__"}
_TAKE_SIZES |= {"interpolate", "pad", "new_zeros", "new_ones", "new_empty", "broadcast_to"}


def data_path(module: torch.nn.Module, inputs: list[torch.Tensor], has_state: bool) -> list[Any] | None:
    """None if the module fails on these inputs."""
    log = _Log(inputs)
    try:
        with as_traced(), unchanged(module, has_state), seeded(inputs, 0), log:
            module(inputs)
    except Exception:
        return None
    return log.ops


class _Log(TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self.ops: list[Any] = []
        self._data = torch.utils.weak.WeakIdKeyDictionary({each: index for index, each in enumerate(inputs)})
        self._count = len(inputs)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        operands = pytree.tree_leaves((args, kwargs))
        made = [args[0]] if name == "__setitem__" else pytree.tree_leaves(result)
        made = [each for each in made if isinstance(each, torch.Tensor)]
        if made and any(isinstance(each, torch.Tensor) and each in self._data for each in operands):
            self.ops.append((name, *map(functools.partial(self._described, name in _TAKE_SIZES), operands)))
            for each in made:
                self._data[each], self._count = self._count, self._count + 1
        return result

    def _described(self, takes_sizes: bool, operand: Any) -> Any:
        if isinstance(operand, torch.Tensor):
            return "tensor", self._data.get(operand)
        return None if takes_sizes and isinstance(operand, int | slice | torch.Size) else repr(operand)
