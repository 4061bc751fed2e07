"""Padded forms of the ops that compute. Padding along an axis that is combined gets a value with no effect."""

from __future__ import annotations

import dataclasses
import math

from trtcore import ops
from trtcore.ir import DType, Node, Op, Shape, Size, Value, product, size_max
from trtcore.ops.quantisation import Int8MatMul
from trtcore.ops.rules import replace_axis
from trtcore.passes.padding.builder import PaddingBuilder
from trtcore.passes.padding.forms import form, own_sizes


@form(ops.Elementwise, ops.Cast)
def elementwise(b: PaddingBuilder, node: Node, op: Op, *operands: Value) -> Value:
    padded = list(operands)
    if op.label in ops.DIVISIONS and not padded[1].dtype.is_float and ops.constant_of(padded[1]) is None:
        padded[1] = b.harmless(padded[1], node.operands[1].shape, 1)
    shape = node.results[0].shape
    return b.emit(op, *(b.fit_to(x, old.shape, shape) for x, old in zip(padded, node.operands, strict=True)))


def _but_leading(node: Node, count: int) -> list[Size]:
    """All but the sizes of the first axes of the first operand."""
    x, *parameters = node.operands
    return [*x.shape[count:], *(size for each in parameters for size in each.shape), *node.op.symbolic_sizes]


@form(ops.Conv, ops.ConvTranspose, ops.GroupNorm, exact=lambda node: _but_leading(node, 1))
@form(ops.Pool, exact=lambda node: _but_leading(node, -len(node.op.window)))
@form(ops.Resize, ops.AdaptivePool, exact=lambda node: _but_leading(node, -len(node.op.sizes)))
@form(ops.LayerNorm, ops.RmsNorm, exact=lambda node: _but_leading(node, node.op.first_axis))
@form(ops.BatchNorm, exact=lambda node: [node.operands[0].shape[1], *(x.shape[0] for x in node.operands[1:])])
@form(ops.QuantizeDequantize, exact=lambda node: [] if node.op.axis is None else own_sizes(node))
@form(ops.Fourier, exact=lambda node: _but_leading(node, -1 if node.op.form == "r2c" else -2))
@form(ops.Lu, ops.Cholesky, ops.Householder, ops.Svd, exact=lambda node: _but_leading(node, -2))
def of_each_sample(b: PaddingBuilder, node: Node, op: Op, *operands: Value) -> list[Value]:
    return b.emit_all(op, operands)


@form(ops.Linear)
def linear(b: PaddingBuilder, node: Node, op: ops.Linear, x: Value, weight: Value, *bias: Value) -> Value:
    x, weight = _contracted(b, node, x, weight, x.rank - 1, 1)
    return b.emit(op, x, weight, *(b.fit(each, weight.shape[:1]) for each in bias))


@form(ops.MatMul)
def matmul(b: PaddingBuilder, node: Node, op: ops.MatMul, x: Value, y: Value) -> Value:
    return _batched(b, node, op, _contracted(b, node, x, y, x.rank - 1 - op.transpose_a, y.rank - 2 + op.transpose_b))


def _batched(b: PaddingBuilder, node: Node, op: ops.MatMul | Int8MatMul, pair: tuple[Value, Value]) -> Value:
    batch = node.results[0].shape[:-2]
    fitted = (
        b.fit_to(new, (*old.shape[:-2], *new.shape[-2:]), (*batch, *new.shape[-2:]))
        for new, old in zip(pair, node.operands, strict=True)
    )
    return b.emit(op, *fitted)


@form(Int8MatMul)
def int8_matmul(b: PaddingBuilder, node: Node, op: Int8MatMul, x: Value, y: Value) -> Value:
    return _batched(b, node, op, _contracted(b, node, x, y, x.rank - 1, y.rank - 2))


def _contracted(b: PaddingBuilder, node: Node, x: Value, y: Value, axis: int, other: int) -> tuple[Value, Value]:
    """Both are masked, since 0 times NaN is NaN."""
    x, y = b.masked(x, node.operands[0].shape, 0, [axis]), b.masked(y, node.operands[1].shape, 0, [other])
    return x, b.fit(y, replace_axis(y.shape, other, x.shape[axis]))


