"""Conditionals in a graph of dynamic shape compute both branches, and choose.

TensorRT-RTX runs a branch with sizes that it never set: results are cut short, or it reads outside its memory.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Region, Value
from trtcore.target import Workaround

_INDEXING = ops.Gather | ops.GatherElements | ops.GatherND | ops.ScatterElements | ops.ScatterND


def flatten_branches(graph: Graph) -> Graph:
    is_needed = graph.interface.dim_sources and any(isinstance(node.op, ops.If) for node in graph.body.walk())
    return _BranchFlattener().run(graph) if is_needed and Workaround.DYNAMIC_BRANCHES.is_needed else graph


class _BranchFlattener(Rewriter):
    """A branch that is not taken must do no harm: its indices are 0, its divisors 1, and its loops make no trip."""

    def __init__(self) -> None:
        super().__init__()
        self._is_taken: Value | None = None

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        b, is_taken = self.b, self._is_taken
        if isinstance(node.op, ops.If):
            (flag,) = operands
            branches = map(self._branch, node.regions, (flag, b.logical_not(flag)))
            return [b.where(flag, *pair) for pair in zip(*branches, strict=True)]
        if is_taken is None:
            return None
        if isinstance(node.op, ops.Loop) and len(node.regions) == 2:
            body, condition = node.regions
            gated = b.region(
                [state.type for state in condition.parameters],
                lambda *states: [b.logical_and(is_taken, *self.inline(condition, *states))],
            )
            return b.emit_all(node.op, operands, [self.copy_region(body), gated])
        if isinstance(node.op, ops.CacheUpdate):
            return self.copy(node, [*operands[:2], b.where(is_taken, operands[2], 0)])
        if isinstance(node.op, _INDEXING) or (node.op.label in ops.DIVISIONS and operands[1].dtype.is_integer):
            harmless = 0 if isinstance(node.op, _INDEXING) else 1
            return self.copy(node, [operands[0], b.where(is_taken, operands[1], harmless), *operands[2:]])
        return None

    def _branch(self, region: Region, flag: Value) -> list[Value]:
        outer = self._is_taken
        self._is_taken = flag if outer is None else self.b.logical_and(outer, flag)
        results = self.inline(region)
        self._is_taken = outer
        return results
