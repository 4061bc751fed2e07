"""Other forms of the same computation, which are faster at some sizes."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, product
from trtcore.passes.legalise.attention import as_products


def unfuse_attention(graph: Graph) -> Graph:
    return _AttentionUnfuser().run(graph)


def flatten_products(graph: Graph) -> Graph:
    """Linear layers take matrices."""
    return _ProductFlattener().run(graph)


class _AttentionUnfuser(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Attention):
            return None
        query, key, value, *mask = operands
        return as_products(self.b, node.op, query, key, value, mask[0] if mask else None)


class _ProductFlattener(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Linear) or operands[0].rank <= 2:
            return None
        x, *parameters = operands
        rows = self.b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
        return self.b.reshape(self.b.emit(node.op, rows, *parameters), node.results[0].shape)
