"""What the host needs of a program's graph, in which each engine is a `segment` node."""

from __future__ import annotations

import dataclasses

from trtcore import ops
from trtcore.ir import Graph, Node, Region, Value, bounds

_SOURCES = ops.Constant | ops.Sizes | ops.Iota


def may_be_empty(segment: Node) -> bool:
    """Whether an input of the engine can have no elements. NumPy then runs in the engine's place."""
    return any(bounds(size)[0] <= 0 for value in segment.operands for size in value.shape)


def reads_on_host(node: Node) -> list[Value]:
    return list(node.operands) if _is_only_an_engine(node) else node.reads()


def nodes_that_run(outline: Graph) -> list[Node]:
    """All but the constants and sizes that only engines read. The builder puts those outside the engines' regions."""
    needed = {*outline.outputs, *(value for node in outline.nodes for value in reads_on_host(node))}
    return [node for node in outline.nodes if not isinstance(node.op, _SOURCES) or node.results[0] in needed]


def without_engine_graphs(outline: Graph) -> Graph:
    nodes = [_hollow(node) if _is_only_an_engine(node) else node for node in nodes_that_run(outline)]
    return Graph(Region(outline.inputs, nodes, outline.outputs), outline.signature, outline.guards)


def _is_only_an_engine(node: Node) -> bool:
    return isinstance(node.op, ops.Segment) and not may_be_empty(node)


def _hollow(segment: Node) -> Node:
    parameters, types = [Value(x.type) for x in segment.operands], tuple(y.type for y in segment.results)
    inside = Node(ops.Opaque("engine", "a lean file leaves out its graph", types), tuple(parameters), segment.location)
    inside.results = tuple(Value(each, inside) for each in types)
    return dataclasses.replace(segment, regions=(Region(parameters, [inside], list(inside.results)),))
