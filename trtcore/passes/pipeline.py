"""The passes, in order."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Graph, Node, Value
from trtcore.passes.batch_norm import fold_batch_norms
from trtcore.passes.composites import decompose_composites
from trtcore.passes.dead_code import remove_dead_code
from trtcore.passes.deduplication import deduplicate
from trtcore.passes.extensions import run_plugin_passes
from trtcore.passes.folding import fold_constants
from trtcore.passes.legalise import legalise
from trtcore.passes.precision import set_precision
from trtcore.passes.ranges import Batches
from trtcore.passes.retyping import narrow_float64
from trtcore.passes.stems import deepen_stems

SIZE_FROM_DATA = "the size of its result depends on the data, which TensorRT-RTX cannot build"


def prepare_for_lowering(
    graph: Graph,
    precision: DType | None = None,
    *,
    tf32: bool = True,
    pins: Sequence[str] = (),
    calibration: Batches | None = None,
) -> Graph:
    """The final graph: optimised, legal for TensorRT, and sharing no memory with the source."""
    refuse_unbuildable(graph)
    return finish(extend(graph), precision, tf32=tf32, pins=pins, calibration=calibration)


def extend(graph: Graph) -> Graph:
    """Simplified, changed by plugins' passes, and without composite ops."""
    graph = simplify(graph)
    extended = decompose_composites(run_plugin_passes(graph))
    return graph if extended is graph else simplify(extended)


def finish(
    graph: Graph, precision: DType | None, *, tf32: bool, pins: Sequence[str] = (), calibration: Batches | None = None
) -> Graph:
    refuse_unbuildable(graph)
    graph = remove_dead_code(fold_batch_norms(narrow_float64(graph)))
    if precision is not None:
        graph = simplify(set_precision(graph, precision, pins, calibration))
    graph = remove_dead_code(deepen_stems(graph))
    graph = remove_dead_code(deduplicate(legalise(graph, tf32=tf32)))
    ops.refuse_opaque_nodes(graph)
    return copy_constants(graph)


def copy_constants(graph: Graph) -> Graph:
    return _ConstantCopier().run(graph)


def refuse_unbuildable(graph: Graph) -> None:
    """Raise one error for the ops that the frontend refused, and those whose result's size depends on data."""
    if any(isinstance(node.op, ops.NonZero) for node in graph.body.walk()):
        graph = _DataSizeRefuser().run(graph)
    ops.refuse_opaque_nodes(graph)


class _DataSizeRefuser(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.NonZero):
            raise UnsupportedFormError(SIZE_FROM_DATA)
        return None


def simplify(graph: Graph) -> Graph:
    return remove_dead_code(fold_constants(deduplicate(graph)))


class _ConstantCopier(Rewriter):
    """If the user trains on, the plan stays as it is; so must the graph that is evaluated and saved beside it."""

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return self.b.constant(node.op.value.copy(order="C")) if isinstance(node.op, ops.Constant) else None
