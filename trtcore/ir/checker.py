"""Checks that a graph is well formed."""

from __future__ import annotations

from collections import Counter

from trtcore.errors import GraphError
from trtcore.ir.dims import dims_in, provably_equal
from trtcore.ir.graph import Graph, Node, Region, Value, infer_types
from trtcore.ir.guards import Guards
from trtcore.ir.types import TensorType


def check_graph(graph: Graph) -> None:
    """Raise a GraphError unless the graph is in SSA form, well typed, and has every guard that its ops need."""
    _check_interface(graph)
    guards = Guards()
    for guard in graph.guards:
        guards.keep(guard)
    known = len(guards.unproved)
    _check_region(graph.body, set(), set(), guards)
    if missing := guards.unproved[known:]:
        raise GraphError(f"the graph lacks the guard {missing[0]}")


def _check_interface(graph: Graph) -> None:
    signature = graph.signature
    for side, values, ports, tree, others in (
        ("inputs", graph.inputs, signature.inputs, signature.arguments, signature.state),
        ("outputs", graph.outputs, signature.outputs, signature.result, signature.updates),
    ):
        if not len(values) == len(ports) == len(list(tree.leaf_paths())) + len(others):
            raise GraphError(f"the signature does not describe the graph's {len(values)} {side}")
    for index, update in zip(signature.updates, graph.outputs[len(signature.result_ports) :], strict=True):
        if not 0 <= index < len(graph.inputs) or not _same_type(graph.inputs[index].type, update.type):
            raise GraphError(f"an input that is changed in place must keep its type, and not become {update.type}")
    dims = dims_in(*(size for value in graph.inputs for size in value.shape))
    for name, count in Counter(dim.name for dim in dims).items():
        if count > 1:
            raise GraphError(f"the dim {name!r} is declared with {count} different ranges")
    for dim in dims:
        if dim not in graph.interface.dim_sources:
            raise GraphError(f"the dim {dim.name!r} cannot be read from any one input axis")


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
            _check_region(inner, visible, defined, guards)
        _check_types(node, guards)
        define(node.results)
    if not visible.issuperset(region.results):
        raise GraphError("a result is not defined in its region or around it")
    visible.difference_update(local)


def _check_types(node: Node, guards: Guards) -> None:
    inferred = infer_types(node.op, node.operands, node.regions, guards)
    stated = [result.type for result in node.results]
    if len(inferred) != len(stated) or not all(map(_same_type, inferred, stated)):
        raise GraphError(f"{node} gives {', '.join(map(str, inferred))}, not {', '.join(map(str, stated))}")


def _same_type(a: TensorType, b: TensorType) -> bool:
    return (a.dtype, a.rank) == (b.dtype, b.rank) and all(map(provably_equal, a.shape, b.shape))
