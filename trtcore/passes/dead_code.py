"""Drops what no output depends on. Inputs and guards stay."""

from __future__ import annotations

from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Graph, Node, Region, Value


def remove_dead_code(graph: Graph) -> Graph:
    # The copy cuts the links from the new values to the old nodes, whose weights can then be freed.
    return Rewriter().run(Graph(_live_part(graph.body), graph.signature, graph.guards))


def _live_part(region: Region) -> Region:
    needed: set[Value] = set(region.results)
    nodes = []
    for node in reversed(region.nodes):
        if not needed.isdisjoint(node.results):
            nodes.append(
                Node(node.op, node.operands, node.location, tuple(map(_live_part, node.regions)), node.results)
            )
            needed.update(nodes[-1].reads())
    return Region(region.parameters, nodes[::-1], region.results)
