"""Keeps TensorRT from fusing a freshly computed tensor into a convolution or a matmul.

On Hopper, TensorRT-RTX starts a kernel while the one before it still runs, and some of these kernels read a fused
extra operand without waiting. So `h + conv(h)` and `conv(a) * conv(b)` come out wrong, at some sizes and on some
calls.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Node, Value
from trtcore.passes.workarounds.fences import FUSIBLE, PRODUCTS, fenced, is_fence

# An operand is finished if this many kernels lie between it and its reader. One was always enough when measured.
_SAFE_DISTANCE = 2
_LONGEST_PATH_FOLLOWED = 32


class EpilogueFencer(Rewriter):
    def __init__(self, is_sparing: bool = False) -> None:
        super().__init__()
        self._is_sparing = is_sparing
        self._kernels: dict[Value, Node | None] = {}  # the layer whose kernel could compute each value

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, PRODUCTS):
            (result,) = self.copy(node, operands)
            self._kernels[result] = result.producer
            return result
        if not isinstance(node.op, FUSIBLE):
            return None
        if is_fence(node):
            return None
        varying = _varying(operands)
        for kernel in filter(None, map(self._kernels.get, varying)):
            if all(self._kernels.get(value) is kernel or _is_settled(value, kernel) for value in varying):
                (result,) = self.copy(node, operands)
                self._kernels[result] = kernel
                return result
        # No kernel can take in an op whose other operand is computed from that kernel's result by a later one.
        others = varying if self._is_sparing else []
        exposed = [x for x in varying if x in self._kernels and not any(_is_behind_a_layer(x, y) for y in others)]
        return self.copy(node, [self._fenced(value) if value in exposed else value for value in operands])

    def _fenced(self, x: Value) -> Value:
        return fenced(self.b, x) if x.dtype.is_float else x


def _varying(values: list[Value] | tuple[Value, ...]) -> list[Value]:
    return [value for value in values if ops.constant_of(value) is None]


def _is_behind_a_layer(source: Value, value: Value) -> bool:
    """Whether the value is computed from the source, by way of a convolution or a matmul."""
    has_layer = False
    for _ in range(_LONGEST_PATH_FOLLOWED):
        if value is source or value.producer is None or not (sources := _varying(value.producer.operands)):
            break
        has_layer, value = has_layer or isinstance(value.producer.op, PRODUCTS), sources[0]
    return has_layer and value is source


def _is_settled(value: Value, product: Node) -> bool:
    # TensorRT copies an input to the matmul's two axes, in the very kernel before it.
    if value.producer is None and value.rank > 2 and isinstance(product.op, ops.MatMul):
        return False
    upstream, distance = product.operands[0], 0
    for _ in range(_LONGEST_PATH_FOLLOWED):
        if upstream is value:
            return distance >= _SAFE_DISTANCE
        if upstream.producer is None or not (sources := _varying(upstream.producer.operands)):
            break
        distance += isinstance(upstream.producer.op, PRODUCTS | ops.Attention | ops.LayerNorm | ops.GroupNorm)
        upstream = sources[0]
    return False
