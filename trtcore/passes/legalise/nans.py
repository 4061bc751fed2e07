"""Keeps the NaNs that TensorRT's minimum and maximum drop."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Op, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import rule


def keep_nans(graph: Graph) -> Graph:
    """A pass of its own: the extremes that legalisation itself makes need no such care."""
    return apply_rules(graph, [extreme_with_nans])


@rule(P(("minimum", "maximum", "min", "max"), where=lambda node: node.operands[0].dtype.is_float))
def extreme_with_nans(b: Builder, op: Op, *operands: Value) -> Value:
    result = b.emit(op, *operands)
    for operand in filter(_may_hold_nan, operands):
        is_nan = b.unary("isnan", operand)
        if isinstance(op, ops.Reduce):
            is_nan = b.reduce("any", is_nan, op.axes, keepdim=True)
        result = b.where(is_nan, math.nan, result)
    return result


class NanKeeper(Rewriter):
    """The rule as a `Rewriter`."""

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return extreme_with_nans(self.b, node.op, *operands)


def _may_hold_nan(value: Value) -> bool:
    array = ops.constant_of(value)
    return array is None or bool(np.isnan(array).any())
