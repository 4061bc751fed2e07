"""Keeps a trace or a trial run from the user's module and from other threads.

torch.export puts fake tensors in place of the module's own while it runs, and sets flags for the whole process.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import threading
import types
from collections.abc import Iterator
from typing import Any

import torch

TRACING = threading.RLock()


class Private:
    """A base for a module that holds only stand-ins, and so needs none. Copying a large model takes a second."""


def stand_in(module: torch.nn.Module) -> torch.nn.Module:
    """A copy that shares the module's tensors. It is the module itself where no copy would behave alike."""
    if isinstance(module, Private):
        return module
    modules = list(module.modules())
    held = [item for each in modules for item in _held_by(each)]
    # A copied function would still reach the original through its closure.
    own = set(map(id, (*modules, *module.buffers())))
    if any(id(item) in own for each in held for item in _enclosed_by(each)):
        return module
    try:
        return copy.deepcopy(module, {id(each): each for each in held if isinstance(each, torch.Tensor)})
    except Exception:  # it holds a lock, a file or the like
        return module


def _held_by(module: torch.nn.Module) -> Iterator[Any]:
    """Its attributes, and what is in those that are containers: parameters, buffers and hooks among them."""
    for item in itertools.chain(vars(module).values(), [inspect.getattr_static(type(module), "forward")]):
        yield item
        if isinstance(item, dict | list | tuple):
            yield from item.values() if isinstance(item, dict) else item


def _enclosed_by(function: object) -> Iterator[Any]:
    for cell in (function.__closure__ or ()) if isinstance(function, types.FunctionType) else ():
        with contextlib.suppress(ValueError):  # the cell is empty
            yield getattr(cell.cell_contents, "__self__", cell.cell_contents)


@contextlib.contextmanager
def as_traced() -> Iterator[None]:
    """Without attention's fast path, which zeroes padded positions where a trace does not."""
    with TRACING, torch.no_grad():
        was_fast = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fast)
