"""`end_at`: a graph that ends at named values."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable

from trtcore import ops
from trtcore.errors import ConversionError
from trtcore.ir import Graph, Region, Signature, Tree, Value, dims_in
from trtcore.ir.checker import check_graph
from trtcore.passes.simplify.dead_code import remove_dead_code


def end_at(graph: Graph, names: str | Iterable[str]) -> Graph:
    """The part of a graph that computes some of its `names`. Ops after them are dropped, refused ones too.

    The result is a dict by name: a tensor, or a tuple if the name has several. Inputs and updates in place stay.
    """
    if not isinstance(graph, Graph):
        raise ConversionError(f"end_at takes a Graph from trtcore.convert, not a {type(graph).__name__}")
    named = {name: _values_named(graph, name) for name in ([names] if isinstance(names, str) else names)}
    if not named:
        raise ConversionError("end_at needs at least one name")
    old, outputs = graph.signature, list[Value]()
    result = Tree.of(
        {name: values[0] if len(values) == 1 else values for name, values in named.items()},
        lambda item: "tensor" if isinstance(item, Value) else None,
        outputs,
    )
    outputs += graph.outputs[len(old.result_ports) :]
    signature = Signature.of(
        old.arguments,
        old.positional,
        result,
        [port.dtype for port in old.inputs],
        [value.dtype for value in outputs],
        updates=old.updates,
        state={port.name: x for port, x in zip(old.inputs[len(old.argument_ports) :], old.state, strict=True)},
    )
    signature = dataclasses.replace(signature, fixed=old.fixed)
    body = remove_dead_code(Graph(Region(graph.inputs, graph.nodes, outputs), signature, graph.guards)).body
    # Such a node leaves the report to an earlier refused op, which it has no edge to.
    if any(isinstance(node.op, ops.Opaque) and not (node.op.reason or node.op.call) for node in body.walk()):
        ops.refuse_opaque_nodes(graph)
    values = [*body.parameters, *(value for node in body.walk() for value in node.results)]
    known = set(dims_in(*(size for value in values for size in value.shape)))
    ended = Graph(body, signature, tuple(x for x in graph.guards if known.issuperset(dims_in(x.left, x.right))))
    check_graph(ended)
    return ended


def _values_named(graph: Graph, name: str) -> tuple[Value, ...]:
    if not graph.names:
        raise ConversionError(
            "this graph has no named values: its source has none, or it was saved or ended already. "
            "Give the framework's own model"
        )
    if name not in graph.names:
        closest = difflib.get_close_matches(str(name), graph.names, n=5, cutoff=0)
        raise ConversionError(
            f"the model has no value named {name!r}; the closest are {', '.join(map(repr, closest))}. "
            "`graph.names` and `trtcore inspect --json` list them all"
        )
    values = tuple(filter(None, graph.names[name]))
    if len(values) < len(graph.names[name]):
        ops.refuse_opaque_nodes(graph)
        raise ConversionError(f"{name!r} has a value that the frontend does not convert")
    return values
