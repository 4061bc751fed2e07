"""Attention. TensorRT's layer sums fp16 in half, and its kernel takes float32 sums only from matmuls between casts."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.ir import DType, Shape, Size, Value
from trtcore.lowering.elementwise import iota
from trtcore.lowering.layers import product_in_float32
from trtcore.lowering.layout import stretched
from trtcore.lowering.network import Network, Tensor, lowers
from trtcore.target import capabilities


@lowers(ops.Attention)
def attention(
    net: Network, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Tensor:
    """The scale is 1, and a mask is additive and not beside `causal`."""
    is_widened = op.accumulation is DType.FLOAT32
    for operand in net.node.operands:  # a constant among them is the model's, and so is lowered first
        net[operand]
    with net.with_own_constants():
        result = (_as_products if is_widened else _as_layer)(net, op, query, key, value, mask)
        return result if mask is None else _zero_where_nothing_is_seen(net, result, mask)


def _zero_where_nothing_is_seen(net: Network, result: Tensor, mask: Value) -> Tensor:
    """The fused kernel does this itself. On a GPU that lacks it, softmax would give NaN."""
    if (known := ops.constant_of(mask)) is not None and (known > -math.inf).any(-1).all():
        return result
    best = net.add("reduce", net[mask], net.trt.ReduceOperation.MAX, 1 << 3, True).get_output(0)
    sees_nothing = _binary(net, "EQUAL", best, _number(net, -math.inf, mask.dtype))
    return net.add("select", sees_nothing, _number(net, 0, mask.dtype), result).get_output(0)


def _as_layer(net: Network, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None) -> Tensor:
    operands = net[query], net[key], net[value], net.trt.AttentionNormalizationOp.SOFTMAX
    if capabilities().attention_v2:
        kinds = net.trt.CausalMaskKind
        layer = net.add("attention_v2", *operands, kinds.UPPER_LEFT if op.causal else kinds.NONE)
    else:
        layer = net.add("attention", *operands, op.causal)
    layer.decomposable = True  # which head sizes have a kernel depends on the GPU
    if mask is not None:
        whole = (*mask.shape[:2], query.shape[2], key.shape[2])  # the layer broadcasts only the batch and the heads
        layer.mask = net[mask] if mask.shape == whole else stretched(net, net[mask], mask.shape, whole)
    return layer.get_output(0)


def _as_products(net: Network, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None) -> Tensor:
    """Fused, the scores never leave float32; but only this chain of casts is fused."""
    keys, values = (_repeated(net, each, query.shape[1]) for each in (key, value))
    scores = product_in_float32(net, net[query], keys, ops.MatMul(transpose_b=True))
    if mask is not None:
        scores = _binary(net, "SUM", scores, net[mask])
    if op.causal:
        asked = net.reshape(iota(net, ops.Iota(query.shape[2], DType.INT32)), (1, 1, query.shape[2], 1))
        seen = net.reshape(iota(net, ops.Iota(key.shape[2], DType.INT32)), (1, 1, 1, key.shape[2]))
        is_later = _binary(net, "GREATER", seen, asked)
        scores = net.add("select", is_later, _number(net, -math.inf, query.dtype), scores).get_output(0)
    weights = net.add("softmax", net.cast(scores, DType.FLOAT32), axes=1 << 3).get_output(0)
    return product_in_float32(net, net.cast(weights, query.dtype), values, ops.MatMul())


def _repeated(net: Network, x: Value, heads: Size) -> Tensor:
    batch, count, *rest = x.shape
    if count == heads:
        return net[x]
    apart: Shape = (batch, count, 1, *rest)
    copies = stretched(net, net.reshape(net[x], apart), apart, (batch, count, heads // count, *rest))
    return net.reshape(copies, (batch, heads, *rest))


def _binary(net: Network, operation: str, a: Tensor, b: Tensor) -> Tensor:
    return net.add("elementwise", a, b, getattr(net.trt.ElementWiseOperation, operation)).get_output(0)


def _number(net: Network, number: float, dtype: DType) -> Tensor:
    return net.constant(np.full((1, 1, 1, 1), number, dtype.numpy))
