"""Checks that a graph is well formed."""

from __future__ import annotations

from trtcore.errors import GraphError
from trtcore.ir.graph import Graph, Node, Region, Value, infer_types
from trtcore.ir.guards import Guards
from trtcore.ir.types import TensorType


def check_graph(graph: Graph) -> None:
    """Raise a GraphError unless the graph is in SSA form, well typed, and has every guard that its ops need."""
    graph.interface.check()
    guards = Guards()
    for guard in graph.guards:
        guards.keep(guard)
    known = len(guards.unproved)
    _check_region(graph.body, set(), set(), guards)
    if missing := guards.unproved[known:]:
        raise GraphError(f"the graph lacks the guard {missing[0]}")


def _check_region(region: Region, visible: set[Value], defined: set[Value], guards: Guards) -> None:
    local: list[Value] = []

    def define(values: list[Value] | tuple[Value, ...]) -> None:
        for value in values:
            if value in defined:
                raise GraphError(f"{value} is defined twice")
            defined.add(value)
            visible.add(value)
            local.append(value)

    define(region.parameters)
    for node in region.nodes:
        if not visible.issuperset(node.operands):
            raise GraphError(f"{node} uses a value before its definition, or outside its region")
        for inner in node.regions:
            with guards.in_region():
                _check_region(inner, visible, defined, guards)
        _check_types(node, guards)
        define(node.results)
    if not visible.issuperset(region.results):
        raise GraphError("a result is not defined in its region or around it")
    visible.difference_update(local)


def _check_types(node: Node, guards: Guards) -> None:
    inferred = infer_types(node.op, node.operands, node.regions, guards)
    stated = [result.type for result in node.results]
    if len(inferred) != len(stated) or not all(map(TensorType.provably_equals, inferred, stated)):
        raise GraphError(f"{node} gives {', '.join(map(str, inferred))}, not {', '.join(map(str, stated))}")
