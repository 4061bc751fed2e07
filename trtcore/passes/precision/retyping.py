"""Computes in one dtype what the source computed in another."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value
from trtcore.passes.notices import warn

_BYTES = (DType.INT8, DType.UINT8)
_CAN_WRAP = {"add", "subtract", "multiply", "power", "divide", "floor_divide", "negative", "abs"}
_CAN_WRAP |= {"sum", "prod", "cumulative_sum", "matmul", "cast"}


def narrow_float64(graph: Graph) -> Graph:
    """TensorRT has no float64. The signature keeps it, and a call converts."""
    if not _uses(graph, DType.FLOAT64):
        return graph
    warn("TensorRT has no float64; this model's float64 values are computed in float32")
    return _Retyper({DType.FLOAT64: DType.FLOAT32}).run(graph)


def widen_halves(graph: Graph, keep: DType) -> Graph:
    """Compute in float32 what is in a half type other than `keep`."""
    halves = [dtype for dtype in DType if dtype.is_half and dtype is not keep]
    return _Retyper(dict.fromkeys(halves, DType.FLOAT32)).run(graph) if _uses(graph, *halves) else graph


def widen_bytes(graph: Graph) -> Graph:
    """TensorRT takes 8-bit integers only as inputs and outputs. Hold them in int32, and wrap by hand."""
    return _Retyper(dict.fromkeys(_BYTES, DType.INT32)).run(graph) if _uses(graph, *_BYTES) else graph


def _uses(graph: Graph, *dtypes: DType) -> bool:
    values = [*graph.inputs, *(value for node in graph.body.walk() for value in node.results)]
    return any(value.dtype in dtypes for value in values)


def _is_saturated(node: Node) -> bool:
    """Whether it casts what was just clipped to its type's range, as in quantisation."""
    source, (lowest, highest) = node.operands[0].producer, node.results[0].dtype.limits
    match node.op, source and source.op:
        case ops.Cast(), ops.Activation("clip", low, high):
            return lowest <= low <= high <= highest
    return False


class _Retyper(Rewriter):
    def __init__(self, replacements: Mapping[DType, DType]) -> None:
        super().__init__()
        self._replacements = replacements

    def region_dtype(self, dtype: DType) -> DType:
        return self._replacements.get(dtype, dtype)

    def port_dtype(self, dtype: DType) -> DType:
        return self.region_dtype(dtype) if dtype is DType.FLOAT64 else dtype

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        old = node.results[0].dtype
        new = self.region_dtype(old)
        operands = [self.b.cast(value, self.region_dtype(value.dtype)) for value in operands]
        if isinstance(node.op, ops.Constant):
            array = node.op.value
            if old is DType.FLOAT64 and new is not old:
                array = np.where(np.isinf(array), array, np.clip(array, *new.limits))
            return self.b.constant(array, new)
        results = [self.b.cast(operands[0], new)] if isinstance(node.op, ops.Cast) else self.copy(node, operands)
        if old in _BYTES and new is not old and node.op.label in _CAN_WRAP and not _is_saturated(node):
            lowest = int(old.limits[0])
            return self.b.add(self.b.remainder(self.b.subtract(results[0], lowest), 256), lowest)
        return results
