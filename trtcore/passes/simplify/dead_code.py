"""Drops what no output depends on. Inputs and guards stay."""

from __future__ import annotations

import dataclasses

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Dim, Graph, Node, Region, Value, dims_in
from trtcore.passes.rewrite.extraction import dims_used


def remove_dead_code(graph: Graph) -> Graph:
    """The live nodes are shared with the old graph. They have no links to the dead ones, whose weights can be freed."""
    body = _live_part(graph.body, _size_finders(graph), set())
    if body is graph.body:
        return graph
    live = Graph(body, graph.signature, graph.guards)
    # A node whose region has lost code is a new one, and needs results that name it as their producer.
    is_whole = all(result.producer is node for node in body.nodes for result in node.results)
    return live if is_whole else Rewriter().run(live)


def _size_finders(graph: Graph) -> dict[Dim, Node]:
    """For each size that depends on data, the node that has to run for it to be known."""
    finders: dict[Dim, Node] = {}
    for node in graph.body.walk():
        if isinstance(node.op, ops.Opaque) or node.op.finds:
            for dim in dims_in(*(size for value in node.results for size in value.shape)):
                if dim.name in node.op.finds or (not node.op.finds and Builder.depends_on_data(dim.size)):
                    finders.setdefault(dim, node)
    return finders


def _live_part(region: Region, finders: dict[Dim, Node], needed_finders: set[Node]) -> Region:
    needed: set[Value] = set(region.results)
    nodes = []
    for node in reversed(region.nodes):
        if node in needed_finders or not needed.isdisjoint(node.results):
            regions = tuple(_live_part(each, finders, needed_finders) for each in node.regions)
            live = node if regions == node.regions else dataclasses.replace(node, regions=regions)
            nodes.append(live)
            needed.update(live.reads())
            if finders:
                needed_finders.update(finders[dim] for dim in dims_used([live]) if dim in finders)
    nodes.reverse()
    return region if nodes == region.nodes else Region(region.parameters, nodes, region.results)
