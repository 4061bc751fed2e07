"""Which of the user's lines made torch assume something about a size."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import inspect
import linecache
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental import symbolic_shapes

from trtcore_torch.locations import is_users

_HELPERS = ("contextlib", "functools")  # torch calls through them


class Line(str):
    """As " at file:line (code)". `namespace` has the globals of its code."""

    namespace: dict[str, Any] | None = None

    def __deepcopy__(self, memo: Any) -> Line:
        return self


@contextlib.contextmanager
def noting_lines() -> Iterator[None]:
    """torch's own note is of the innermost line, which is often its own."""
    environment: Any = symbolic_shapes.ShapeEnv
    original = environment._get_sloc

    def with_line(*args: Any, **kwargs: Any) -> Any:
        place = original(*args, **kwargs)
        return dataclasses.replace(place, maybe_user_loc=line) if (line := _users_line()) else place

    environment._get_sloc = with_line
    try:
        yield
    finally:
        environment._get_sloc = original


def _users_line() -> Line | None:
    """The innermost one that the export has called."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not torch.export.export.__code__:
        if is_users(file := frame.f_code.co_filename) and frame.f_globals.get("__name__") not in _HELPERS:
            line = Line(f" at {file}:{frame.f_lineno} ({linecache.getline(file, frame.f_lineno).strip()})")
            line.namespace = frame.f_globals
            return line
        frame = frame.f_back
    return None


def lines_of_assumptions(program: ExportedProgram) -> dict[str, Line]:
    """By the text that `_guards_code` has for each."""
    environment = torch.export.exported_program._get_shape_env(program.graph_module)
    lines: dict[str, Line] = {}
    for guard in environment.guards if environment else ():
        sources = environment.var_to_sources
        if isinstance(line := guard.sloc.maybe_user_loc, Line) and all(map(sources.get, guard.expr.free_symbols)):
            printer = symbolic_shapes.ShapeGuardPythonPrinter(sources, _name_of, sources)
            lines.setdefault(printer.doprint(guard.expr), line)
    return lines


def _name_of(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)


class _LikeInt(type):
    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, builtins.int)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_size = len(args) == 1 and not kwargs and isinstance(args[0], torch.SymInt)
        return args[0] if is_size else builtins.int(*args, **kwargs)


class _Int(int, metaclass=_LikeInt):
    """`int`, but that it leaves a dynamic size as it is."""


def _len(item: Any) -> Any:
    return item.shape[0] if isinstance(item, torch.Tensor) and item.dim() else builtins.len(item)


_BUILTINS = {"int": _Int, "len": _len}


def calls_a_builtin(line: Line) -> bool:
    """One that fixes a size only since Python wants a plain int from it."""
    return bool(re.search(rf"\b({'|'.join(_BUILTINS)})\(", line))


@contextlib.contextmanager
def keeping_sizes_dynamic(lines: Iterable[Line]) -> Iterator[None]:
    """In the files of these lines, `int(size)` and `len(tensor)` do not fix the size."""
    places = [(each.namespace, name) for each in lines if each.namespace is not None for name in _BUILTINS]
    for namespace, name in places:
        namespace.setdefault(name, _BUILTINS[name])
    try:
        yield
    finally:
        for namespace, name in places:
            if namespace.get(name) is _BUILTINS[name]:
                del namespace[name]
