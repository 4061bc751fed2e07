"""Undoes a partition, so that a program's graph can be compiled again."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value


def inline_segments(graph: Graph) -> Graph:
    return _Inliner().run(graph) if any(isinstance(node.op, ops.Segment) for node in graph.nodes) else graph


class _Inliner(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return self.inline(node.regions[0], *operands) if isinstance(node.op, ops.Segment) else None
