"""Decomposes the ops that stay whole only for the cost model and for plugins."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter, as_list
from trtcore.errors import PluginError, UnsupportedFormError
from trtcore.ir import DType, Graph, Op, Region, Value, product, size_max
from trtcore.ir.graph import infer_types
from trtcore.sdk import CompositeOp


def decompose_composites(graph: Graph) -> Graph:
    if not any(isinstance(node.op, CompositeOp | ops.Moments) for node in graph.body.walk()):
        return graph
    return Rewriter(_DecomposingBuilder()).run(graph)


class _DecomposingBuilder(Builder):
    """Also decomposes the composites that a decomposition makes."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if isinstance(op, ops.Moments):
            return _moments(self, op, *operands)
        if not isinstance(op, CompositeOp):
            return super().emit_all(op, operands, regions)
        types = infer_types(op, operands, regions, self.guards)
        try:
            results = as_list(op.decompose(self, *operands))
            for result, wanted in zip(results, types, strict=True):
                self.guards.same_type(result.type, wanted, "its results must have the types that `infer` gives")
        except (UnsupportedFormError, PluginError):
            raise
        except Exception as error:
            raise PluginError(f"the op {op.name} cannot be decomposed: {type(error).__name__}: {error}") from error
        return results


def _moments(b: Builder, op: ops.Moments, x: Value) -> list[Value]:
    wide = b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    mean = b.reduce("mean", wide, op.axes, keepdim=True)
    deviation = b.subtract(wide, mean)
    count = size_max(product(x.shape[axis] for axis in op.axes) - op.correction, 0)
    variance = b.divide(b.reduce("sum", b.multiply(deviation, deviation), op.axes, keepdim=True), count)
    return [b.cast(variance, x.dtype), b.cast(mean, x.dtype)]
