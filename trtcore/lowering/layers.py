"""Reductions, products, normalisation and sliding windows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from trtcore import ops
from trtcore.ir import DType, Value, bounds, product
from trtcore.lowering.network import Network, Tensor, lowers
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.target import capabilities

_FEW_ROWS = 64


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
    forms = {False: net.trt.MatrixOperation.NONE, True: net.trt.MatrixOperation.TRANSPOSE}
    widens = _sums_in_float32(net, a, b)
    left, right = (net.cast(net[x], DType.FLOAT32) if widens else net[x] for x in (a, b))
    result = net.add("matrix_multiply", left, forms[op.transpose_a], right, forms[op.transpose_b]).get_output(0)
    return net.cast(result, a.dtype) if widens else result


def _sums_in_float32(net: Network, a: Value, b: Value) -> bool:
    """TensorRT takes casts around an fp16 product as the type of its sums. With few rows, that is also the faster."""
    if a.dtype is not DType.FLOAT16 or rounding_of(b) is not None:
        return False
    has_few_rows = 1 < bounds(product(net.node.results[0].shape[:-1]))[1] <= _FEW_ROWS
    return net.float32_sums is not False or (has_few_rows and ops.constant_of(b) is not None)


@lowers(ops.Attention)
def attention(
    net: Network, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Tensor:
    operands = net[query], net[key], net[value], net.trt.AttentionNormalizationOp.SOFTMAX
    if capabilities().attention_v2:
        kinds = net.trt.CausalMaskKind
        layer = net.add("attention_v2", *operands, kinds.UPPER_LEFT if op.causal else kinds.NONE)
    else:
        layer = net.add("attention", *operands, op.causal)
    layer.decomposable = True  # which head sizes have a kernel depends on the GPU
    if mask is not None:
        layer.mask = net[mask]
    return layer.get_output(0)


@lowers(ops.Conv)
@lowers(ops.ConvTranspose)
def convolution(
    net: Network, op: ops.Conv | ops.ConvTranspose, x: Value, weight: Value, bias: Value | None = None
) -> Tensor:
    arrays = [None if value is None else ops.constant_of(value) for value in (weight, bias)]
    weights = [net.trt.Weights(net.dtype(x.dtype)) if array is None else net.weights(array) for array in arrays]
    kind = "convolution_nd" if isinstance(op, ops.Conv) else "deconvolution_nd"
    layer = net.add(kind, net[x], net.node.results[0].shape[1], weight.shape[2:], *weights, num_groups=op.groups)
    if arrays[0] is None:
        layer.set_input(1, net[weight])
    layer.stride_nd, layer.dilation_nd = op.strides, op.dilations
    layer.pre_padding, layer.post_padding = zip(*op.padding, strict=True)
    return layer.get_output(0)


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
