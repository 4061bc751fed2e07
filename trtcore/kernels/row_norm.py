"""Layer or RMS norm of the last axis, with the residual sum before it and the encoding as fp8 after it."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, bounds, ceil_divide, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.source import MOST_INDEXED, VECTOR, buffer, cuda_source, emit_kernel

SUM, NORMED, CODES = "sum", "normed", "codes"
_WARP, _THREADS_FOR_SHORT_ROWS, _MOST_THREADS = 32, 128, 1024


def is_supported(node: Node) -> bool:
    op, x = node.op, node.operands[0]
    if not isinstance(op, ops.LayerNorm | ops.RmsNorm) or op.first_axis != x.rank - 1:
        return False
    width, rows = x.shape[-1], product(x.shape[:-1])
    return (
        isinstance(width, int)
        and width in range(VECTOR, VECTOR * _MOST_THREADS + 1, VECTOR)
        and 0 < bounds(rows)[1] <= MOST_INDEXED
    )


def row_norm(
    b: Builder,
    op: ops.LayerNorm | ops.RmsNorm,
    terms: Sequence[Value],
    parameters: Sequence[Value],
    half: DType,
    wanted: Sequence[str],
    code_scale: float = 1,
    reason: str = "",
    overlaps: bool = False,
) -> dict[str, Value]:
    """The norm of one term, or of the sum of two. `wanted` names the results to write.

    The sum has the type of the parameters, which may be float32, and the norm is rounded to `half`.
    """
    x, operands = terms[0], [*terms, *parameters]
    width = resolve(x.shape[-1], {})
    vectors, rows = width // VECTOR, product(x.shape[:-1])
    lanes = 1 << (vectors - 1).bit_length() if vectors <= _WARP else -(-vectors // _WARP) * _WARP
    threads = lanes if lanes > _WARP else _THREADS_FOR_SHORT_ROWS
    centres, has_residual = isinstance(op, ops.LayerNorm), len(terms) == 2
    source = cuda_source(
        "row_norm.cu",
        half,
        x_type=_vector_type(x),
        residual_type=_vector_type(terms[-1]),
        sum_type=_vector_type(parameters[0]),
        threads=threads,
        lanes=lanes,
        width=width,
        centres=centres,
        has_residual=has_residual,
        encodes=CODES in wanted,
        overlaps=overlaps,
    )
    reads = 0, 1 if has_residual else None, len(terms), len(terms) + 1 if centres else None
    writes = (len(operands) + wanted.index(name) if name in wanted else None for name in (SUM, NORMED, CODES))
    arguments = (
        *map(buffer, (*reads, *writes)),
        Argument("int32", rows),
        Argument("float32", op.epsilon),
        Argument("float32", 1 / code_scale),
    )
    launch = Launch(
        "cuda", source, "row_norm", (ceil_divide(rows, threads // lanes),), (threads,), arguments, overlaps=overlaps
    )

    def meaning(*values: Value) -> list[Value]:
        first, *others = (b.cast(each, values[-1].dtype) for each in values[: len(terms)])
        results = {SUM: b.add(first, *others) if others else first}
        results[NORMED] = b.cast(b.emit(op, results[SUM], *values[len(terms) :]), half)
        if CODES in wanted:
            results[CODES] = b.emit(ops.EncodeFp8(code_scale), results[NORMED])
        return [results[name] for name in wanted]

    title = " + ".join(["residual"] * has_residual + [op.name.replace("_", " ")] + ["quantise"] * (CODES in wanted))
    return dict(zip(wanted, emit_kernel(b, title, [launch], operands, meaning, reason), strict=True))


def _vector_type(x: Value) -> str:
    return "Halves<8>" if x.dtype.is_half else "Floats"
