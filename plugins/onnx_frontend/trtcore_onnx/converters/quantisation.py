"""Q/DQ pairs, and weights that are stored in blocks of a few bits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from trtcore.sdk import Array, Builder, DType, Operand, UnsupportedFormError, Value, constant_of, normalise_axis, ops
from trtcore_onnx.converters.common import contents_of, dtype_of, register, register_for_held
from trtcore_onnx.converters.held import (
    FP8,
    Held,
    Tensor,
    as_kind,
    bits_of,
    holder_of,
    kind_name,
    kind_of,
    limits_of,
    small_floats,
    value_of,
)

# The format that keeps each type of levels in the engine, and the level that is 0 in it.
_FORMATS = {"int8": ("int8", 0), "uint8": ("int8", 128), "int4": ("int4", 0), "uint4": ("int4", 8), FP8: ("fp8", 0)}


class Grid(NamedTuple):
    """Quantised values: `(levels - zero) * step`."""

    levels: Value
    step: Value
    zero: Value


def _in_blocks(b: Builder, parameter: Value | None, x: Value, axis: int, block_size: int) -> Operand:
    if parameter is None or not block_size:
        return parameter or 0
    return b.narrow(b.repeat(parameter, block_size, axis), axis, 0, x.shape[axis])


def _along(b: Builder, parameter: Operand, x: Value, axis: int) -> Value:
    value = b.tensor(parameter, DType.FLOAT32)
    if value.type.element_count == 1:
        return b.reshape(value, ())
    return b.reshape(value, (-1, *[1] * (x.rank - 1 - normalise_axis(axis, x.rank)))) if value.rank == 1 else value


@register_for_held("QuantizeLinear", "com.microsoft.QuantizeLinear", "trt.QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    step: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    kind = kind_of(zero_point) if zero_point else kind_name(output_dtype) if output_dtype else "uint8"
    step, zeros = value_of(step), value_of(zero_point) if zero_point else None
    if kind not in _FORMATS and "float" not in kind and limits_of(kind)[1] > 1 << 16:
        raise UnsupportedFormError(f"it must give integers of up to 16 bits, not {kind}")
    steps, offsets = (_in_blocks(b, each, x, axis, block_size) for each in (step, zeros))
    if "float" in kind:
        if zeros and contents_of(b, zeros).any():
            raise UnsupportedFormError(f"the zero point of {kind} must be 0")
        ratio = b.divide(b.cast(x, DType.FLOAT32), _along(b, steps, x, axis))
        rounding = _fp8_rounding(b, x, step, axis) if kind == FP8 and not block_size else None
        return Held(small_floats(b, ratio, kind, bool(saturate)), kind, rounding and (x, rounding))
    along = None if step.type.element_count == 1 else axis
    return as_kind(b.quantize(x, steps, offsets, axis=along, dtype=holder_of(kind), limits=limits_of(kind)), kind)


def _fp8_rounding(b: Builder, x: Value, step: Value, axis: int) -> ops.QuantizeDequantize | None:
    if (steps := b.known_contents(step)) is None:
        return None
    if steps.size == 1:
        return ops.QuantizeDequantize("fp8", steps.astype(np.float32).reshape(()))
    return ops.QuantizeDequantize("fp8", steps.astype(np.float32), normalise_axis(axis, x.rank))


@register_for_held("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: Builder,
    x: Tensor,
    step: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    levels, step, zeros = value_of(x), value_of(step), value_of(zero_point) if zero_point else None
    dtype, along = (
        dtype_of(output_dtype) if output_dtype else step.dtype,
        None if step.type.element_count == 1 else axis,
    )
    if isinstance(x, Value) and x.dtype.is_float:
        raise UnsupportedFormError(f"it takes levels, not {x.dtype}")
    if isinstance(x, Held) and x.origin and not (zeros and contents_of(b, zeros).any()):
        source, rounding = x.origin
        if rounding == _fp8_rounding(b, source, step, axis) and b.known_contents(source) is None:
            return b.cast(b.emit(rounding, source), dtype)
    if levels.rank == 2 and kind_of(x) in _FORMATS:
        known, steps, offsets = (b.known_contents(each) for each in (levels, step, zeros or b.constant(0)))
        if known is not None and steps is not None and offsets is not None:
            format, middle = _FORMATS[kind_of(x)]
            known, offsets = (each.astype(np.float32) - middle for each in (known, offsets))
            blocks = block_size if block_size and along is not None else None
            return b.quantised_weight(known, steps, offsets, format=format, axis=along, block=blocks, dtype=dtype)
    grid = (_in_blocks(b, each, levels, axis, block_size) for each in (step, zeros))
    return b.dequantize(levels, *grid, axis=along, dtype=dtype)


@register_for_held("trt.TRT_FP8QuantizeLinear")
def quantize_to_fp8(b: Builder, x: Value, step: Value) -> Tensor:
    """NVIDIA Model Optimizer's name for it."""
    return quantize(b, x, step, axis=0, output_dtype=TensorProto.FLOAT8E4M3FN)


@register_for_held("trt.TRT_FP8DequantizeLinear")
def dequantize_from_fp8(b: Builder, x: Tensor, step: Value) -> Value:
    return dequantize(b, x, step, axis=0)


