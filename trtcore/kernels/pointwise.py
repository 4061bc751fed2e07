"""What lies between two matmuls: an activation, a gate's product, and the encoding as fp8."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Value, ceil_divide, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.activations import IDENTITY, activated, widened
from trtcore.kernels.source import VECTOR, buffer, cuda_source, emit_kernel

_THREADS = 256


def pointwise(
    b: Builder,
    activation: str,
    x: Value,
    other: Value | None,
    code_scale: float | None,
    reason: str = "",
    overlaps: bool = False,
) -> Value:
    """`activation(x) * other`, as fp8 if there is a scale. The last axis must be static, and a multiple of 8."""
    width, rows = resolve(x.shape[-1], {}), product(x.shape[:-1])
    operands, starts = zip(*(_columns(each) for each in (x, other) if each is not None), strict=True)
    source = cuda_source(
        "pointwise.cu",
        x.dtype,
        threads=_THREADS,
        width=width,
        pitch=resolve(operands[0].shape[-1], {}),
        start=starts[0],
        other_pitch=resolve(operands[-1].shape[-1], {}),
        other_start=starts[-1],
        is_gated=other is not None,
        encodes=code_scale is not None,
        activation=activation,
        overlaps=overlaps,
    )
    buffers = map(buffer, (0, len(operands) - 1, len(operands)))
    arguments = *buffers, Argument("int64", rows), Argument("float32", 1 / (code_scale or 1))
    blocks = ceil_divide(rows * (width // VECTOR), _THREADS)
    launch = Launch("cuda", source, "pointwise", (blocks,), (_THREADS,), arguments, overlaps=overlaps)

    def meaning(*wholes: Value) -> list[Value]:
        first, *gate = widened(b, *(b.narrow(y, -1, start, width) for y, start in zip(wholes, starts, strict=True)))
        result = activated(b, activation, first)
        result = b.cast(b.multiply(result, *gate) if gate else result, x.dtype)
        return [result if code_scale is None else b.emit(ops.EncodeFp8(code_scale), result)]

    parts = [activation] * (activation != IDENTITY) + ["gate"] * (other is not None) + ["quantise"] * bool(code_scale)
    return emit_kernel(b, " + ".join(parts), [launch], operands, meaning, reason)[0]


def _columns(x: Value) -> tuple[Value, int]:
    """The tensor that `x` is some columns of, and the first of them: a merged matmul's parts are read in place."""
    node = x.producer
    if node is not None and isinstance(op := node.op, ops.Slice) and (op.axis, op.step) == (x.rank - 1, 1):
        whole = node.operands[0]
        if all(isinstance(size, int) and size % VECTOR == 0 for size in (op.start, whole.shape[-1])):
            return whole, resolve(op.start, {})
    return x, 0
