"""Results that have elements though an operand has none, as a sum over an empty cache has."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Node, Op, Size, Value, bounds, product, size_min
from trtcore.ir.dims import has_dim_from_zero
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import Match, rule

_OF_NOTHING = {"prod": 1, "mean": math.nan}


def fill_results_of_nothing(graph: Graph) -> Graph:
    """A choice on the size gives such a result, so that it does not rest on a kernel that has nothing to read."""
    return apply_rules(graph, [result_of_nothing])


def _axes_that_may_be_empty(node: Node) -> list[Size]:
    """Those that the op consumes, and that can be 0 while its result has elements."""
    shape = node.results[0].shape
    sizes = (size for size in _consumed(node.op, node.operands) if has_dim_from_zero(size) and not bounds(size)[0])
    return [size for size in sizes if not any(_is_empty_with(size, other) for other in shape)]


def _consumed(op: Op, operands: Sequence[Value]) -> Sequence[Size]:
    shape = operands[0].shape
    match op:
        case ops.Reduce("sum" | "prod" | "mean"):
            return [shape[axis] for axis in op.axes]
        case ops.MatMul():
            return [shape[-2 if op.transpose_a else -1]]
        case ops.Attention():
            return [operands[1].shape[2]]
        case ops.Pad(mode="constant"):
            return shape
    return []


def _is_empty_with(size: Size, other: Size) -> bool:
    return other == size or bounds(size_min(other, 1) - size_min(size, 1))[1] <= 0


@rule(
    *(
        P(op, where=lambda node: bool(_axes_that_may_be_empty(node)))
        for op in (ops.Reduce, ops.MatMul, ops.Attention, ops.Pad)
    )
)
def result_of_nothing(b: Builder, op: Op, *operands: Value, match: Match) -> Value:
    result = b.emit(op, *operands)
    fill = operands[1] if isinstance(op, ops.Pad) else b.constant(_OF_NOTHING.get(op.label, 0), result.dtype)
    return b.where(b.equal(product(_axes_that_may_be_empty(match.node)), 0), fill, result)
