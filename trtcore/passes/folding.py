"""Constant folding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Op, Region, Value, evaluate_op
from trtcore.ir.graph import infer_types

# A fold may add this many elements to what it reads; more would bloat the plan.
_MOST_GROWTH = 1 << 16


def fold_constants(graph: Graph) -> Graph:
    return Rewriter(FoldingBuilder()).run(graph)


class FoldingBuilder(Builder):
    """Gives a constant in place of any op whose result can be computed now."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        return (None if regions else self.folded(op, operands)) or super().emit_all(op, operands, regions)

    def folded(self, op: Op, operands: Sequence[Value]) -> list[Value] | None:
        arrays = [array for array in map(ops.constant_of, operands) if array is not None]
        if len(arrays) < len(operands) or isinstance(op, ops.Constant | ops.Opaque | ops.NonZero) or op.is_symbolic:
            return None
        types = infer_types(op, operands, (), self.guards)
        if sum(math.prod(each.shape_at({})) for each in types) > sum(array.size for array in arrays) + _MOST_GROWTH:
            return None
        try:
            return [self.constant(array) for array in evaluate_op(op, arrays, types)]
        except (IndexError, ZeroDivisionError) as error:
            raise UnsupportedFormError(f"it fails on its constant operands: {error}") from None
