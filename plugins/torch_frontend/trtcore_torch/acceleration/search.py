"""Finds the outermost methods that convert. One that does not is called again, to record those inside it."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping, Sequence

import torch

from trtcore_torch.acceleration.axes import axes_for, check_names, marks_for
from trtcore_torch.acceleration.methods import joined
from trtcore_torch.acceleration.recording import MethodKey, Record, recording
from trtcore_torch.acceleration.settings import Settings
from trtcore_torch.acceleration.sites import Site
from trtcore_torch.attributes import unchanged
from trtcore_torch.seeding import seeded

_MOST_SITES = 64
_LEAST_SHARE_OF_A_LAYER = 0.1  # of its model's weights; a smaller layer by itself does not pay for an engine's call


class Search:
    def __init__(self, roots: Mapping[str, torch.nn.Module], settings: Settings) -> None:
        self.sites: list[Site] = []
        self.left: dict[str, str] = {}  # the reason, by title
        self._settings = settings
        self._roots = {id(each): root for root in roots.values() for each in root.modules()}
        self._tried: dict[MethodKey, Site] = {}
        self._opened: set[MethodKey] = set()  # those whose parts are tried in their place
        self._changed: list[str] = []  # by their paths in the target
        self._arguments: dict[str, Sequence[str | int]] = {}

    def through(self, records: list[Record]) -> None:
        """Level by level, and in each the largest first."""
        while records:
            inner: list[Record] = []
            for record in sorted(records, key=lambda each: -_weight_count(each.method.owner)):
                self._changed += [joined(record.method.path, path) for path in record.changed]
                inner += self._try(record)
            records = inner
        check_names(self._settings.dynamic, self._arguments)

    def _try(self, record: Record) -> list[Record]:
        """Gives what is to be tried in its place."""
        method, key = record.method, (id(record.method.owner), record.method.name)
        if not self._is_worth_an_engine(record):
            return []
        if key in self._opened:
            return self._inside(record)
        if key in self._tried:  # it is called from another place too
            for samples in () if self._tried[key].is_slower else record.kinds.values():
                self._tried[key].prepare(samples)
            return []
        if record.obstacle or record.writes_parameters or not record.kinds:
            self._leave(record, record.obstacle or ("it writes to its parameters" if record.kinds else "it raised"))
            return self._inside(record)
        if len(self.sites) >= _MOST_SITES:
            self._leave(record, f"{_MOST_SITES} methods are the most")
            return []
        for first in (samples.calls[0] for samples in record.kinds.values()):
            self._arguments[method.title] = (*self._arguments.get(method.title, ()), *first.tree.keys)
            axes_for(first, [first.shapes], marks_for(self._settings.dynamic, method.title, first), False)  # or raise
        started = time.perf_counter()
        print(f"trtcore: compiling {method.title} ...", end="", file=sys.stderr, flush=True)
        site = self._tried[key] = Site(method, self._settings, (), record.is_trained)
        site.changed = dict.fromkeys(self._changed_in(record))
        votes = [len(each.calls) * (1 if site.prepare(each) else -1) for each in record.kinds.values()]
        is_kept = bool(site.engines) and (sum(votes) >= 0 or not record.calls_modules)  # or its parts gain more
        outcome = "done" if is_kept else "left in torch"
        print(f" {outcome} ({time.perf_counter() - started:.0f} s)", file=sys.stderr, flush=True)
        if is_kept:
            self.sites.append(site)
            return []
        self._leave(record, next(iter(site.reasons), "it has too many kinds of call"))
        return [] if site.is_slower else self._inside(record)

    def _leave(self, record: Record, reason: str) -> None:
        """A reason that holds for a module is not repeated for its parts."""
        title = record.method.title
        if not any(title.startswith(f"{outer}.") and reason == each for outer, each in self.left.items()):
            self.left[title] = reason

    def _is_worth_an_engine(self, record: Record) -> bool:
        owner = record.method.owner
        root = self._roots.get(id(owner), owner)
        if record.method.name != "forward" and not record.calls_modules:
            return False
        if owner is root:
            return True
        has_layers = any(map(_weight_count, owner.children()))
        return has_layers or _weight_count(owner) > _LEAST_SHARE_OF_A_LAYER * _weight_count(root)

    def _changed_in(self, record: Record) -> list[str]:
        prefix = f"{record.method.path}." if record.method.path else ""
        return [path.removeprefix(prefix) for path in self._changed if path.startswith(prefix)]

    def _inside(self, record: Record) -> list[Record]:
        method = record.method
        self._opened.add((id(method.owner), method.name))
        if not (record.kinds and record.calls_modules):  # it may load or save something, and must not do so twice
            return []
        calls = (each.copy() for samples in record.kinds.values() for each in samples.calls)
        with (
            unchanged(method.owner, record.writes_parameters),
            recording({method.path: method.owner}, self._opened) as records,
        ):
            for call in calls:
                args, kwargs = call.arguments(call.tensors)
                # Whatever ran before an error is recorded all the same.
                with torch.no_grad(), seeded(call.tensors, 0), contextlib.suppress(Exception):
                    method.original(*args, **kwargs)
        for each in records.values():
            each.is_trained, each.changed = record.is_trained, {}
        return list(records.values())


def _weight_count(module: torch.nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())
