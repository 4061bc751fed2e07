"""Puts the nodes of segments, or the meanings of kernels, in their place."""

from __future__ import annotations

from collections.abc import Collection

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value


def inline_segments(graph: Graph) -> Graph:
    """Undoes a partition, so that a program's graph can be compiled again."""
    return _inlined(graph, {node for node in graph.body.walk() if isinstance(node.op, ops.Segment)})


def inline_kernels(graph: Graph, *, only_nested: bool = False) -> Graph:
    """Those whose meaning TensorRT can build; with `only_nested`, those of them in loops and branches."""
    outer = set(graph.nodes) if only_nested else ()
    return _inlined(graph, {node for node in graph.body.walk() if node not in outer and _has_layers(node)})


def _has_layers(node: Node) -> bool:
    is_explained = isinstance(node.op, ops.Kernel) and bool(node.regions)
    return is_explained and not any(isinstance(each.op, ops.EncodeFp8) for each in node.regions[0].walk())


def _inlined(graph: Graph, nodes: Collection[Node]) -> Graph:
    return _Inliner(nodes).run(graph) if nodes else graph


class _Inliner(Rewriter):
    opens_kernels = True

    def __init__(self, nodes: Collection[Node]) -> None:
        super().__init__()
        self._nodes = nodes

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return self.inline(node.regions[0], *operands) if node in self._nodes else None
