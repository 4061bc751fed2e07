"""Keeps TensorRT from fusing a freshly computed tensor into a convolution.

On Hopper, TensorRT-RTX starts a kernel while the one before it still runs, and its convolution kernels read a
fused second operand without waiting. So `h + conv(h)` and `conv(a) * conv(b)` come out wrong, at some sizes and
on some calls.
"""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.ir import Node, Value
from trtcore.passes.rewriter import Replacement, Rewriter

# An operand with this many convolutions between it and the one that reads it was finished long before.
_SAFE_DISTANCE = 2
_LONGEST_PATH_FOLLOWED = 32


class EpilogueFencer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._kernels: dict[Value, Node | None] = {}  # the convolution whose kernel could compute each value

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.Conv | ops.ConvTranspose):
            (result,) = self.copy(node, operands)
            self._kernels[result] = result.producer
            return result
        if not isinstance(node.op, ops.Elementwise | ops.Cast | ops.Reshape | ops.Transpose):
            return None
        varying = _varying(operands)
        for kernel in filter(None, map(self._kernels.get, varying)):
            if all(self._kernels.get(value) is kernel or _is_settled(value, kernel) for value in varying):
                (result,) = self.copy(node, operands)
                self._kernels[result] = kernel
                return result
        return self.copy(node, [self._fenced(value) for value in operands])

    def _fenced(self, x: Value) -> Value:
        """x itself, computed in a way that no convolution kernel offers."""
        if x not in self._kernels or not x.dtype.is_float:
            return x
        return self.b.where(self.b.unary("isnan", x), self.b.constant(np.full((1,) * x.rank, np.nan), x.dtype), x)


def _varying(values: list[Value] | tuple[Value, ...]) -> list[Value]:
    return [value for value in values if ops.constant_of(value) is None]


def _is_settled(value: Value, convolution: Node) -> bool:
    upstream, distance = convolution.operands[0], 0
    for _ in range(_LONGEST_PATH_FOLLOWED):
        if upstream is value:
            return distance >= _SAFE_DISTANCE
        if upstream.producer is None or not (sources := _varying(upstream.producer.operands)):
            break
        distance += isinstance(upstream.producer.op, ops.Conv | ops.ConvTranspose)
        upstream = sources[0]
    return False
