"""An identity that TensorRT does not see through, so that it neither fuses nor rewrites across it."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Node, Value

PRODUCTS = ops.Conv | ops.ConvTranspose | ops.MatMul
FUSIBLE = ops.Elementwise | ops.Cast | ops.Reshape | ops.Transpose  # into the kernel of the layer before them


def fenced(b: Builder, x: Value) -> Value:
    return b.where(b.unary("isnan", x), b.constant(np.full((1,) * x.rank, np.nan), x.dtype), x)


def is_fence(node: Node) -> bool:
    """So that a final graph which is legalised again gets no second one."""
    test = node.operands[0].producer if isinstance(node.op, ops.Where) else None
    return test is not None and test.op.label == "isnan" and test.operands[0] is node.operands[2]
