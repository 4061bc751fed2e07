"""What a module's forward assigns to its own attributes. torch.export drops such assignments without an error."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

_TORCH_S_OWN = frozenset(vars(torch.nn.Module()))


class Attributes:
    """The attributes and buffers of a module and its submodules, as they are now."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._held: list[tuple[str, Any, Any]] = []  # a path, a table or a container, and its copy
        self._buffers: list[tuple[Any, Any]] = [(each._buffers, dict(each._buffers)) for each in module.modules()]
        for path, each in module.named_modules():
            self._held += [(path, table, dict(table)) for table in (vars(each), each._buffers)]
            for name, item in vars(each).items():
                if type(item) in (list, dict) and name not in _TORCH_S_OWN:
                    self._held.append((f"{path}.{name}", item, copy.copy(item)))

    def changed(self) -> list[str]:
        names = []
        for path, now, before in self._held:
            new, old = (each if isinstance(each, dict) else dict(enumerate(each)) for each in (now, before))
            names += [f"{path}.{key}".lstrip(".") for key in {**old, **new} if old.get(key) is not new.get(key)]
        return names

    def restore(self) -> None:
        for _, now, before in self._held:
            now.clear()
            (now.update if isinstance(now, dict) else now.extend)(before)

    def write_assigned_buffers(self, results: list[Any]) -> list[Any]:
        """Turn `self.buffer = new` into a write in place, which export keeps. Gives results that this cannot change."""
        assigned = [
            (table, name, old, new.clone())
            for table, before in self._buffers
            for name, old in before.items()
            if (new := table.get(name)) is not old and _same_type(old, new)
        ]
        results = [each.clone() if assigned and isinstance(each, torch.Tensor) else each for each in results]
        for table, name, old, new in assigned:
            table[name] = old.copy_(new)
        return results


def _same_type(old: Any, new: Any) -> bool:
    if old is None or new is None:
        return False
    return all(isinstance(size, int) for size in new.shape) and (old.dtype, old.shape) == (new.dtype, new.shape)


@contextlib.contextmanager
def unchanged(module: torch.nn.Module, with_parameters: bool = False) -> Iterator[None]:
    """Inside, the module works on copies of its buffers; afterwards it has all its attributes back."""
    attributes = Attributes(module)
    saved = [(each, each.detach().clone()) for each in module.parameters()] if with_parameters else []
    copies: dict[int, torch.Tensor] = {}
    for table in (table for each in module.modules() for table in (each._buffers, vars(each))):
        for name, item in table.items():
            if type(item) is torch.Tensor:
                table[name] = copies[id(item)] = copies[id(item)] if id(item) in copies else item.clone()
    try:
        yield
    finally:
        attributes.restore()
        for parameter, contents in saved:
            parameter.data.copy_(contents)
