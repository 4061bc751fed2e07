"""A builder that makes one transpose of two in a row, or none."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Op, Region, Value


class TransposeMerger(Builder):
    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if isinstance(op, ops.Transpose) and (last := operands[0].producer) and isinstance(last.op, ops.Transpose):
            return [self.transpose(last.operands[0], (last.op.permutation[axis] for axis in op.permutation))]
        return super().emit_all(op, operands, regions)
