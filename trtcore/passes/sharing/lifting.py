"""Takes weights out of the engines, and puts them back for a plain plan."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Op, Value
from trtcore.kernels.unpack import unpacked
from trtcore.passes.kernels.cutting import branches_on_data
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.sharing.matrices import Matrix
from trtcore.passes.sharing.spool import Spool

_LEAST_VECTOR = 16  # in elements
_TAKE_ANY_VECTOR = ops.Binary | ops.Cast | ops.Linear | ops.LayerNorm | ops.RmsNorm | ops.Reshape


def share_matrices(graph: Graph, precision: DType | str | None, pins: Sequence[str]) -> Graph:
    """The weights of matmuls and embeddings, in their final type. This comes first, so that no pass copies them."""
    uses = Uses(graph)
    matrices = {x: each for node in graph.nodes if (each := Matrix.of(x := node.results[0], uses, precision, pins))}
    if not matrices or branches_on_data(graph):
        return graph
    parts = [part for each in matrices.values() for part in each.parts]
    return _MatrixLifter(matrices, Spool(sum(math.prod(x) * t.itemsize for x, t in parts), len(parts))).run(graph)


def uncast_weights(graph: Graph) -> Graph:
    """Half precision reads a weight that is shared, or is an input, through two casts if the model is in float32."""
    return apply_rules(graph, [_cast_back, _given_weights])


@rule(
    P(ops.Cast, P(ops.Cast(DType.FLOAT32), P(ops.SharedWeight | ops.PackedWeight, name="weight"))),
    check=lambda match: match["weight"].dtype is match.result.dtype,
)
def _cast_back(b: Builder, op: Op, wide: Value, *, weight: Value) -> Value:
    return weight


def _round_trip(name: str) -> P:
    return P(ops.Cast, P(ops.Cast(DType.FLOAT32), name))


@rule(
    P(ops.Linear, "x", _round_trip("weight"), _round_trip("bias")),
    check=lambda match: all(
        match[x].producer is None and match[x].dtype is match.result.dtype for x in ("weight", "bias")
    ),
)
def _given_weights(b: Builder, op: Op, *_: Value, x: Value, weight: Value, bias: Value) -> Value:
    return b.linear(x, weight, bias)


def share_the_rest(graph: Graph) -> Graph:
    """Once kernels have taken theirs: vectors too are shared, so that the engines of like blocks are the same."""
    return graph if branches_on_data(graph) else _VectorLifter(graph).run(graph)


def embed_weights(graph: Graph) -> Graph:
    return replayed(graph, _Embedder(), if_any=lambda node: ops.is_shared(node.results[0]))


class _MatrixLifter(Rewriter):
    def __init__(self, matrices: dict[Value, Matrix], spool: Spool) -> None:
        super().__init__()
        self._matrices, self._spool = matrices, spool
        self._shared: dict[Value, Value] = {}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (matrix := self._matrices.get(node.results[0])) is not None:
            self._shared[node.results[0]] = weight = self.b.emit(matrix.copied_to(self._spool))
            return self.b.cast(weight, node.results[0].dtype)
        if isinstance(node.op, ops.Gather) and (table := self._shared.get(node.operands[0])) is not None:
            return self.b.cast(self.b.emit(node.op, table, operands[1]), node.results[0].dtype)
        if any(x in self._matrices and self._matrices[x].is_transposed for x in node.operands):
            return self.b.linear(*operands)
        return None


class _VectorLifter(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._uses = Uses(graph)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        b, op, result = self.b, node.op, node.results[0]
        if isinstance(op, ops.PackedWeight):
            return unpacked(b, op.format, b.emit(ops.SharedWeight(op.codes)), b.emit(ops.SharedWeight(op.scales)))
        if not isinstance(op, ops.Constant) or not result.dtype.is_float or op.value.size < _LEAST_VECTOR:
            return None
        if all(each and isinstance(each.op, _TAKE_ANY_VECTOR | ops.Kernel) for each in self._uses.readers(result)):
            return b.emit(ops.SharedWeight(np.array(op.value, order="C")))
        return None


class _Embedder(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return self.b.constant(node.op.evaluate(), node.results[0].dtype) if ops.is_shared(node.results[0]) else None
