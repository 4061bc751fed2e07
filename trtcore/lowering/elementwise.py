"""Constants and elementwise ops."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.ir import DType, Value
from trtcore.lowering.network import Network, Tensor, lowers

# Every other kind has TensorRT's name.
_UNARY = {"reciprocal": "RECIP", "negative": "NEG"}
_BINARY = {
    "add": "SUM",
    "subtract": "SUB",
    "multiply": "PROD",
    "divide": "DIV",
    "floor_divide": "FLOOR_DIV",
    "power": "POW",
    "minimum": "MIN",
    "maximum": "MAX",
}


@lowers(ops.Constant)
def constant(net: Network, op: ops.Constant) -> Tensor:
    dtype = DType.of(op.value.dtype)
    if dtype in (DType.INT8, DType.UINT8):  # TensorRT keeps 8-bit constants for quantised weights
        return net.cast(net.constant(op.value.astype(np.int32)), dtype)
    return net.constant(op.value)


@lowers(ops.Sizes)
def sizes(net: Network, op: ops.Sizes) -> Tensor:
    return net.shape_tensor(op.sizes)


@lowers(ops.Iota)
def iota(net: Network, op: ops.Iota) -> Tensor:
    layer = net.add("fill", (0,), net.trt.FillOperation.LINSPACE, net.dtype(op.dtype))
    net.set_sizes(layer, "shape", 0, (op.length,))
    layer.set_input(1, net.constant(np.array(0, op.dtype.numpy)))
    layer.set_input(2, net.constant(np.array([1], op.dtype.numpy)))
    return layer.get_output(0)


@lowers(ops.Unary)
def unary(net: Network, op: ops.Unary, x: Value) -> Tensor:
    operation = getattr(net.trt.UnaryOperation, _UNARY.get(op.kind, op.kind.upper()))
    return net.add("unary", net[x], operation).get_output(0)


@lowers(ops.Binary)
def binary(net: Network, op: ops.Binary, a: Value, b: Value) -> Tensor:
    operation = getattr(net.trt.ElementWiseOperation, _BINARY.get(op.kind, op.kind.upper()))
    return net.add("elementwise", net[a], net[b], operation).get_output(0)


@lowers(ops.Activation)
def activation(net: Network, op: ops.Activation, x: Value) -> Tensor:
    kind = getattr(net.trt.ActivationType, op.kind.upper())
    return net.add("activation", net[x], kind, alpha=op.alpha, beta=op.beta).get_output(0)


@lowers(ops.Where)
def where(net: Network, op: ops.Where, condition: Value, a: Value, b: Value) -> Tensor:
    return net.add("select", net[condition], net[a], net[b]).get_output(0)


@lowers(ops.Cast)
def cast(net: Network, op: ops.Cast, x: Value) -> Tensor:
    return net.cast(net[x], op.dtype)
