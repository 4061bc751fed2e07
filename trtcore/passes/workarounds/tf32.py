"""Full float32 products on kernels that round their operands to TF32.

TensorRT-RTX uses such kernels even when its TF32 flag is cleared. So each operand is split into leading bits,
which TF32 holds exactly, and a small rest, whose rounding no longer matters; one product becomes three.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Node, Value
from trtcore.passes.legalise.quantisation import rounding_of

_DROPPED = 2.0**13  # float32 has 13 bits more than TF32
_LARGEST_SPLIT = 2.0**100


class _Parts(NamedTuple):
    leading: Value
    finite_leading: Value  # an infinity must enter only one of the products, or it would meet a zero
    rest: Value | None


def leading_bits(b: Builder, x: Value) -> Value:
    """The part of x that TF32 holds exactly. A huge number is left whole."""
    return b.where(b.greater(b.unary("abs", x), _LARGEST_SPLIT), x, _rounded(b, x))


def _rounded(b: Builder, x: Value) -> Value:
    shifted = b.multiply(x, _DROPPED)
    return b.subtract(b.add(shifted, x), shifted)  # the sum rounds off the last bits


class ProductSplitter(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose) or operands[0].dtype is not DType.FLOAT32:
            return None
        if all(map(rounding_of, operands[:2])):  # such a product is one of integers
            return None
        b, x, y = self.b, self._split(operands[0]), self._split(operands[1])
        pairs = (x.rest, y.finite_leading), (b.add(x.finite_leading, x.rest) if x.rest else x.finite_leading, y.rest)
        corrections = [b.emit(node.op, left, right) for left, right in pairs if left and right]
        return functools.reduce(b.add, [*corrections, b.emit(node.op, x.leading, y.leading, *operands[2:])])

    def _split(self, x: Value) -> _Parts:
        b, source = self.b, x.producer
        if source is not None and isinstance(source.op, ops.Cast) and source.operands[0].dtype.is_half:
            return _Parts(x, b.where(b.unary("isinf", x), 0, x), None)
        leading = _rounded(b, x)
        rest, known = b.subtract(x, leading), ops.constant_of(leading)
        if known is not None and np.isfinite(known).all():
            return _Parts(leading, leading, rest)
        is_huge = b.greater(b.unary("abs", x), _LARGEST_SPLIT)
        return _Parts(b.where(is_huge, x, leading), b.where(is_huge, 0, leading), b.where(is_huge, 0, rest))
