"""Gives a graph its own copy of the constants that it borrows.

If the user trains on, the plan stays as it is; so must the graph that is evaluated and saved beside it.
"""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, Graph, Node, Value
from trtcore.passes.rewrite.replaying import replayed


def own_constants(graph: Graph, source: Graph) -> Graph:
    """What the passes have computed since `source` is the graph's own already."""
    copier = _ConstantCopier(source)
    return replayed(graph, copier, if_any=copier.needs_copy)


class _ConstantCopier(Rewriter):
    def __init__(self, source: Graph) -> None:
        super().__init__()
        self._borrowed = {id(_owner(node.op.value)) for node in source.body.walk() if isinstance(node.op, ops.Constant)}

    def needs_copy(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Constant):
            return False
        owner = _owner(node.op.value)
        return not (node.op.value.flags.c_contiguous and owner.flags.owndata and id(owner) not in self._borrowed)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        is_copied = isinstance(node.op, ops.Constant) and self.needs_copy(node)
        return self.b.constant(np.array(ops.constant_of(node.results[0]), order="C")) if is_copied else None


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
