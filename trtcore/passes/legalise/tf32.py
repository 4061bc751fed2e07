"""Full float32 products on kernels that round their operands to TF32.

TensorRT-RTX uses such kernels even when its TF32 flag is cleared. So each operand is split into leading bits,
which TF32 holds exactly, and a small rest, whose rounding no longer matters; one product becomes three.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Node, Value
from trtcore.passes.legalise.rules import leading_bits


class _Parts(NamedTuple):
    leading: Value
    finite_leading: Value  # an infinity must enter only one of the three products, or it would meet a zero
    rest: Value


class ProductSplitter(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose) or operands[0].dtype is not DType.FLOAT32:
            return None
        b, x, y = self.b, self._split(operands[0]), self._split(operands[1])
        finite_x = b.add(x.finite_leading, x.rest)
        correction = b.add(b.emit(node.op, x.rest, y.finite_leading), b.emit(node.op, finite_x, y.rest))
        return b.add(b.emit(node.op, x.leading, y.leading, *operands[2:]), correction)

    def _split(self, x: Value) -> _Parts:
        b, leading = self.b, leading_bits(self.b, x)
        rest = b.subtract(x, leading)
        known = ops.constant_of(leading)
        if known is not None and np.isfinite(known).all():
            return _Parts(leading, leading, rest)
        is_infinite = b.unary("isinf", leading)
        return _Parts(b.where(is_infinite, x, leading), b.where(is_infinite, 0, leading), b.where(is_infinite, 0, rest))
