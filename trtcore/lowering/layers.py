"""Reductions, matmuls, normalisation and sliding windows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from trtcore import ops
from trtcore._moved import old_names
from trtcore.ir import Array, DType, Value
from trtcore.lowering.network import Network, Tensor, lowers
from trtcore.target import Workaround

if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)

_FEW_CHANNELS = tuple(range(8))  # such a layer may get a kernel in full float32


def _axis_mask(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in axes)


@lowers(ops.Reduce)
def reduce(net: Network, op: ops.Reduce, x: Value) -> Tensor:
    operation = getattr(net.trt.ReduceOperation, "AVG" if op.kind == "mean" else op.kind.upper())
    return net.add("reduce", net[x], operation, _axis_mask(op.axes), True).get_output(0)


@lowers(ops.CumulativeSum)
def cumulative_sum(net: Network, op: ops.CumulativeSum, x: Value) -> Tensor:
    axis = net.constant(np.array(op.axis, np.int32))
    return net.add("cumulative", net[x], axis, net.trt.CumulativeOperation.SUM, False, False).get_output(0)


@lowers(ops.TopK)
def top_k(net: Network, op: ops.TopK, x: Value) -> list[Tensor]:
    operation = net.trt.TopKOperation.MAX if op.largest else net.trt.TopKOperation.MIN
    layer = net.add("topk", net[x], operation, op.k if isinstance(op.k, int) else 1, _axis_mask([op.axis]))
    if not isinstance(op.k, int):
        layer.set_input(1, net.size_scalar(op.k))
    return [layer.get_output(0), net.cast(layer.get_output(1), DType.INT64)]


@lowers(ops.Softmax)
def softmax(net: Network, op: ops.Softmax, x: Value) -> Tensor:
    return net.add("softmax", net[x], axes=_axis_mask([op.axis])).get_output(0)


@lowers(ops.LayerNorm)
def layer_norm(net: Network, op: ops.LayerNorm, x: Value, *parameters: Value) -> Tensor:
    scale, bias = (net.reshape(net[each], (1,) * op.first_axis + each.shape) for each in parameters)
    axes = _axis_mask(range(op.first_axis, x.rank))
    return net.add("normalization_v2", net[x], scale, bias, axes, epsilon=op.epsilon).get_output(0)


@lowers(ops.MatMul)
def matmul(net: Network, op: ops.MatMul, a: Value, b: Value) -> Tensor:
    return (product_in_float32 if op.accumulation is DType.FLOAT32 else _product)(net, net[a], net[b], op)


def product_in_float32(net: Network, a: Tensor, b: Tensor, op: ops.MatMul) -> Tensor:
    """Of fp16 tensors. TensorRT takes the casts as the type of the sums, and makes no copy."""
    return net.cast(_product(net, net.cast(a, DType.FLOAT32), net.cast(b, DType.FLOAT32), op), DType.FLOAT16)


def _product(net: Network, a: Tensor, b: Tensor, op: ops.MatMul) -> Tensor:
    forms = {False: net.trt.MatrixOperation.NONE, True: net.trt.MatrixOperation.TRANSPOSE}
    return net.add("matrix_multiply", a, forms[op.transpose_a], b, forms[op.transpose_b]).get_output(0)


@lowers(ops.Conv)
@lowers(ops.ConvTranspose)
def convolution(
    net: Network, op: ops.Conv | ops.ConvTranspose, x: Value, weight: Value, bias: Value | None = None
) -> Tensor:
    # Casts around a convolution are not fused, so this is the slow way to float32 sums.
    dtype = (op.accumulation if isinstance(op, ops.Conv) else None) or x.dtype

    def operand(value: Value) -> Tensor:
        return net[value] if dtype is x.dtype else net.cast(net[value], dtype)

    def weights_of(value: Value | None) -> Any:
        array = None if value is None else ops.constant_of(value)
        if array is None:
            return net.trt.Weights(net.dtype(dtype))
        is_cut = net.tf32 and x.dtype is DType.FLOAT32 and op.groups == 1 and x.shape[1] not in _FEW_CHANNELS
        return net.weights(
            _nearest_tf32(array) if is_cut and value is weight else array.astype(dtype.numpy, copy=False), value
        )

    weights = weights_of(weight), weights_of(bias)
    kind = "convolution_nd" if isinstance(op, ops.Conv) else "deconvolution_nd"
    layer = net.add(kind, operand(x), net.node.results[0].shape[1], weight.shape[2:], *weights, num_groups=op.groups)
    if ops.constant_of(weight) is None:
        layer.set_input(1, operand(weight))
    layer.stride_nd, layer.dilation_nd = op.strides, op.dilations
    layer.pre_padding, layer.post_padding = zip(*op.padding, strict=True)
    return layer.get_output(0) if dtype is x.dtype else net.cast(_unfused(net, layer.get_output(0), x.rank), x.dtype)


def _nearest_tf32(weight: Array) -> Array:
    """The kernels cut off the last 13 bits, which would make every layer's result a little too small."""
    with np.errstate(over="ignore"):
        rounded = ((weight.view(np.uint32) + np.uint32(1 << 12)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isfinite(rounded) & np.isfinite(weight), rounded, weight)


def _unfused(net: Network, x: Tensor, rank: int) -> Tensor:
    """A fence, as the passes put them: TensorRT may fuse a cast to half into a float32 kernel wrongly."""
    if not Workaround.FUSED_CASTS.is_needed:
        return x
    with net.with_own_constants():
        nan = net.constant(np.full((1,) * rank, np.nan, np.float32))
    return net.add("select", net.add("unary", x, net.trt.UnaryOperation.ISNAN).get_output(0), nan, x).get_output(0)


@lowers(ops.Pool)
def pool(net: Network, op: ops.Pool, x: Value) -> Tensor:
    kind = net.trt.PoolingType.MAX if op.kind == "max_pool" else net.trt.PoolingType.AVERAGE
    layer = net.add("pooling_nd", net[x], kind, op.window, stride_nd=op.strides)
    layer.average_count_excludes_padding = op.kind == "average_pool" and not op.counts_padding
    layer.pre_padding, layer.post_padding = zip(*op.padding, strict=True)
    return layer.get_output(0)


@lowers(ops.Resize)
def resize(net: Network, op: ops.Resize, x: Value) -> Tensor:
    # Nearest comes here only for whole factors, where every rule for coordinates reads the same pixel.
    coordinates = "asymmetric" if op.mode == "nearest" else op.coordinates
    layer = net.add("resize", net[x], resize_mode=getattr(net.trt.InterpolationMode, op.mode.upper()))
    layer.coordinate_transformation = getattr(net.trt.ResizeCoordinateTransformation, coordinates.upper())
    layer.nearest_rounding = net.trt.ResizeRoundMode.FLOOR
    net.set_sizes(layer, "shape", 1, net.node.results[0].shape)
    return layer.get_output(0)
