"""A frontend's table of converters, and those that plugins add to it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from packaging.specifiers import SpecifierSet

from trtcore.builder import Builder
from trtcore.errors import MissingDependencyError, UnsupportedFormError
from trtcore.sdk.plugins import Plugins, plugins
from trtcore.target import load_tensorrt

Converter = Callable[..., Any]
ConverterT = TypeVar("ConverterT", bound=Converter)
SupportCheck = Callable[..., str | None]


@dataclass(frozen=True)
class _Entry:
    converter: Converter
    signature: inspect.Signature
    priority: int
    supports: SupportCheck | None
    tensorrt: SpecifierSet | None
    registered_in: str

    @property
    def is_conditional(self) -> bool:
        return self.supports is not None or self.tensorrt is not None

    @property
    def module(self) -> str:
        defined_in: str = getattr(self.converter, "func", self.converter).__module__
        return self.registered_in if defined_in.startswith("trtcore.") else defined_in

    def objection(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        if self.tensorrt is not None and (version := _tensorrt_version()) and version not in self.tensorrt:
            return f"its converter needs TensorRT {self.tensorrt}, not {version}"
        try:
            self.signature.bind(None, *args, **kwargs)
        except TypeError as error:
            return f"its converter does not take this form ({error})"
        reason = None if self.supports is None else self.supports(*args, **kwargs)
        if not isinstance(reason, str | None) or reason == "":
            raise TypeError(f"a support check gives None to accept or a reason to refuse, not {reason!r}")
        return reason


class ConverterRegistry:
    """A converter is `convert(builder, *operands, **attributes)`. It refuses a node with UnsupportedFormError.

    A registry that is given a frontend's name also holds what plugins add to that frontend.
    """

    def __init__(self, frontend: str | None = None) -> None:
        self._frontend = frontend
        self._entries: dict[str, list[_Entry]] = {}
        self._asked: Plugins | None = None
        self._added: dict[str, ConverterRegistry] = {}

    def register(
        self,
        *op_names: str,
        supports: SupportCheck | None = None,
        tensorrt: str | None = None,
        priority: int = 0,
        replace: bool = False,
    ) -> Callable[[ConverterT], ConverterT]:
        """`supports(*operands, **attributes)` gives a reason to pass a node by, or None. `tensorrt` is a range
        of versions, as in ">=1.5". Of the converters that take a node, the one of highest `priority` gets it.
        """
        if not op_names or not all(isinstance(name, str) for name in op_names):
            raise TypeError('register takes the names of ops, as in @converters.register("relu")')
        versions = None if tensorrt is None else SpecifierSet(tensorrt, prereleases=True)

        def decorate(converter: ConverterT) -> ConverterT:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            entry = _Entry(converter, inspect.signature(converter), priority, supports, versions, caller)
            if not replace and (taken := [name for name in op_names if self._clashes(name, entry)]):
                raise ValueError(f"{', '.join(taken)} already has a converter; give a `priority`, or replace=True")
            for name in op_names:
                others = [] if replace else self._entries.get(name, [])
                self._entries[name] = sorted([*others, entry], key=lambda each: not each.is_conditional)
            return converter

        return decorate

    def convert(
        self, op_name: str | Sequence[str], builder: Builder, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Run the converter of an op that has this name, or these. An undeclared argument is refused, never ignored."""
        reasons = []
        chosen: list[tuple[str, _Entry]] = []
        for plugin, entry in self._candidates([op_name] if isinstance(op_name, str) else op_name):
            if chosen and (not plugin or entry.priority < chosen[0][1].priority):
                break
            if (reason := entry.objection(args, kwargs)) is None:
                chosen.append((plugin, entry))
            else:
                reasons.append(reason)
        if len(rivals := dict(chosen)) > 1:
            raise UnsupportedFormError(f"the plugins {' and '.join(rivals)} both convert it, at one priority")
        if not chosen:
            broken = plugins().failure_notes() if self._frontend else []
            raise UnsupportedFormError("; ".join(dict.fromkeys(reasons or ["no converter takes it", *broken])))
        return chosen[0][1].converter(builder, *args, **kwargs)

    def by_module(self) -> dict[str, list[str]]:
        """The names of this registry's own ops, without plugins', by the module that defines the converter.

        One that is trtcore's own, such as a builder method, counts for the module that registers it.
        """
        modules: dict[str, list[str]] = {}
        for name, (entry, *_) in sorted(self._entries.items()):
            modules.setdefault(entry.module, []).append(name)
        return modules

    @staticmethod
    def markdown_table(families: Mapping[str, Sequence[str]], prefix: str) -> str:
        """A row for each family that has ops. One that is a module of `by_module` goes by the module's own name.

        The ops are listed without `prefix`.
        """
        named = sorted(
            (family.rpartition(".")[2].replace("_", " ").capitalize(), names)
            for family, names in families.items()
            if names
        )
        rows = (f"| {family} | {', '.join(f'`{x.removeprefix(prefix)}`' for x in names)} |" for family, names in named)
        return "\n".join(["| Family | Ops |", "|---|---|", *rows])

    def __getitem__(self, op_name: str) -> Converter:
        if op_name not in self:
            raise KeyError(op_name)
        return self._candidates([op_name])[0][1].converter

    def __contains__(self, op_name: object) -> bool:
        return any(op_name in registry._entries for registry in self._registries().values())

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({name for registry in self._registries().values() for name in registry._entries}))

    def _clashes(self, op_name: str, entry: _Entry) -> bool:
        rivals = [each for each in self._entries.get(op_name, ()) if each.priority == entry.priority]
        return not entry.is_conditional and not all(each.is_conditional for each in rivals)

    def _candidates(self, op_names: Sequence[str]) -> list[tuple[str, _Entry]]:
        found = [
            (plugin, entry)
            for plugin, registry in self._registries().items()
            for name in op_names
            for entry in registry._entries.get(name, ())
        ]
        return sorted(found, key=lambda pair: -pair[1].priority)

    def _registries(self) -> dict[str, ConverterRegistry]:
        """By plugin. Its own comes last, so a plugin's converter stays in use when the frontend gains that op."""
        if self._frontend is not None and self._asked is not plugins():
            self._asked = plugins()
            self._added = self._asked.ask("trtcore_converters", ConverterRegistry, frontend=self._frontend)
        return {**self._added, "": self}


def _tensorrt_version() -> str | None:
    """None where there is no TensorRT: nothing is built there, so every converter will do."""
    try:
        return str(load_tensorrt().__version__)
    except MissingDependencyError:
        return None