@register_for_held("trt.DequantizeLinear")
def dequantize_for_tensorrt(b: Builder, x: Tensor, step: Value, **settings: Any) -> Value:
    """Model Optimizer writes an int4 weight in floats, as rows of one block each, for this op to round."""
    if isinstance(x, Held) or not x.dtype.is_float:
        return dequantize(b, x, step, **settings)
    weight, steps = (contents_of(b, each).astype(np.float32) for each in (x, step))
    if weight.shape[1:] != (settings.get("block_size"),) or steps.shape != (len(weight), 1):
        raise UnsupportedFormError("a weight in floats must have a row for each block, and a step for each row")
    levels = np.rint(weight / np.where(steps == 0, np.inf, steps)).clip(-8, 7)
    return b.cast(b.multiply(b.constant(levels, DType.INT8), step), x.dtype)


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in the bytes of the last axis, the lowest bits first."""
    if packed.dtype != np.uint8 or bits not in (2, 4, 8):
        raise UnsupportedFormError(f"it takes uint8 that holds 2, 4 or 8 bits each, not {packed.dtype} and {bits}")
    parts = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8((1 << bits) - 1)
    return np.asarray(parts).reshape(*packed.shape[:-1], -1)


@register("com.microsoft.MatMulNBits")
def matmul_in_bits(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` allows a rounding of x, and does not ask for one."""
    if weight_prepacked:
        raise UnsupportedFormError("its weights are packed for one of ONNX Runtime's kernels")
    levels = _unpacked(contents_of(b, packed).reshape(N, -1), bits)[:, :K]
    steps, middle = contents_of(b, scales).reshape(N, -1), 1 << (bits - 1)
    zeros = np.full(steps.shape, middle) if zero_points is None else contents_of(b, zero_points).reshape(N, -1)
    zeros = (_unpacked(zeros, bits)[:, : steps.shape[1]] if zeros.dtype == np.uint8 else zeros).astype(np.float32)
    if groups is not None and not np.array_equal(group := contents_of(b, groups)[:K], np.arange(K) // block_size):
        order = np.argsort(group, kind="stable")
        if not np.array_equal(group[order], np.arange(K) // block_size):
            raise UnsupportedFormError("its g_idx must give each group as many places as a block has")
        x, levels = b.gather(x, order, -1), levels[:, order]
    signed, format = levels.astype(np.float32) - middle, "int8" if bits == 8 else "int4"
    weight = b.quantised_weight(signed, steps, zeros - middle, format=format, axis=1, block=block_size, dtype=x.dtype)
    return b.linear(x, weight, bias)


@register_for_held("com.microsoft.GatherBlockQuantized")
def gather_in_blocks(
    b: Builder,
    table: Tensor,
    indices: Value,
    scales: Value,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    levels, steps = contents_of(b, value_of(table)), contents_of(b, scales).astype(np.float32)
    zeros = np.zeros(steps.shape) if zero_points is None else contents_of(b, value_of(zero_points))
    if kind_of(table) == "uint8":
        levels = _unpacked(levels, bits)
        zeros = zeros + (1 << (bits - 1)) if zero_points is None else _unpacked(zeros, bits)[..., : steps.shape[-1]]
    axis, width = normalise_axis(quantize_axis, levels.ndim), levels.shape[quantize_axis]
    places = np.arange(width) // (block_size or width)
    if levels.ndim == 2 and (gather_axis, axis) == (0, 1) and "int" in (kind := kind_of(table)):
        rows = gather_packed(b, levels, indices, bits if kind == "uint8" else bits_of(kind))
        step, zero = (
            b.gather(b.gather(b.constant(each, DType.FLOAT32), indices), places, -1) for each in (steps, zeros)
        )
        return b.cast(b.multiply(b.subtract(rows, zero), step), scales.dtype)
    values = (levels - zeros.astype(np.float32).take(places, axis)) * steps.take(places, axis)
    return b.gather(b.constant(values, scales.dtype), indices, gather_axis)


def gather_packed(b: Builder, table: Array, indices: Value, bits: int) -> Value:
    """Rows of integers of a few bits, in int32. TensorRT has no such constants, so they are packed into words."""
    count, lowest, width = 32 // bits, int(table.min(initial=0)), table.shape[1]
    padded = np.pad(table.astype(np.int16) - lowest, [(0, 0), (0, -width % count)]).reshape(len(table), -1, count)
    words = sum(padded[..., place].astype(np.uint32) << np.uint32(place * bits) for place in range(count))
    rows = b.unsqueeze(b.gather(b.constant(np.asarray(words).view(np.int32)), indices), -1)
    parts = b.floor_divide(rows, b.constant([1 << (place * bits) for place in range(count)], DType.INT32))
    return b.add(b.narrow(b.flatten(b.remainder(parts, 1 << bits), -2), -1, 0, width), lowest)


def asymmetric_grid(b: Builder, x: Value) -> Grid | None:
    """The 8-bit levels that x was dequantised from with one step, unless it is a Q/DQ pair that TensorRT takes."""
    if not (scaling := x.producer) or scaling.op != ops.Binary("multiply"):
        return None
    centred, step = scaling.operands
    if not (centring := centred.producer) or centring.op != ops.Binary("subtract"):
        return None
    floats, zero = centring.operands
    if not (cast := floats.producer) or not isinstance(cast.op, ops.Cast) or step.rank or zero.rank:
        return None
    levels, known = cast.operands[0], b.known_contents(zero)
    is_whole = known is not None and float(known) in range(-128, 256)
    return Grid(levels, step, zero) if is_whole and levels.dtype in (DType.INT8, DType.UINT8) else None


def weight_grid(b: Builder, weight: Value, output_axis: int) -> Grid | None:
    """The levels of a symmetric int8 matrix that has one step, or one for each output, with its outputs last."""
    node = weight.producer
    if not node or not isinstance(op := node.op, ops.QuantizeDequantize) or weight.rank != 2:
        return None
    values = constant_of(node.operands[0])
    if values is None or op.format != "int8" or op.block or op.axis not in (None, output_axis):
        return None
    levels = np.moveaxis(op.levels(values).astype(np.int8), output_axis, 1)
    return Grid(b.constant(levels), b.constant(op.step), b.constant(0))
