"""Some of a graph's nodes as a graph of their own, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trtcore import ops
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Dim, DType, Graph, Guard, Node, Region, Value, dims_in, linear_form
from trtcore.ir.data_dims import depends_on_data


@dataclass(frozen=True)
class Extract:
    """The graph takes `inputs`, and then for each of `dims` a bool vector that is there only for its length."""

    graph: Graph
    inputs: list[Value]
    dims: list[Dim]
    outputs: list[Value]


def is_source(node: Node) -> bool:
    """Such a node is made anew wherever it is needed."""
    return isinstance(node.op, ops.Constant | ops.Sizes | ops.Iota)


def dims_used(nodes: Iterable[Node]) -> list[Dim]:
    every = list(Region(nodes=list(nodes)).walk())
    shapes = [size for node in every for value in (*node.operands, *node.results) for size in value.shape]
    return dims_in(*shapes, *(size for node in every for size in node.op.symbolic_sizes))


def with_sources(nodes: Sequence[Node]) -> list[Node]:
    """They come first, but for those that wait for a node to find their size."""
    early, rest = dict[Node, None](), dict[Node, None]()
    for node in nodes:
        for source in (x.producer for x in node.reads() if x.producer is not None and is_source(x.producer)):
            (rest if depends_on_data(*source.op.symbolic_sizes) else early).setdefault(source)
        rest[node] = None
    return [*early, *rest]


def extract(nodes: Sequence[Node], outputs: list[Value], guards: Iterable[Guard] = ()) -> Extract:
    """Of `guards`, it keeps those about sizes that its nodes find."""
    region = Region(nodes=with_sources(nodes), results=outputs)
    inputs = region.parameters = region.captures()
    readable = {form[1] for value in inputs for size in value.shape if (form := linear_form(size))}
    needed = [*dims_in(*(size for value in inputs for size in value.shape)), *dims_used(region.nodes)]
    found = {name for node in region.walk() for name in node.op.finds}
    dims = [dim for dim in dict.fromkeys(needed) if dim not in readable and dim.name not in found]
    copier = Rewriter()
    for guard in guards if found else ():
        if {*needed} >= (own := {*dims_in(guard.left, guard.right)}) and any(dim.name in found for dim in own):
            copier.b.guards.keep(guard)
    arguments = [copier.b.input(f"input_{index}", value.shape, value.dtype) for index, value in enumerate(inputs)]
    for index, dim in enumerate(dims):
        copier.b.input(f"size_{index}", (dim,), DType.BOOL)
    return Extract(copier.b.finish(copier.inline(region, *arguments)), inputs, dims, outputs)