@form(ops.Attention, exact=lambda node: [x.shape[axis] for x in node.operands[:3] for axis in (1, 3)])
def attention(
    b: PaddingBuilder, node: Node, op: ops.Attention, query: Value, key: Value, value: Value, *masks: Value
) -> Value:
    (batch, heads, length, _), keys = node.operands[0].shape, node.operands[1].shape[2]
    key, value = (
        b.fit(b.masked(new, old.shape, 0, [2]), b.limits.shape((batch, old.shape[1], keys, old.shape[3])))
        for new, old in zip((key, value), node.operands[1:], strict=False)
    )
    scores = batch, heads, length, keys
    given = [b.fit_to(each, node.operands[3].shape, scores) for each in masks]
    if (is_key := b.inside(scores, [3])) is not None:
        given = [b.where(is_key, x, x.dtype.is_float and -math.inf) for x in given] or [is_key]
    return b.emit(op, query, key, value, *given)


@form(ops.Reduce)
def reduce(b: PaddingBuilder, node: Node, op: ops.Reduce, x: Value) -> Value:
    shape = node.operands[0].shape
    if op.kind == "mean" and b.limits.is_padded(*(shape[axis] for axis in op.axes)):
        return b.cast(_mean(b, x, shape, op.axes), x.dtype)
    neutral = {"sum": 0, "mean": 0, "prod": 1, "min": _highest(x.dtype), "max": _lowest(x.dtype)}[op.kind]
    return b.emit(op, b.masked(x, shape, neutral, op.axes))


@form(ops.Moments)
def moments(b: PaddingBuilder, node: Node, op: ops.Moments, x: Value) -> list[Value]:
    shape = node.operands[0].shape
    mean = _mean(b, x, shape, op.axes)
    centred = b.subtract(b.cast(x, mean.dtype), mean)
    return [
        b.cast(each, x.dtype) for each in (_mean(b, b.multiply(centred, centred), shape, op.axes, op.correction), mean)
    ]


def _mean(b: PaddingBuilder, x: Value, shape: Shape, axes: tuple[int, ...], correction: int = 0) -> Value:
    """In float32 at least, since a half's sum may overflow where its mean does not."""
    wide = b.masked(b.cast(x, DType.FLOAT32) if x.dtype.is_half else x, shape, 0, axes)
    count = b.maximum(b.subtract(b.count(product(shape[axis] for axis in axes)), correction), 0)
    return b.divide(b.reduce("sum", wide, axes, keepdim=True), b.cast(count, wide.dtype))


@form(ops.ArgExtreme)
def arg_extreme(b: PaddingBuilder, node: Node, op: ops.ArgExtreme, x: Value) -> Value:
    worst = _lowest(x.dtype) if op.kind == "argmax" else _highest(x.dtype)
    return b.emit(op, b.masked(x, node.operands[0].shape, worst, [op.axis]))


@form(ops.CumulativeSum, ops.Softmax)
def along_an_axis(b: PaddingBuilder, node: Node, op: ops.CumulativeSum | ops.Softmax, x: Value) -> Value:
    return b.emit(op, b.masked(x, node.operands[0].shape, -math.inf if isinstance(op, ops.Softmax) else 0, [op.axis]))


@form(ops.TopK)
def top_k(b: PaddingBuilder, node: Node, op: ops.TopK, x: Value) -> list[Value]:
    """A stable order puts the padding after true elements that are as bad."""
    shape, k = node.operands[0].shape, b.limits.capacity(op.k)
    worst = _lowest(x.dtype) if op.largest else math.nan if x.dtype.is_float else _highest(x.dtype)
    spare = [(0, size_max(k - x.shape[op.axis], 0)), *[(0, 0)] * (x.rank - 1 - op.axis)]
    x = b.pad(b.masked(x, shape, worst, [op.axis]), spare, value=worst)
    return b.emit_all(dataclasses.replace(op, k=k, stable=op.stable or b.limits.is_padded(shape[op.axis])), [x])


@form(ops.NonMaxSuppression)
def non_max_suppression(b: PaddingBuilder, node: Node, op: ops.NonMaxSuppression, *operands: Value) -> list[Value]:
    (boxes, *others), shape = operands, node.operands[2].shape
    others = [b.fit(each, b.limits.shape(shape)) if each.rank else each for each in others]
    others[1] = b.harmless(others[1], shape, False)
    return b.emit_all(op, [b.fit_to(boxes, node.operands[0].shape, (*shape, 4)), *others])


def _lowest(dtype: DType) -> float:
    return -math.inf if dtype.is_float else dtype.limits[0]


def _highest(dtype: DType) -> float:
    return math.inf if dtype.is_float else dtype.limits[1]
