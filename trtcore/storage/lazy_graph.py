"""A loaded graph that has no nodes until they are used, so that dropping its model frees the weights at once.

Nodes and values refer to each other. They would hold the weights until Python next collects old cycles, which can
be dozens of loads later.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtcore.ir import Graph


def lazy(graph: Graph, decode: Callable[[], Graph]) -> Graph:
    """It takes `graph` apart, so nothing else may hold that. `decode` gives an equal one."""
    twin = object.__new__(_LazyGraph)
    vars(twin).update(signature=graph.signature, guards=graph.guards, interface=graph.interface, _decode=decode)
    for node in graph.body.walk():
        node.results = ()
    return twin


class _LazyGraph(Graph):
    _decode: Callable[[], Graph]

    def __getattr__(self, name: str) -> Any:
        if name != "body":
            raise AttributeError(f"'Graph' object has no attribute {name!r}")
        return vars(self).setdefault(name, self._decode().body)  # threads that race all get the first one
