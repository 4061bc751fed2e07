"""Linear layers of a few rows, as in a decoding step, at the speed of reading their weights, which may be packed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Array, Value, bounds, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.activations import IDENTITY, activated, titled, widened
from trtcore.kernels.source import NULL, VECTOR, buffer, cuda_source, emit_kernel
from trtcore.kernels.unpack import LOADED_BYTES, parts_of, unpacked
from trtcore.target.architectures import AMPERE

MOST_LAYERS = 3
_MOST_ROWS = 32
_OUTPUTS_OF_A_BLOCK, _ROWS_OF_A_TILE = 16, 8
_LOADS_OF_A_ROW_BY_A_WARP = 4
_MOST_LOADS_IN_FLIGHT, _RESIDENT_THREADS = 4, 1024
_FEW_BLOCKS = 264  # two for each multiprocessor of an H100


def is_supported(x: Value) -> bool:
    """`x` is the input of a layer whose weight is shared."""
    is_aligned = isinstance(x.shape[-1], int) and x.shape[-1] % VECTOR == 0
    return x.dtype.is_half and is_aligned and 0 < bounds(product(x.shape[:-1]))[1] <= _MOST_ROWS


def format_of(weight: Value) -> str | None:
    return weight.producer.op.format if weight.producer and isinstance(weight.producer.op, ops.PackedWeight) else None


def gemv(
    b: Builder, x: Value, layers: Sequence[tuple[Value, Array]], activation: str = IDENTITY, reason: str = ""
) -> list[Value]:
    """Each layer is a shared weight of [outputs, inputs], and a bias. All have one format."""
    format, rows, width = format_of(layers[0][0]), product(x.shape[:-1]), resolve(x.shape[-1], {})
    operands, places = [x], list[list[int | None]]()
    for weight, bias in layers:
        op = weight.producer and weight.producer.op
        held = parts_of(b, op) if isinstance(op, ops.PackedWeight) else [weight, None]
        places.append(list(_appended(operands, [*held, b.constant(bias) if bias.any() else None])))
    outputs = [len(bias) for _, bias in layers]
    blocks = sum(-(-each // _OUTPUTS_OF_A_BLOCK) for each in outputs)
    vectors = resolve(operands[1].shape[1], {}) * operands[1].dtype.itemsize // LOADED_BYTES
    row_tiles = -(-int(bounds(rows)[1]) // _ROWS_OF_A_TILE)
    warps, unroll = _block_for(vectors, blocks)
    source = cuda_source(
        "gemv.cu",
        x.dtype,
        "packed.cuh",
        format=f"{format or 'plain'}_weight",
        threads=32 * warps,
        resident=max(_RESIDENT_THREADS // (32 * warps) // (2 if row_tiles > 2 else 1), 1),
        unroll=unroll,
        width=width,
        vectors_per_scale=vectors // resolve(operands[2].shape[1], {}) if format else 1,
        row_tiles=row_tiles,
        activation=activation,
        overlaps=True,
        **{f"outputs_{i}": each for i, each in enumerate([*outputs, 0, 0][:MOST_LAYERS])},
    )
    own = [buffer(each) for i, numbers in enumerate(places) for each in (*numbers, len(operands) + i)]
    arguments = buffer(0), Argument("int32", rows), *own, *[NULL] * (4 * MOST_LAYERS - len(own))
    launch = Launch("cuda", source, "gemv", (blocks,), (32 * warps,), arguments, overlaps=True)

    def meaning(*values: Value) -> list[Value]:
        results = []
        for weight, scales, bias in ([None if i is None else values[i] for i in numbers] for numbers in places):
            assert weight is not None
            matrix = unpacked(b, format, weight, scales) if format and scales else weight
            summed = b.linear(*widened(b, values[0], matrix, *filter(None, [bias])))
            results.append(b.cast(activated(b, activation, summed), x.dtype))
        return results

    title = titled(f"{format} GEMV" if format else "GEMV", activation)
    return emit_kernel(b, title, [launch], operands, meaning, reason, oldest=AMPERE)


def _appended(operands: list[Value], values: Sequence[Value | None]) -> Iterator[int | None]:
    """The number that each gets among the operands."""
    for value in values:
        operands += filter(None, [value])
        yield None if value is None else len(operands) - 1


def _block_for(vectors: int, blocks: int) -> tuple[int, int]:
    """The warps of a block, and the loads of each row that a thread has in flight. Few blocks need more warps."""
    loads = -(-vectors // _LOADS_OF_A_ROW_BY_A_WARP)
    most_warps = 16 if blocks <= _FEW_BLOCKS else 8
    unroll = min(-(-loads // most_warps) if blocks <= _FEW_BLOCKS else loads, _MOST_LOADS_IN_FLIGHT)
    return min(-(-loads // unroll), most_warps), unroll
