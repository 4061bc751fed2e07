"""All that a module holds, so that a change to a weight, a layer or a setting is noticed before the next call."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trtcore_torch.acceleration.methods import Method, Replacement, joined
from trtcore_torch.weight_watch import WriteWatch, fingerprint

_PLAIN = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_IGNORED = frozenset(vars(torch.nn.Module())) - {"training", *_REGISTRIES, *_HOOKS}
_MOST_DEPTH = 2  # of objects that are no modules, such as a configuration
_MOST_ENTRIES = 4096  # a larger container is a vocabulary or the like


@dataclass(frozen=True)
class _Identity:
    """Of an object whose contents are not followed."""

    number: int


class Contents:
    """By path: each tensor, and a description of all else. `places` has the dict and key of each tensor and float."""

    def __init__(self, module: torch.nn.Module, with_own_hooks: bool = False) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.attributes: dict[str, str | _Identity] = {}
        self.places: dict[str, tuple[dict[Any, Any], Any]] = {}
        self._views: list[Collection[Any]] = []
        self.modules: dict[str, torch.nn.Module] = {}
        self._paths: dict[int, str] = {}
        self._root, self._with_own_hooks = module, with_own_hooks
        self._visit(module, "", 0)
        self._empty = [each for each in self._views if not each]  # most are, and this is the quickest test
        self._views = [each for each in self._views if each]
        self._held = list(itertools.chain.from_iterable(self._views))  # so that no other object gets their addresses
        self._seen = self._outline(), _addresses(self._held, len(self._held))

    def is_same(self) -> bool:
        """Whether each container still holds the very same objects."""
        if any(self._empty) or self._outline() != self._seen[0]:
            return False
        return _addresses(itertools.chain.from_iterable(self._views), len(self._held)) == self._seen[1]

    def _outline(self) -> tuple[list[int], list[type]]:
        return list(map(len, self._views)), list(map(type, self.modules.values()))

    def _visit(self, item: Any, path: str, depth: int) -> None:
        if isinstance(item, torch.Tensor):
            self.tensors[path] = item
        elif isinstance(item, _PLAIN):
            self.attributes[path] = repr(item)
        elif id(item) in self._paths:
            self.attributes[path] = f"the same as {self._paths[id(item)]!r}"
        elif isinstance(item, torch.nn.Module):
            self._visit_module(item, path)
        elif isinstance(item, dict | list | tuple | set | frozenset) and len(item) <= _MOST_ENTRIES:
            self._visit_container(item, path, depth)
        elif depth < _MOST_DEPTH and _has_settings(item):
            self._paths[id(item)], self.attributes[path] = path, type(item).__qualname__
            self._visit_table(vars(item), path, depth + 1)
        else:
            self.attributes[path] = _Identity(id(item))

    def _visit_module(self, module: torch.nn.Module, path: str) -> None:
        self._paths[id(module)] = path
        self.modules[path] = module
        registered = [name for each in _REGISTRIES for name in vars(module)[each]]
        self.attributes[path] = f"{type(module).__qualname__}({', '.join(registered)})"
        for name in _REGISTRIES:
            self._visit_table(vars(module)[name], path, 0)
        hooks = () if module is not self._root or self._with_own_hooks else _HOOKS
        self._visit_table(vars(module), path, 0, {*_IGNORED, *_REGISTRIES, *hooks})

    def _visit_container(self, item: Any, path: str, depth: int) -> None:
        self.attributes[path] = f"{len(item)} items"
        if not isinstance(item, tuple | frozenset):
            self._views.append(item)
            self._paths |= {id(item): path} if item else {}
        if isinstance(item, dict) and item:
            self._visit_table(item, path, depth)
        else:
            for index, each in enumerate(sorted(item, key=repr) if isinstance(item, set | frozenset) else item):
                self._visit(each, joined(path, index), depth)

    def _visit_table(self, table: dict[Any, Any], path: str, depth: int, skipped: Collection[str] = ()) -> None:
        self._views.append(table.values() if table else table)
        for key, each in list(table.items()):
            if key not in skipped and not (isinstance(each, Replacement) and not each.method.is_own):
                self._visit(each.method.original if isinstance(each, Replacement) else each, joined(path, key), depth)
                if isinstance(each, torch.Tensor) or type(each) is float:
                    self.places[joined(path, key)] = table, key


def _addresses(items: Iterable[object], count: int) -> bytes:
    """An array of objects holds their addresses, which are quicker to compare than each pair with `is`."""
    return np.fromiter(items, object, count).tobytes()


def _has_settings(item: object) -> bool:
    is_code = inspect.isroutine(item) or inspect.isclass(item) or inspect.ismodule(item)
    return not is_code and isinstance(getattr(item, "__dict__", None), dict)


class Snapshot:
    """The contents with a sum of each tensor. It leaves out the values at the `live` paths, which engines read anew."""

    def __init__(self, method: Method, live: Collection[str] = ()) -> None:
        self.contents = contents = Contents(method.owner, with_own_hooks=method.name != "forward")
        self.live = [path for path in live if path in contents.places]
        read = set(self.live)  # by path, as an engine has its own copy of a tied weight at any other
        watched = {id(each): each for path, each in contents.tensors.items() if path not in read}
        sums = {key: fingerprint([each]) for key, each in watched.items()}
        self.described: dict[str, Any] = {**contents.attributes, **dict.fromkeys(self.live, "live")}
        for path, each in contents.tensors.items():
            values = "live" if path in read else sums[id(each)]
            self.described[path] = f"{each.dtype}{list(each.shape)} {each.device.type} = {values}"
        self._writes = WriteWatch(watched.values())

    def is_current(self) -> bool:
        """Quick. If it is False, a new snapshot may still show no difference."""
        return self.contents.is_same() and self._writes.is_untouched()

    def differences(self, earlier: Snapshot) -> list[str]:
        paths = earlier.described | self.described
        return [path for path in paths if earlier.described.get(path) != self.described.get(path)]

    def holder_of_setting(self, path: str, earlier: Snapshot) -> str | None:
        """The path of the module that has this attribute; None if it is, or was, a tensor or a module."""
        if any(path in each.contents.tensors or path in each.contents.modules for each in (self, earlier)):
            return None
        while path not in self.contents.modules:
            path = path.rpartition(".")[0]
        return path

    def new_values(self, earlier: Snapshot) -> Iterator[str]:
        """The paths of the tensors and floats that differ in their values alone."""
        for path in self.differences(earlier):
            if path in self.contents.places and path in earlier.contents.places:
                forms = {each.described[path].rpartition(" = ")[0] for each in (self, earlier)}
                yield from [path] if len(forms) == 1 else []
