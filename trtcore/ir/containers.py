"""Classes of other libraries that hold tensors, and that a plugin can take apart and put together."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Any


class ContainerAdapter(abc.ABC):
    """An object's entries are flat: each is a tensor or a plain Python value, under a name."""

    name: str  # it is saved

    @abc.abstractmethod
    def entries(self, item: Any) -> Mapping[str, Any] | None:
        """None, if the item is not one of its objects. It is asked about all that is no plain container."""

    @abc.abstractmethod
    def build(self, entries: Mapping[str, Any]) -> Any:
        """A new object; or the entries, where its library is not imported."""

    @abc.abstractmethod
    def update(self, item: Any, entries: Mapping[str, Any]) -> None:
        """Give the object these entries, which are all that it has."""


# The SDK, which knows the plugins, adds the function that lists theirs.
adapter_sources: list[Callable[[], Iterable[ContainerAdapter]]] = []


def taken_apart(item: Any) -> tuple[ContainerAdapter, Mapping[str, Any]] | None:
    for adapter in (each for source in adapter_sources for each in source()):
        if (entries := adapter.entries(item)) is not None:
            return adapter, entries
    return None


def put_together(name: str, entries: Mapping[str, Any]) -> Any:
    """Without that adapter, the entries."""
    adapter = next((each for source in adapter_sources for each in source() if each.name == name), None)
    return entries if adapter is None else adapter.build(entries)
