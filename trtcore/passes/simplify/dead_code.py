"""Drops what no output depends on. Inputs and guards stay."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Dim, Graph, Node, Region, Value, dims_in
from trtcore.passes.rewrite.extraction import dims_used


def remove_dead_code(graph: Graph) -> Graph:
    # The copy cuts the links from the new values to the old nodes, whose weights can then be freed.
    return Rewriter().run(Graph(_live_part(graph.body, _size_finders(graph), set()), graph.signature, graph.guards))


def _size_finders(graph: Graph) -> dict[Dim, Node]:
    """For each size that depends on data, the node that has to run for it to be known."""
    finders: dict[Dim, Node] = {}
    for node in graph.body.walk():
        if isinstance(node.op, ops.Opaque | ops.NonZero):
            for dim in dims_in(*(size for value in node.results for size in value.shape)):
                if Builder.depends_on_data(dim.size):
                    finders.setdefault(dim, node)
    return finders


def _live_part(region: Region, finders: dict[Dim, Node], needed_finders: set[Node]) -> Region:
    needed: set[Value] = set(region.results)
    nodes = []
    for node in reversed(region.nodes):
        if node in needed_finders or not needed.isdisjoint(node.results):
            regions = tuple(_live_part(each, finders, needed_finders) for each in node.regions)
            nodes.append(live := Node(node.op, node.operands, node.location, regions, node.results))
            needed.update(live.reads())
            if finders:
                needed_finders.update(finders[dim] for dim in dims_used([live]) if dim in finders)
    return Region(region.parameters, nodes[::-1], region.results)
