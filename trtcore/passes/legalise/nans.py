"""Keeps the NaNs that TensorRT's minimum and maximum drop."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Node, Value


class NanKeeper(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node.op.label not in ("minimum", "maximum", "min", "max") or not operands[0].dtype.is_float:
            return None
        (result,) = self.copy(node, operands)
        for operand in filter(_may_hold_nan, operands):
            is_nan = self.b.unary("isnan", operand)
            if isinstance(node.op, ops.Reduce):
                is_nan = self.b.reduce("any", is_nan, node.op.axes, keepdim=True)
            result = self.b.where(is_nan, math.nan, result)
        return result


def _may_hold_nan(value: Value) -> bool:
    array = ops.constant_of(value)
    return array is None or bool(np.isnan(array).any())
