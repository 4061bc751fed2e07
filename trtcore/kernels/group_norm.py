"""Group and instance norm with an activation, channels last, in two passes over the image."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Node, Value, bounds, dims_in, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.activations import activated, titled, widened
from trtcore.kernels.source import MOST_INDEXED, VECTOR, buffer, cuda_source, emit_kernel

_THREADS = 512
_ENOUGH_BLOCKS = 256  # to fill a large GPU
_FEWEST_LOADS = 4  # of a thread
_MOMENT_BYTES = 8


def is_supported(node: Node) -> bool:
    x = node.operands[0]
    if not isinstance(node.op, ops.GroupNorm) or not x.dtype.is_half or x.rank < 3:
        return False
    channels = x.shape[1]
    return (
        isinstance(channels, int)
        and channels in range(VECTOR, VECTOR * _THREADS + 1, VECTOR)
        and bounds(product(x.shape[1:]))[0] > 0  # an empty batch has an empty grid
        and 0 < bounds(x.type.element_count)[1] <= MOST_INDEXED
    )


def group_norm(
    b: Builder, op: ops.GroupNorm, x: Value, scale: Value, bias: Value, *, activation: str, reason: str = ""
) -> Value:
    batch, channels, pixels = x.shape[0], resolve(x.shape[1], {}), product(x.shape[2:])
    optimum = {dim.name: dim.optimum or dim.multiple_of for dim in dims_in(*x.shape)}
    lines = _THREADS // (channels // VECTOR)
    chunks = max(min(resolve(pixels, optimum) // (lines * _FEWEST_LOADS), _ENOUGH_BLOCKS // resolve(batch, optimum)), 1)
    source = cuda_source(
        "group_norm.cu",
        x.dtype,
        threads=_THREADS,
        channels=channels,
        groups=op.groups,
        chunks=chunks,
        activation=activation,
    )
    count = Argument("int32", pixels)
    arguments = {
        "group_norm_moments": (buffer(0), buffer(4), count),
        "group_norm": (*map(buffer, range(5)), count, Argument("float32", op.epsilon)),
    }
    launches = [Launch("cuda", source, name, (batch * chunks,), (_THREADS,), each) for name, each in arguments.items()]

    def meaning(pixels: Value, *parameters: Value) -> list[Value]:
        normed = b.emit(op, *widened(b, b.move_axis(pixels, -1, 1), *parameters))
        return [b.move_axis(b.cast(activated(b, activation, normed), x.dtype), 1, -1)]

    operands, moments = (b.move_axis(x, 1, -1), scale, bias), batch * (op.groups * chunks * _MOMENT_BYTES)
    (result,) = emit_kernel(b, titled("group norm", activation), launches, operands, meaning, reason, [moments])
    return b.move_axis(result, -1, 1)
