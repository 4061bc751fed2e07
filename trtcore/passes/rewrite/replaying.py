"""Runs a `Rewriter` as a pass, which gives back the very graph that it has not changed."""

from __future__ import annotations

from collections.abc import Callable

from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Graph, Node, Region, Value


def replayed(graph: Graph, rewriter: Rewriter, *, if_any: Callable[[Node], bool] | None = None) -> Graph:
    """The rewriter's result, or the graph if that is only a copy. `if_any` picks the nodes that are worth a replay."""
    if if_any is not None and not any(map(if_any, graph.body.walk())):
        return graph
    new = rewriter.run(graph)
    return graph if new.guards == graph.guards and _is_copy(new.body, graph.body, {}) else new


def _is_copy(new: Region, old: Region, originals: dict[Value, Value]) -> bool:
    if len(new.nodes) != len(old.nodes) or [x.type for x in new.parameters] != [x.type for x in old.parameters]:
        return False
    originals.update(zip(new.parameters, old.parameters, strict=True))
    for copy, node in zip(new.nodes, old.nodes, strict=True):
        if copy.op is not node.op or tuple(map(originals.get, copy.operands)) != node.operands:
            return False
        if not all(_is_copy(*pair, originals) for pair in zip(copy.regions, node.regions, strict=True)):
            return False
        originals.update(zip(copy.results, node.results, strict=True))
    return list(map(originals.get, new.results)) == old.results
