"""The passes that plugins add."""

from __future__ import annotations

from trtcore.errors import GraphError, PluginError
from trtcore.ir import Graph, check_graph
from trtcore.sdk.plugins import plugins


def run_plugin_passes(graph: Graph) -> Graph:
    for plugin, passes in plugins().passes.items():
        for each in passes:
            try:
                graph = _checked(each(graph), graph)
            except Exception as error:
                name = getattr(each, "__name__", type(each).__name__)
                raise PluginError(
                    f"the pass {name} of the plugin {plugin} failed: {type(error).__name__}: {error}"
                ) from error
    return graph


def _checked(new: object, old: Graph) -> Graph:
    if not isinstance(new, Graph):
        raise GraphError(f"it gave a {type(new).__name__}, not a Graph")
    check_graph(new)
    if (new.signature, str(new.interface)) != (old.signature, str(old.interface)):
        raise GraphError(f"it changed {old.interface} into {new.interface}")
    if not set(old.guards) <= set(new.guards):
        raise GraphError("it dropped a guard")
    return new
