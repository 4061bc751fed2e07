"""Half precision inside a float32 model.

Products and convolutions run in half. Ops whose results can outgrow half run in float32, as do those whose results
need its `Resolution`. Every other op follows its operands, so a float32 value stays float32 until a product, a
normalisation or a softmax takes it in.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.cost.report import module_paths
from trtcore.ir import Array, DType, Graph, Node, Value
from trtcore.ops.matrices import MatrixOp
from trtcore.passes.precision.ranges import Batches, Ranges, value_names
from trtcore.passes.precision.resolution import Resolution, transforms_points
from trtcore.passes.precision.retyping import widen_halves
from trtcore.passes.rewrite.masks import without_row_penalties

_GROWING = {"power", "exp", "expm1", "sinh", "cosh", "reciprocal", "sum", "mean", "prod", "cumulative_sum"}
_GROWING |= {"fourier", "scatter_reduce", "non_max_suppression", "matrix_decay"}
_HEADROOM = 4  # for inputs beyond the calibration data
_LARGE_OFFSET = 8
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14


def set_precision(
    graph: Graph,
    dtype: DType,
    pins: Sequence[str] = (),
    calibration: Batches | Ranges | None = None,
    follows_uses: bool = True,
) -> Graph:
    """Compute the inside in `dtype`, but for what is pinned or would overflow. Inputs and outputs keep their types."""
    graph = widen_halves(graph, keep=dtype)
    if not dtype.is_half:
        return graph
    ranges = calibration if calibration is None or isinstance(calibration, Ranges) else Ranges.of(graph, calibration)
    return HalfPrecision(graph, dtype, pins, ranges, follows_uses).run(graph)


def is_pinned(node: Node, pin: str) -> bool:
    """A pin is an op's name in the IR or in the source, or a layer's, which takes in all inside it."""
    place = node.location
    names = (node.op.label, place.op, place.op.rpartition(".")[0], *module_paths(place.layer))
    return bool(node.operands) and any(fnmatch.fnmatchcase(name, pin) for name in names if name)


class HalfPrecision(Rewriter):
    def __init__(
        self, graph: Graph, half: DType, pins: Sequence[str], ranges: Ranges | None, follows_uses: bool = True
    ) -> None:
        """Without `follows_uses`, it gives the graph of a format 2 model, which `refit` must be able to match."""
        super().__init__()
        self._half = half
        self._follows_uses = follows_uses
        self._needs = Resolution.of(graph) if follows_uses else Resolution()
        self._pinned = {node for node in graph.body.walk() if any(is_pinned(node, pin) for pin in pins)}
        self._too_large = {
            value
            for value, name in (value_names(graph) if ranges else {}).items()
            if ranges and ranges.largest.get(name, 0) * _HEADROOM > half.limits[1]
        }
        # Constants, and rearrangements of constants, are narrowed only by an op that runs in half anyway.
        self._fitting: set[Value] = set()
        self._unfitting: set[Value] = set()

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.Constant) and node.results[0].dtype is DType.FLOAT32:
            (constant,) = self.copy(node, operands)
            (self._fitting if fits_half(node.op.value, self._half) else self._unfitting).add(constant)
            return constant
        if isinstance(node.op, ops.Cast):
            return self.b.cast(operands[0], node.op.dtype)
        floats = [new for new, old in zip(operands, node.operands, strict=True) if old.dtype is DType.FLOAT32]
        if not node.regions and (
            node in self._pinned or not self._too_large.isdisjoint((*node.operands, *node.results))
        ):
            return self._in_float32(node, operands)
        if node.regions or not floats:
            return None
        if isinstance(node.op, ops.Attention):
            return self._attention(node, *operands)
        dtype = self._working_type(node, floats)
        if dtype is self._half and (offset := self._large_offset(node, operands)) is not None:
            (result,) = self.copy(node, [self._operand(value, dtype) for value in operands[:2]])
            return self.b.add(self.b.cast(result, DType.FLOAT32), offset)
        results = self.copy(node, [self._operand(value, dtype) if value in floats else value for value in operands])
        if node.op.moves_data and dtype is DType.FLOAT32:
            if self._fitting.issuperset(floats):
                self._fitting.update(results)
            elif not self._unfitting.isdisjoint(floats):
                self._unfitting.update(results)
        is_bounded = isinstance(node.op, ops.Normalisation) and not isinstance(node.op, ops.BatchNorm)
        narrows = is_bounded and self._fitting.issuperset(floats[1:]) and node.results[0] not in self._needs.exposed
        return self.b.cast(results[0], self._half) if narrows else results

    def _large_offset(self, node: Node, operands: list[Value]) -> Value | None:
        """A layer's bias that would swamp its result in half. Anchors and positions are folded into biases too."""
        is_layer = isinstance(node.op, ops.Linear | ops.Conv | ops.ConvTranspose) and len(operands) == 3
        bias = ops.constant_of(operands[2]) if is_layer and node.results[0] in self._needs.exposed else None
        if bias is None or not (np.abs(bias) > _LARGE_OFFSET).any():
            return None
        spatial = 0 if isinstance(node.op, ops.Linear) else node.results[0].rank - 2
        return self.b.reshape(operands[2], (*bias.shape, *[1] * spatial))

    def _in_float32(self, node: Node, operands: list[Value]) -> list[Value]:
        results = self.copy(node, [self.b.cast(x, DType.FLOAT32) if x.dtype.is_half else x for x in operands])
        # What the source itself has in half goes back to it, to fit the ops that read it.
        return [
            self.b.cast(new, old.dtype) if old.dtype.is_half else new
            for new, old in zip(results, node.results, strict=True)
        ]

    def _working_type(self, node: Node, floats: list[Value]) -> DType:
        if isinstance(node.op, MatrixOp):
            return DType.FLOAT32
        is_square = node.op.label == "multiply" and floats[0] is floats[1]
        if node.op.label in _GROWING or is_square or not self._unfitting.isdisjoint(floats):
            return DType.FLOAT32
        result, needs = node.results[0], self._needs
        has_float32 = any(value.dtype is DType.FLOAT32 for value in floats)
        if _is_product(node):
            is_exact = result in needs.exact and transforms_points(node)
            return DType.FLOAT32 if is_exact or result in needs.spectral else self._half
        if result in needs.exact or (result in needs.exposed and has_float32):
            return DType.FLOAT32
        varying = [value.dtype for value in floats if value not in self._fitting]
        if not varying:
            is_embedding = isinstance(node.op, ops.Gather) and floats[0].rank > 1
            return self._half if is_embedding else DType.FLOAT32
        return DType.FLOAT32 if DType.FLOAT32 in varying else self._half

    def _attention(self, node: Node, query: Value, key: Value, value: Value, mask: Value | None = None) -> list[Value]:
        if mask is not None and mask.dtype is DType.FLOAT32:
            if self._follows_uses:
                query, mask = without_row_penalties(self.b, query, mask)
            # A large finite penalty must not turn infinite, which would mean "not seen at all".
            bounded = self.b.activation("clip", mask, alpha=self._half.limits[0], beta=self._half.limits[1])
            mask = self.b.where(self.b.unary("isinf", mask), mask, bounded)
        key, value = map(self._cache_behind, (key, value))
        operands = [query, key, value, *([] if mask is None else [mask])]
        return self.copy(node, [self.b.cast(each, self._half) if each.dtype.is_float else each for each in operands])

    def _cache_behind(self, x: Value) -> Value:
        """A cache that is in half already is read as it is, and not through float32."""
        is_cast = x.producer is not None and isinstance(x.producer.op, ops.Cast)
        source = x.producer.operands[0] if x.producer is not None and is_cast else x
        is_cache = source.producer is None or isinstance(source.producer.op, ops.CacheUpdate)
        return source if is_cache and source.dtype is self._half else x

    def _operand(self, value: Value, dtype: DType) -> Value:
        """A half constant that was widened is made anew, just where a folded cast would be: refit goes by order."""
        cast = value.producer
        array = ops.constant_of(cast.operands[0]) if cast and isinstance(cast.op, ops.Cast) else None
        if array is not None and DType.of(array.dtype) is dtype is self._half:
            return self.b.constant(array)
        return self.b.cast(value, dtype)


def fits_half(array: Array, half: DType) -> bool:
    finite = np.isfinite(array)
    largest = max(array.max(initial=0, where=finite), -array.min(initial=0, where=finite))
    underflows = half is DType.FLOAT16 and 0 < largest < _SMALLEST_NORMAL_FLOAT16
    return bool(largest <= half.limits[1] and not underflows)


def _is_product(node: Node) -> bool:
    if isinstance(node.op, ops.MatMul):
        # An outer product gains nothing from half, and rotary embeddings make their angles with one.
        return node.operands[0].shape[-2 if node.op.transpose_a else -1] != 1
    return isinstance(node.op, ops.Linear | ops.Conv | ops.ConvTranspose | ops.QuantizeDequantize)
