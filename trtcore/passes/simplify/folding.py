"""Constant folding."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.cost import DEVICES
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Node, Op, Region, TensorType, Value, evaluate_op, resolve
from trtcore.ir.graph import infer_types
from trtcore.passes.rewrite.replaying import replayed

# A fold may add this many bytes to what it reads; more would bloat the plan.
_MOST_GROWTH = 1 << 19
_NEVER_FOLDED = ops.Constant | ops.SharedWeight | ops.PackedWeight | ops.Opaque | ops.Kernel | ops.QuantizeDequantize


def fold_constants(graph: Graph) -> Graph:
    return replayed(graph, Rewriter(FoldingBuilder()), if_any=can_fold)


def can_fold(node: Node) -> bool:
    """Whether a `FoldingBuilder` would give a constant for the node."""
    if node.regions or not _is_computable(node.op, node.operands):
        return False
    return not _bloats(node.op, [x.type for x in node.operands], [y.type for y in node.results])


class FoldingBuilder(Builder):
    """Gives a constant in place of any op whose result can be computed now."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        return (None if regions else self.folded(op, operands)) or super().emit_all(op, operands, regions)

    def folded(self, op: Op, operands: Sequence[Value]) -> list[Value] | None:
        if not _is_computable(op, operands):
            return None
        arrays = [array for array in map(ops.constant_of, operands) if array is not None]
        types = infer_types(op, operands, (), self.guards)
        if _bloats(op, [operand.type for operand in operands], types):
            return None
        try:
            return [self.constant(array) for array in evaluate_op(op, arrays, types)]
        except (IndexError, ZeroDivisionError) as error:
            raise UnsupportedFormError(f"it fails on its constant operands: {error}") from None


def _is_computable(op: Op, operands: Sequence[Value]) -> bool:
    if isinstance(op, _NEVER_FOLDED) or op.finds:
        return False
    return all(ops.constant_of(each) is not None for each in operands) and not op.is_symbolic


def _bloats(op: Op, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
    """Whether the plan would grow, and reading the result would take longer than computing it."""
    read, written = (sum(resolve(x.element_count, {}) * x.dtype.itemsize for x in side) for side in (operands, results))
    if written <= read + _MOST_GROWTH or isinstance(op, ops.Cast):
        return False
    return resolve(op.cost(operands, results).flops, {}) < written * DEVICES["H100"].flops_per_byte
