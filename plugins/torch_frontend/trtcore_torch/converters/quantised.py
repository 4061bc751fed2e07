"""torch's matmuls of packed weights, and NVIDIA Model Optimizer's rounding."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch

from trtcore.sdk import Array, Builder, DType, UnsupportedFormError, Value, ops
from trtcore_torch.converters.registry import converters

_SMALLEST_RANGE = 2.0**-24  # Model Optimizer rounds all within a smaller one to 0


def _contents(b: Builder, *weights: Value) -> list[Array]:
    arrays = [array for array in map(b.known_contents, weights) if array is not None]
    if len(arrays) < len(weights):
        raise UnsupportedFormError("its levels and scales must be constants")
    return arrays


@converters.register("aten._weight_int8pack_mm")
def matmul_by_int8(b: Builder, x: Value, levels: Value, scales: Value) -> Value:
    return b.linear(x, b.multiply(b.cast(levels, x.dtype), b.unsqueeze(scales, 1)))


def _matmul_by_int4(b: Builder, x: Value, levels: Array, block: int, grid: Value) -> Value:
    steps, offsets = _contents(b, grid)[0].T
    weight = b.quantised_weight(levels, steps, format="int4", axis=1, block=block, dtype=x.dtype, offsets=offsets)
    return b.linear(x, weight)


def _nibbles(packed: Array) -> Array:
    return np.stack([packed & 15, packed >> 4], -1).reshape(-1)


@converters.register("aten._weight_int4pack_mm_for_cpu")
def matmul_by_int4_on_cpu(b: Builder, x: Value, packed: Value, block: int, grid: Value) -> Value:
    """The layout depends on the CPU, so it is read from how torch packs the digits of each weight's number."""
    (data,) = _contents(b, packed)
    numbers = torch.arange(2 * data.size, dtype=torch.int32).reshape(len(data), -1)
    places = np.zeros(2 * data.size, np.int32)
    for shift in range(0, places.size.bit_length(), 4):
        digits = torch.ops.aten._convert_weight_to_int4pack_for_cpu((numbers >> shift) & 15, 1)
        places |= _nibbles(digits.numpy()).astype(np.int32) << shift
    levels = np.empty(places.size, np.int8)
    levels[places] = _nibbles(data)
    return _matmul_by_int4(b, x, levels.reshape(len(data), -1) - 8, block, grid)


@converters.register("aten._weight_int4pack_mm")
def matmul_by_int4_on_gpu(b: Builder, x: Value, packed: Value, block: int, grid: Value) -> Value:
    """The layout is private to torch's kernel, which gives the levels as its product with the identity."""
    if not torch.cuda.is_available():
        raise UnsupportedFormError("its weights can be unpacked only on a CUDA GPU")
    data, (blocks, outputs, _) = torch.tensor(_contents(b, packed)[0], device="cuda"), grid.type.shape_at({})
    unit = torch.tensor([1, 0], dtype=torch.bfloat16, device="cuda").repeat(blocks, outputs, 1)
    identity = torch.eye(blocks * block, dtype=torch.bfloat16, device="cuda")
    levels = torch.ops.aten._weight_int4pack_mm(identity, data, block, unit)
    return _matmul_by_int4(b, x, levels.T.to(torch.int8).numpy(force=True), block, grid)


@converters.register("tensorrt.quantize_op")
def fake_quantize(
    b: Builder, x: Value, amax: Value, bits: int, exponent_bits: int, unsigned: bool, narrow: bool, *for_onnx: Any
) -> Value:
    is_fp8 = (bits, exponent_bits) == (8, 4)
    if not is_fp8 and (exponent_bits or not 2 <= bits <= 8):
        raise UnsupportedFormError("it must round to float8_e4m3fn, or to integers of 2 to 8 bits")
    highest = 448 if is_fp8 else 2 ** (bits - 1 + unsigned) - 1
    lowest = 0 if unsigned else -highest - (not narrow and not is_fp8)
    largest = _contents(b, amax)[0].astype(np.float32)
    is_empty = largest <= (0 if is_fp8 else _SMALLEST_RANGE)
    scales = np.float32(highest) / np.where(is_empty, np.float32(1), largest)
    steps = np.asarray(1 / scales if is_fp8 else np.where(is_empty, 0, 1 / scales), np.float32)
    values = b.known_contents(x)
    if values is not None and values.ndim == 2:  # a matmul finds these levels again, past any reshapes
        ratios = (values.astype(np.float32) * scales).clip(lowest, highest)
        if is_fp8:
            levels = b.quantised_weight(ratios.astype(ml_dtypes.float8_e4m3fn), np.ones(()), format="fp8")
        else:
            levels = b.constant(np.rint(ratios), DType.UINT8 if unsigned else DType.INT8)
        return b.cast(b.multiply(levels, steps), x.dtype)
    axes = [axis for axis, size in enumerate(steps.shape, x.rank - steps.ndim) if size > 1]
    if len(axes) <= 1 and steps.all() and (is_fp8 or (highest == 127 and not unsigned)):
        step, axis = (steps.flatten(), axes[0]) if axes else (steps.reshape(()), None)
        rounding = ops.QuantizeDequantize("fp8" if is_fp8 else "int8", step, axis)
        return b.emit(rounding, b.clamp(x, b.constant(-largest, x.dtype)) if narrow else x)
    scaled = b.multiply(b.cast(x, DType.FLOAT32), scales)
    if is_fp8:
        levels = b.emit(ops.QuantizeDequantize("fp8", np.ones((), np.float32)), scaled)
    else:
        levels = b.clamp(b.unary("round", scaled), lowest, highest)
    return b.cast(b.multiply(levels, steps), x.dtype)
