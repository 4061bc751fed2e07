"""Takes weights out of the engines, and puts them back for a plain plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, DType, Graph, Node, Op, Value
from trtcore.ir.pages import release_pages
from trtcore.kernels.unpack import unpacked
from trtcore.ops.quantisation import LEVELS
from trtcore.passes.precision.half import fits_half, is_pinned
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.sharing.packing import INT4_BLOCK, packed, packed_shapes
from trtcore.passes.sharing.spool import Spool

_LEAST_MATRIX, _LEAST_VECTOR = 1024, 16  # in elements
_COPIED_AT_ONCE = 1 << 20
_TAKE_ANY_VECTOR = ops.Binary | ops.Cast | ops.Linear | ops.LayerNorm | ops.RmsNorm | ops.Reshape


def share_matrices(graph: Graph, precision: DType | str | None, pins: Sequence[str]) -> Graph:
    """The weights of matmuls and embeddings, in their final type. This comes first, so that no pass copies them."""
    uses = Uses(graph)
    matrices = {x: each for node in graph.nodes if (each := _Matrix.of(x := node.results[0], uses, precision, pins))}
    if not matrices:
        return graph
    parts = [part for each in matrices.values() for part in each.parts]
    return _MatrixLifter(matrices, Spool(sum(math.prod(x) * t.itemsize for x, t in parts), len(parts))).run(graph)


def uncast_weights(graph: Graph) -> Graph:
    """Half precision reads a shared weight of a float32 model through two casts."""
    return apply_rules(graph, [_cast_back])


@rule(
    P(ops.Cast, P(ops.Cast(DType.FLOAT32), P(ops.SharedWeight | ops.PackedWeight, name="weight"))),
    check=lambda match: match["weight"].dtype is match.result.dtype,
)
def _cast_back(b: Builder, op: Op, wide: Value, *, weight: Value) -> Value:
    return weight


def share_the_rest(graph: Graph) -> Graph:
    """Once kernels have taken theirs: vectors too are shared, so that the engines of like blocks are the same."""
    return _VectorLifter(graph).run(graph)


def embed_weights(graph: Graph) -> Graph:
    return replayed(graph, _Embedder(), if_any=lambda node: ops.is_shared(node.results[0]))


@dataclass(frozen=True)
class _Matrix:
    source: Array  # for a linear layer, as [outputs, inputs]
    is_transposed: bool
    dtype: DType
    format: str | None

    @classmethod
    def of(cls, x: Value, uses: Uses, precision: DType | str | None, pins: Sequence[str]) -> _Matrix | None:
        array, readers = ops.constant_of(x), [each for each in uses.readers(x) if each is not None]
        if array is None or array.ndim < 2 or array.size < _LEAST_MATRIX or not x.dtype.is_float:
            return None
        is_read_whole = readers and len(readers) == len(uses.readers(x)) and all(_reads(y, x) for y in readers)
        if not is_read_whole or x.dtype is DType.FLOAT64:
            return None
        is_transposed = array.ndim == 2 and all(each.op == ops.MatMul() for each in readers)
        array = array.T if is_transposed else array
        dtype = DType.FLOAT16 if precision in LEVELS else DType(precision or x.dtype)
        if any(is_pinned(each, pin) for each in readers for pin in pins) or not _fits(array, dtype):
            return cls(array, is_transposed, x.dtype, None)
        # A table that is also the last layer stays whole: it is then held once, and that layer suffers most.
        is_layer = array.ndim == 2 and (is_transposed or all(isinstance(each.op, ops.Linear) for each in readers))
        is_packed = precision in LEVELS and is_layer and array.shape[1] % INT4_BLOCK == 0 and _is_finite(array)
        return cls(array, is_transposed, dtype, str(precision) if is_packed else None)

    @property
    def parts(self) -> list[tuple[tuple[int, ...], np.dtype[np.generic]]]:
        if self.format is None:
            return [(self.source.shape, self.dtype.numpy)]
        codes, scales = packed_shapes(self.source.shape, self.format)
        return [(codes, DType.UINT8.numpy), (scales, DType.FLOAT16.numpy)]

    def copied_to(self, spool: Spool) -> ops.SharedWeight | ops.PackedWeight:
        copies = [spool.empty(*each) for each in self.parts]
        for rows in _some_rows(self.source):
            made = (self.source[rows],) if self.format is None else packed(self.source[rows], self.format)
            for copy, part in zip(copies, made, strict=True):
                copy[rows] = part
                release_pages(copy[rows])
        return ops.SharedWeight(*copies) if self.format is None else ops.PackedWeight(self.format, *copies)


def _reads(node: Node, weight: Value) -> bool:
    if isinstance(node.op, ops.Gather):
        return node.operands[0] is weight
    return isinstance(node.op, ops.Linear | ops.MatMul) and node.operands[0] is not weight


def _some_rows(array: Array) -> list[slice]:
    count = max(_COPIED_AT_ONCE * len(array) // array.size, 1)
    return [slice(start, start + count) for start in range(0, len(array), count)]


def _extremes(array: Array) -> Array:
    """Of each run of rows, in float32: NumPy is slow in half types."""
    runs = (array[rows].astype(np.float32, copy=False) for rows in _some_rows(array))
    return np.array([(each.min(), each.max()) for each in runs])


def _fits(array: Array, dtype: DType) -> bool:
    return dtype is not DType.FLOAT16 or array.dtype == np.float16 or fits_half(_extremes(array), dtype)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(_extremes(array)).all())


class _MatrixLifter(Rewriter):
    def __init__(self, matrices: dict[Value, _Matrix], spool: Spool) -> None:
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
