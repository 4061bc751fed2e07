"""Finding plugins, and asking them so that a broken one stops no other."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import pluggy
from packaging.specifiers import SpecifierSet

from trtcore.errors import ConversionError, FileError
from trtcore.ir import Graph
from trtcore.ir.containers import ContainerAdapter, adapter_sources
from trtcore.sdk import hooks
from trtcore.sdk.composite import CompositeOp
from trtcore.sdk.frontend import Frontend

IGNORE_VARIABLE = "TRTCORE_IGNORE_PLUGINS"
T = TypeVar("T")


class _MisfitError(Exception):
    """A plugin does not keep to the SDK."""


class Plugins:
    """A plugin that fails while it loads is left out whole. One that fails later is left out of that one answer."""

    def __init__(self, entries: Iterable[metadata.EntryPoint]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.name)
        self.failures: dict[str, str] = {}  # by the plugin's name
        self.frontends: dict[str, Frontend] = {}  # these three too
        self.ops: dict[str, list[type[CompositeOp]]] = {}
        self.passes: dict[str, list[Callable[[Graph], Graph]]] = {}
        self._manager = pluggy.PluginManager("trtcore")
        self._manager.add_hookspecs(hooks)
        for entry in self.entries:
            try:
                self._admit(entry.name, entry.load())
            except (Exception, SystemExit) as error:
                self._blame(entry.name, error)

    def hooks_of(self, plugin: str) -> list[str]:
        return sorted(caller.name for caller in self._manager.get_hookcallers(self._manager.get_plugin(plugin)) or ())

    def ask(self, hook: str, expected: type[T], **arguments: Any) -> dict[str, T]:
        """Each plugin's answer, by its name, if it has one."""
        answers = {}
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                answer = implementation.function(*(arguments[name] for name in implementation.argnames))
                if answer is not None:
                    answers[implementation.plugin_name] = _checked(answer, expected, hook)
            except (Exception, SystemExit) as error:
                self._blame(implementation.plugin_name, error)
        return answers

    @functools.cached_property
    def container_adapters(self) -> list[ContainerAdapter]:
        return list(self.ask("trtcore_container_adapter", ContainerAdapter).values())

    def claimants(self, source: Any) -> list[str]:
        found = []
        for plugin, frontend in self.frontends.items():
            try:
                found += [plugin] if frontend.accepts(source) else []
            except Exception as error:
                self._blame(plugin, error)
        return found

    def failure_notes(self) -> list[str]:
        return [f"the plugin {name} is broken ({why})" for name, why in self.failures.items()]

    def _admit(self, name: str, module: Any) -> None:
        wanted = getattr(module, "trtcore_requires_sdk", lambda: "")()
        if hooks.SDK_VERSION not in SpecifierSet(wanted or ""):
            raise _MisfitError(f"it wants SDK {wanted}, and this trtcore has SDK {hooks.SDK_VERSION}")
        trial = pluggy.PluginManager("trtcore")
        trial.add_hookspecs(hooks)
        trial.register(module, name)
        trial.check_pending()
        if not trial.get_hookcallers(module):
            raise _MisfitError("it implements no hook; mark each with @trtcore.sdk.hookimpl")
        frontends = [self._checked_frontend(each) for each in trial.hook.trtcore_frontend()]
        ops = [_checked_op(op) for listed in trial.hook.trtcore_ops() for op in listed]
        passes = [each for listed in trial.hook.trtcore_passes() for each in listed]
        if not all(map(callable, passes)):
            raise _MisfitError("trtcore_passes must give functions from a Graph to a Graph")
        self._manager.register(module, name)
        self.frontends.update((name, frontend) for frontend in frontends)
        self.ops[name], self.passes[name] = ops, passes

    def _checked_frontend(self, frontend: Any) -> Frontend:
        _checked(frontend, Frontend, "trtcore_frontend")
        if not all(isinstance(getattr(frontend, field, None), str) for field in ("name", "sources")):
            raise _MisfitError("its frontend needs a `name` and `sources`")
        for plugin, other in self.frontends.items():
            if other.name == frontend.name:
                raise _MisfitError(f"the plugin {plugin} has a frontend named {frontend.name!r} already")
        checked: Frontend = frontend
        return checked

    def _blame(self, plugin: str, error: BaseException) -> None:
        self.failures[plugin] = str(error) if isinstance(error, _MisfitError) else f"{type(error).__name__}: {error}"


def _checked(answer: Any, expected: type[T], hook: str) -> T:
    if not isinstance(answer, expected):
        raise _MisfitError(f"{hook} must give a {expected.__name__} or None, not a {type(answer).__name__}")
    return answer


def _checked_op(op: Any) -> type[CompositeOp]:
    if not (isinstance(op, type) and issubclass(op, CompositeOp) and hasattr(op, "name")):
        raise _MisfitError(f"trtcore_ops must give subclasses of CompositeOp that have a `name`, not {op!r}")
    if inspect.isabstract(op):
        raise _MisfitError(f"its op {op.name!r} lacks {', '.join(sorted(op.__abstractmethods__))}")
    return op


@functools.cache
def plugins() -> Plugins:
    """The installed plugins."""
    ignored = [name.strip() for name in os.environ.get(IGNORE_VARIABLE, "").split(",")]
    return Plugins(entry for entry in metadata.entry_points(group="trtcore") if entry.name not in ignored)


adapter_sources.append(lambda: plugins().container_adapters)


def frontend_for(source: Any) -> Frontend:
    found = plugins()
    claimants = found.claimants(source)
    if len(claimants) == 1:
        return found.frontends[claimants[0]]
    subject = str(source) if isinstance(source, Path) else f"a {type(source).__name__}"
    if claimants:
        raise ConversionError(
            f"the frontends {' and '.join(found.frontends[each].name for each in claimants)} each claim {subject}; "
            f"uninstall all but one of the plugins {' and '.join(claimants)}, or list the others in {IGNORE_VARIABLE}"
        )
    if isinstance(source, Path) and not source.exists():
        raise FileError(f"{source} does not exist")
    notes = [f"the {frontend.name} frontend takes {frontend.sources}" for frontend in found.frontends.values()]
    raise ConversionError(
        f"no frontend takes {subject}: {'; '.join(notes + found.failure_notes()) or 'none is installed'}"
    )


def frontend_named(name: str) -> Frontend:
    frontends = {frontend.name: frontend for frontend in plugins().frontends.values()}
    if name not in frontends:
        notes = [f"the installed ones are {', '.join(frontends) or 'none'}", *plugins().failure_notes()]
        raise ConversionError(f"there is no frontend named {name!r}: {'; '.join(notes)}")
    return frontends[name]
