"""Matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, TensorType, product
from trtcore.ops.accumulation import Accumulating
from trtcore.ops.normalisation import Softmax, softmax
from trtcore.ops.rules import broadcast_shapes, need, need_broadcasts_to, need_floats, need_numbers, need_shape


@dataclass(frozen=True)
class MatMul(Accumulating):
    """Both operands have rank 2 or more, and their leading axes broadcast."""

    name = "matmul"
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, guards: Guards, a: TensorType, b: TensorType) -> TensorType:
        need(a.rank >= 2 and b.rank >= 2, "the operands need two axes or more")
        need_numbers(a, b)
        rows, inner = a.shape[-2:][:: -1 if self.transpose_a else 1]
        other_inner, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        guards.equal(inner, other_inner, "the inner sizes of a matrix product must agree")
        return a.with_shape((*broadcast_shapes(guards, a.shape[:-2], b.shape[:-2]), rows, columns))

    def evaluate(self, a: Array, b: Array) -> Array:
        return self._matmul(a.mT if self.transpose_a else a, b.mT if self.transpose_b else b)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost.of_products(results[0].element_count * operands[0].shape[-2 if self.transpose_a else -1])


@dataclass(frozen=True)
class Linear(Op):
    """`x @ weight.T + bias`, with the weight as [outputs, inputs]."""

    name = "linear"

    def infer(self, guards: Guards, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        need(x.rank >= 1 and weight.rank == 2, "it takes an input with an axis, and a matrix")
        need_floats(x, weight, bias)
        guards.equal(x.shape[-1], weight.shape[1], "the input must have the weight's feature count")
        need_shape(guards, bias, weight.shape[:1], "the bias")
        return x.with_shape((*x.shape[:-1], weight.shape[0]))

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        result = np.tensordot(x, weight, (-1, 1))
        return result if bias is None else np.asarray(result + bias)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        count = results[0].element_count
        return Cost.of_products(count * operands[1].shape[1], count if len(operands) == 3 else 0)


@dataclass(frozen=True)
class Attention(Accumulating):
    """Scaled dot-product attention on [batch, heads, length, size]. Consecutive query heads may share a key head.

    A mask is bool (true attends) or additive. With `causal`, query i sees keys 0 to i. A query that sees no key
    gives zeros.
    """

    name = "attention"
    scale: float
    causal: bool = False

    def infer(
        self, guards: Guards, query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None = None
    ) -> TensorType:
        need(query.rank == key.rank == value.rank == 4, "query, key and value need four axes")
        need_floats(query, key, value)
        batch, heads, length, size = query.shape
        need_shape(guards, key, (batch, *key.shape[1:3], size), "the key")
        need_shape(guards, value, (*key.shape[:3], value.shape[3]), "the value")
        guards.equal(heads % key.shape[1], 0, "the key heads must divide the query heads")
        if mask is not None:
            need(mask.dtype in (DType.BOOL, query.dtype), "the mask must be bool or of the query's dtype")
            need_broadcasts_to(guards, mask.shape, (batch, heads, length, key.shape[2]))
        return query.with_shape((batch, heads, length, value.shape[3]))

    def evaluate(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        key, value = (np.repeat(each, query.shape[1] // key.shape[1], axis=1) for each in (key, value))
        scores = self._matmul(query, key.mT) * self.scale
        if mask is not None:
            scores = np.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
        if self.causal:
            scores = np.where(np.tril(np.ones(scores.shape[-2:], bool)), scores, -math.inf)
        sees_nothing = (scores == -math.inf).all(-1, keepdims=True)
        return self._matmul(np.where(sees_nothing, 0, softmax(scores, -1)), value)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        query, key, value = operands[:3]
        scores = product(query.shape[:3]) * key.shape[2]
        return Cost.of_products(scores * (query.shape[3] + value.shape[3]), scores * (1 + Softmax.flops_per_element))
