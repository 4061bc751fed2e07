"""Constant folding."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.cost import DEVICES
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Op, Region, TensorType, Value, evaluate_op, resolve
from trtcore.ir.graph import infer_types

# A fold may add this many bytes to what it reads; more would bloat the plan.
_MOST_GROWTH = 1 << 19


def fold_constants(graph: Graph) -> Graph:
    return Rewriter(FoldingBuilder()).run(graph)


class FoldingBuilder(Builder):
    """Gives a constant in place of any op whose result can be computed now."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        return (None if regions else self.folded(op, operands)) or super().emit_all(op, operands, regions)

    def folded(self, op: Op, operands: Sequence[Value]) -> list[Value] | None:
        arrays = [array for array in map(ops.constant_of, operands) if array is not None]
        if (
            len(arrays) < len(operands)
            or isinstance(op, ops.Constant | ops.Opaque | ops.NonZero | ops.QuantizeDequantize)
            or op.is_symbolic
        ):
            return None
        types = infer_types(op, operands, (), self.guards)
        if _bloats(op, [operand.type for operand in operands], types):
            return None
        try:
            return [self.constant(array) for array in evaluate_op(op, arrays, types)]
        except (IndexError, ZeroDivisionError) as error:
            raise UnsupportedFormError(f"it fails on its constant operands: {error}") from None


def _bloats(op: Op, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
    """Whether the plan would grow, and reading the result would take longer than computing it."""
    read, written = (sum(resolve(x.element_count, {}) * x.dtype.itemsize for x in side) for side in (operands, results))
    if written <= read + _MOST_GROWTH or isinstance(op, ops.Cast):
        return False
    return resolve(op.cost(operands, results).flops, {}) < written * DEVICES["H100"].flops_per_byte
