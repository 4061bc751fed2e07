"""Turns a packed weight into float16, for a matmul of many rows."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Value
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.source import buffer, cuda_source, emit_kernel
from trtcore.ops.weights import levels_of
from trtcore.target.architectures import AMPERE

LOADED_BYTES = 16  # by a thread at once
_THREADS = 256


def unpacked(b: Builder, format: str, codes: Value, scales: Value) -> Value:
    """In the IR."""
    levels = b.gather(b.constant(levels_of(format), DType.FLOAT16), b.cast(codes, DType.INT32), 0)
    rows, width = codes.shape[0], codes.shape[1] * levels.shape[2]
    blocks = b.reshape(levels, (*scales.shape, width // scales.shape[1]))
    return b.reshape(b.multiply(blocks, b.unsqueeze(scales, 2)), (rows, width))


def parts_of(b: Builder, weight: ops.PackedWeight) -> list[Value]:
    return [b.emit(ops.SharedWeight(each)) for each in (weight.codes, weight.scales)]


def unpack(b: Builder, weight: ops.PackedWeight, before: Value, reason: str) -> Value:
    """It takes `before` only so that it runs after that is made, and its result need not be kept for long."""
    vectors = weight.codes.size // LOADED_BYTES
    source = cuda_source(
        "unpack.cu",
        DType.FLOAT16,
        "packed.cuh",
        format=f"{weight.format}_weight",
        threads=_THREADS,
        vectors_per_scale=vectors // weight.scales.size,
    )
    arguments = buffer(0), buffer(1), buffer(3), Argument("int32", vectors)
    launch = Launch("cuda", source, "unpack", (-(-vectors // _THREADS),), (_THREADS,), arguments)

    def meaning(codes: Value, scales: Value, _: Value) -> list[Value]:
        return [unpacked(b, weight.format, codes, scales)]

    operands = [*parts_of(b, weight), before]
    return emit_kernel(b, f"unpack {weight.format}", [launch], operands, meaning, reason, oldest=AMPERE)[0]
