"""Scatter with reduction, by atomics. A sum of floats is made in any order, so its last bits vary."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, bounds, ceil_divide, product
from trtcore.ir.launches import Argument, Launch, LibraryCall
from trtcore.kernels.source import C_TYPES, MOST_INDEXED, buffer, cuda_source, emit_kernel
from trtcore.ops.scattering import ScatterReduce

_THREADS, _ELEMENTS_EACH = 256, 4


def is_supported(node: Node) -> bool:
    return isinstance(node.op, ScatterReduce) and all(
        0 < bounds(x.type.element_count)[1] <= MOST_INDEXED for x in node.operands
    )


def scatter_reduce(b: Builder, op: ScatterReduce, x: Value, indices: Value, updates: Value, *, reason: str) -> Value:
    axis, dtype = op.axis, DType.FLOAT32 if x.dtype.is_half else x.dtype
    own_outer, own_width = (any(n != 1 for n in part) for part in (indices.shape[:axis], indices.shape[axis + 1 :]))
    outer = updates.shape[:axis] if own_outer else indices.shape[:axis]
    inner = updates.shape[axis + 1 :] if own_width else indices.shape[axis + 1 :]
    operands = [b.broadcast_to(indices, (*outer, indices.shape[axis], *inner)), b.cast(updates, dtype)]
    starts_at_zero = _is_zero(x)
    if not starts_at_zero:
        operands.append(b.cast(x, dtype))
    source = cuda_source(
        "scatter.cu",
        DType.FLOAT16,
        threads=_THREADS,
        element=C_TYPES[dtype],
        index=C_TYPES[indices.dtype],
        bits="unsigned long long" if dtype is DType.INT64 else "unsigned",
        is_sum=op.reduction == "sum",
        combined=f"{op.reduction}_of",
        own_outer=own_outer,
        own_width=own_width,
        adds_vectors=op.reduction == "sum" and dtype.is_float and not own_width,
    )
    result, total = len(operands), updates.type.element_count
    sizes = total, updates.shape[axis], x.shape[axis], product(x.shape[axis + 1 :])
    arguments = buffer(0), buffer(1), buffer(result), *(Argument("int32", size) for size in sizes)
    calls = (
        LibraryCall("cuda.fill", (None if starts_at_zero else 2, result), (("item_bytes", dtype.itemsize),)),
        Launch(
            "cuda", source, "scatter_reduce", (ceil_divide(total, _THREADS * _ELEMENTS_EACH),), (_THREADS,), arguments
        ),
    )

    def meaning(indices: Value, updates: Value, start: Value | None = None) -> list[Value]:
        return [b.emit(op, b.full(x.shape, 0, dtype) if start is None else start, indices, updates)]

    return b.cast(emit_kernel(b, f"scatter {op.reduction}", calls, operands, meaning, reason)[0], x.dtype)


def _is_zero(x: Value) -> bool:
    while x.producer is not None and isinstance(x.producer.op, ops.Broadcast | ops.Reshape | ops.Cast):
        x = x.producer.operands[0]
    array = ops.constant_of(x)
    return array is not None and not any(array.tobytes())
