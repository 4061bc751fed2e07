"""Quantise and dequantise layers."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.ir import Array, Value
from trtcore.lowering.network import Network, Tensor, lowers


@lowers(ops.QuantizeDequantize)
def quantize_dequantize(net: Network, op: ops.QuantizeDequantize, x: Value) -> Tensor:
    level_type = getattr(net.trt.DataType, op.format.upper())
    step = net.constant(op.step.astype(x.dtype.numpy))
    axis = {} if op.axis is None else {"axis": op.axis}
    if (weight := ops.constant_of(x)) is None:
        levels = net.add("quantize", net[x], step, level_type, **axis)
    else:
        levels = net.add("constant", x.shape, net.raw_weights(level_type, _packed(op, weight), weight.size, x))
    return net.add("dequantize", levels.get_output(0), step, net.dtype(x.dtype), **axis).get_output(0)


def _packed(op: ops.QuantizeDequantize, weight: Array) -> Array:
    levels = op.levels(weight)
    if op.format != "int4":
        return levels if op.format == "fp8" else levels.astype(np.int8)
    nibbles = np.pad(levels.astype(np.int8).reshape(-1).view(np.uint8) & 15, (0, weight.size % 2))
    return np.asarray(nibbles[::2] | nibbles[1::2] << 4)
