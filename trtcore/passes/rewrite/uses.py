"""The uses of each value of a graph."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from trtcore.ir import Graph, Node, Value


class Uses:
    """An index from values to the nodes that read them, made when it is first asked."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def readers(self, value: Value) -> Sequence[Node | None]:
        """One for each use. None stands for a result of the graph or of a region.

        A value that a region captures is used by the region's node too, since a loop reads it on every trip.
        """
        return self._readers.get(value, ())

    def sole_reader(self, value: Value) -> Node | None:
        return self.readers(value)[0] if self.is_sole(value) else None

    def is_sole(self, value: Value) -> bool:
        return len(self.readers(value)) == 1

    @functools.cached_property
    def _readers(self) -> dict[Value, list[Node | None]]:
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        results = list(self.graph.outputs)
        for node in self.graph.body.walk():
            results += (value for region in node.regions for value in region.results)
            for value in node.reads():
                readers[value].append(node)
        for value in results:
            readers[value].append(None)
        return readers
