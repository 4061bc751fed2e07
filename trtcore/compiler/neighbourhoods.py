"""A layer with the layers around it, as a graph that is small enough to build and time in each variant."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from trtcore import ops
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Graph, Node, Value
from trtcore.passes.rewrite.extraction import extract, is_source
from trtcore.passes.rewrite.uses import Uses

_LAYERS = ops.Conv | ops.ConvTranspose | ops.Linear | ops.MatMul | ops.Attention | ops.GroupNorm
_ON_IMAGES = ops.Conv | ops.ConvTranspose | ops.GroupNorm
_MOST_NODES = 64  # on each side


def neighbourhood(graph: Graph, node: Node, reach: int) -> Graph:
    """With `reach` layers on each side, and the ops between them."""
    uses, varying = Uses(graph), set(graph.inputs)
    for each in graph.nodes:
        varying.update(each.results if not varying.isdisjoint(each.reads()) else ())
    before = _within(node, reach, lambda each: (x.producer for x in each.operands if x in varying))
    inside = before | _within(node, reach, lambda each: (y for x in each.results for y in uses.readers(x)))
    for each in reversed(graph.nodes):  # what follows from constants alone, such as rounded weights
        if each in inside:
            inside.update(x.producer for x in each.reads() if x.producer is not None and x not in varying)
    nodes = [each for each in graph.nodes if each in inside and not is_source(each)]
    outputs = [y for each in nodes for y in each.results if y in varying and not inside.issuperset(uses.readers(y))]
    part = extract(nodes, outputs)
    if not any(isinstance(each.op, _ON_IMAGES) for each in nodes):
        return part.graph
    return _channels_last(part.graph, [x.producer is not None for x in part.inputs] + [False] * len(part.dims))


def _within(start: Node, reach: int, neighbours: Callable[[Node], Iterable[Node | None]]) -> set[Node]:
    found, pending = {start}, [(start, reach)]
    for node, left in pending:
        for each in neighbours(node):
            if each is not None and each not in found and not each.regions and not isinstance(each.op, ops.Kernel):
                remaining = left - isinstance(each.op, _LAYERS)
                if remaining >= 0 and len(found) < _MOST_NODES:
                    found.add(each)
                    pending.append((each, remaining))
    return found


def _channels_last(graph: Graph, are_inner: list[bool]) -> Graph:
    """Inside a model, TensorRT holds half images so. Changing their layout would drown what is timed."""
    copier = Rewriter()
    b, inputs = copier.b, []

    def is_image(x: Value) -> bool:
        return x.rank >= 4 and x.dtype.is_half

    for port, x, is_inner in zip(graph.signature.inputs, graph.inputs, are_inner, strict=True):
        if is_inner and is_image(x):
            inputs.append(b.move_axis(b.input(port.name, (x.shape[0], *x.shape[2:], x.shape[1]), x.dtype), -1, 1))
        else:
            inputs.append(b.input(port.name, x.shape, x.dtype))
    return b.finish([b.move_axis(y, 1, -1) if is_image(y) else y for y in copier.inline(graph.body, *inputs)])
