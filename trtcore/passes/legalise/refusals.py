"""Refuses the graphs that have no legal form."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Graph

SIZE_FROM_DATA = "the size of its result depends on the data, which TensorRT-RTX cannot build"


def refuse_unbuildable(graph: Graph) -> None:
    """Raise one error for all the ops that the frontend or a pass refused."""
    ops.refuse_opaque_nodes(graph)


def buildable(graph: Graph) -> Graph:
    """The graph, unless `refuse_unbuildable` refuses it."""
    refuse_unbuildable(graph)
    return graph
