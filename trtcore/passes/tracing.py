"""Watching, timing and printing the passes as they run."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from trtcore.ir import Graph

TIME_VARIABLE, PRINT_VARIABLE = "TRTCORE_TIME_PASSES", "TRTCORE_PRINT_AFTER"


@dataclass(frozen=True)
class PassRun:
    """One run of one pass."""

    name: str  # as "stage.pass"
    seconds: float
    before: Graph
    after: Graph

    @property
    def changed(self) -> bool:
        return self.after is not self.before

    def __str__(self) -> str:
        old, new = (sum(1 for _ in graph.body.walk()) for graph in (self.before, self.after))
        effect = f"{old} -> {new} nodes" if self.changed else "no change"
        return f"{self.name:<38}{self.seconds * 1e3:9.1f} ms  {effect}"


_watchers: ContextVar[tuple[Callable[[PassRun], object], ...]] = ContextVar("pass watchers", default=())


@contextlib.contextmanager
def watching(watcher: Callable[[PassRun], object]) -> Iterator[None]:
    """Call the watcher after each pass that this thread runs. One that keeps a run keeps its graphs' weights."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


def report(run: PassRun) -> None:
    is_printed = any(fnmatch.fnmatchcase(run.name, x.strip()) for x in os.environ.get(PRINT_VARIABLE, "").split(","))
    if is_printed or os.environ.get(TIME_VARIABLE, "") not in ("", "0"):
        print(run, file=sys.stderr)
    if is_printed and run.changed:
        print(run.after, file=sys.stderr)
    for watcher in _watchers.get():
        watcher(run)
