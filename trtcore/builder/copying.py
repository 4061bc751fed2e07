"""Copies a graph node for node. Unlike a replay through a builder, it cannot fold, cancel or reorder anything."""

from __future__ import annotations

from collections.abc import Mapping

from trtcore.ir import Graph, Node, Op, Region, Value


def with_ops(graph: Graph, replacements: Mapping[Node, Op]) -> Graph:
    """The graph with other ops, of the same result types, in these nodes; the very graph if there are none."""
    if not replacements:
        return graph
    copies: dict[Value, Value] = {}

    def define(value: Value, producer: Node | None) -> Value:
        copies[value] = Value(value.type, producer)
        return copies[value]

    def copy_node(node: Node) -> Node:
        operands, regions = tuple(copies[x] for x in node.operands), tuple(map(copy_region, node.regions))
        copy = Node(replacements.get(node, node.op), operands, node.location, regions)
        copy.results = tuple(define(x, copy) for x in node.results)
        return copy

    def copy_region(region: Region) -> Region:
        parameters = [define(x, None) for x in region.parameters]
        return Region(parameters, list(map(copy_node, region.nodes)), [copies[x] for x in region.results])

    return Graph(copy_region(graph.body), graph.signature, graph.guards)
