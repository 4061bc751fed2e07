"""Full float32 products on kernels that round their operands to TF32.

TensorRT-RTX uses such kernels even when its TF32 flag is cleared. So each operand is split into leading bits,
which TF32 holds exactly, and a small rest, whose rounding no longer matters; one product becomes three.
Tensor cores also round each partial sum toward zero, which adds up, so a deep leading product is made in pieces.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Node, Op, Value, product
from trtcore.passes.legalise.quantisation import rounding_of

_DROPPED = 2.0**13  # float32 has 13 bits more than TF32
_LARGEST_SPLIT = 2.0**100
_DEEPEST_SUM, _MOST_PIECES = 1024, 16
_ALIGNMENT = 32  # of a piece's channels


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
    def __init__(self, b: Builder | None = None, in_pieces: bool = True) -> None:
        super().__init__(b)
        self._in_pieces = in_pieces

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose) or operands[0].dtype is not DType.FLOAT32:
            return None
        if all(map(rounding_of, operands[:2])):  # such a product is one of integers
            return None
        b, x, y = self.b, self._split(operands[0]), self._split(operands[1])
        pairs = (x.rest, y.finite_leading), (b.add(x.finite_leading, x.rest) if x.rest else x.finite_leading, y.rest)
        corrections = [b.emit(node.op, left, right) for left, right in pairs if left and right]
        return functools.reduce(b.add, [*corrections, *self._pieces(node.op, x.leading, y.leading, operands[2:])])

    def _pieces(self, op: Op, x: Value, y: Value, bias: list[Value]) -> Iterator[Value]:
        """Products whose sum is the whole one."""
        if isinstance(op, ops.MatMul):
            x_axis, y_axis, taps = x.rank - 1 - op.transpose_a, y.rank - 2 + op.transpose_b, product(())
        else:
            x_axis, y_axis, taps = 1, 1, product(y.shape[2:])
        channels = x.shape[x_axis]
        can_split = self._in_pieces and not isinstance(op, ops.ConvTranspose) and y.shape[y_axis] == channels
        if not (can_split and isinstance(channels, int) and isinstance(taps, int)) or channels * taps <= _DEEPEST_SUM:
            yield self.b.emit(op, x, y, *bias)
            return
        count = min(math.ceil(channels * taps / _DEEPEST_SUM), _MOST_PIECES)
        width = math.ceil(channels / count / _ALIGNMENT) * _ALIGNMENT
        for start in range(0, channels, width):
            left, right = (self.b.slice(z, axis, start, start + width) for z, axis in ((x, x_axis), (y, y_axis)))
            yield self.b.emit(op, left, right, *(() if start else bias))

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
