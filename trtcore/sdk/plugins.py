"""Finding plugins, and the frontend for a source."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import pluggy

from trtcore.errors import ConversionError, FileError
from trtcore.sdk import hooks
from trtcore.sdk.frontend import Frontend


@dataclass
class Plugins:
    manager: pluggy.PluginManager
    failures: dict[str, str] = field(default_factory=dict)  # why a plugin is left out, by its name

    def frontends(self) -> list[Frontend]:
        found = []
        for implementation in self.manager.hook.trtcore_frontend.get_hookimpls():
            try:
                found.append(implementation.function())
            except Exception as error:
                self.failures[implementation.plugin_name] = f"{type(error).__name__}: {error}"
        return [frontend for frontend in found if isinstance(frontend, Frontend)]


@functools.cache
def plugins() -> Plugins:
    """The installed plugins. One that fails to load does not stop the others."""
    found = Plugins(pluggy.PluginManager("trtcore"))
    found.manager.add_hookspecs(hooks)
    for entry in metadata.entry_points(group="trtcore"):
        try:
            found.manager.register(entry.load(), entry.name)
        except Exception as error:
            found.failures[entry.name] = f"{type(error).__name__}: {error}"
            if isinstance(error, pluggy.PluginValidationError) and found.manager.is_registered(error.plugin):
                found.manager.unregister(error.plugin)
    return found


def frontend_for(source: Any) -> Frontend:
    frontends = plugins().frontends()
    claimants = [frontend for frontend in frontends if frontend.accepts(source)]
    if len(claimants) == 1:
        return claimants[0]
    subject = str(source) if isinstance(source, Path) else f"a {type(source).__name__}"
    if claimants:
        raise ConversionError(f"the frontends {' and '.join(each.name for each in claimants)} all claim {subject}")
    if isinstance(source, Path) and not source.exists():
        raise FileError(f"{source} does not exist")
    notes = [f"the {frontend.name} frontend takes {frontend.sources}" for frontend in frontends]
    notes += [f"the plugin {name} failed to load ({why})" for name, why in plugins().failures.items()]
    raise ConversionError(f"no frontend takes {subject}: {'; '.join(notes) or 'none is installed'}")
