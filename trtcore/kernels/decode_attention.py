"""Attention of one query over a cache. It reads only from the first key that the mask shows to the last."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, bounds, product, resolve
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.activations import widened
from trtcore.kernels.source import MOST_INDEXED, VECTOR, buffer, cuda_source, emit_kernel

_LARGEST_HEAD, _MOST_ROWS = 256, 65535
_ENOUGH_BLOCKS = 128  # to occupy a large GPU
_MOST_HEADS_OF_A_BLOCK = 4
_PART_HEADER_BYTES = 16
_KEYS_OF_A_BLOCK, _THREADS = 2048, 512  # joining splits takes a launch, which fewer keys do not repay


def is_supported(node: Node) -> bool:
    if not isinstance(node.op, ops.Attention) or node.op.causal:
        return False
    query, key, value, *mask = node.operands
    batch, heads, queries, size = query.shape
    if not all(isinstance(each, int) for each in (heads, key.shape[1], size)) or value.shape[3] != size:
        return False
    is_small = 0 < bounds(batch)[1] <= _MOST_ROWS and all(bounds(product(x.shape))[1] <= MOST_INDEXED for x in mask)
    return query.dtype.is_half and queries == 1 and size in range(VECTOR, _LARGEST_HEAD + 1, VECTOR) and is_small


def decode_attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None, reason: str = ""
) -> Value:
    """`mask` has rank 4, and a value for each key."""
    batch, length = query.shape[0], key.shape[2]
    heads, key_heads, size = (resolve(each, {}) for each in (query.shape[1], key.shape[1], query.shape[3]))
    rows, group = int(bounds(batch)[1]) * heads, heads // key_heads
    choices = range(min(group, _MOST_HEADS_OF_A_BLOCK), 1, -1)
    together = next((each for each in choices if group % each == 0 and rows >= each * _ENOUGH_BLOCKS), 1)
    splits = max(min(-(-int(bounds(length)[1]) // _KEYS_OF_A_BLOCK), 2 * _ENOUGH_BLOCKS * together // rows), 1)
    threads = _THREADS if together * size <= 2 * _LARGEST_HEAD else _THREADS // 2  # for shared memory
    head_stride = 0 if mask is None or mask.shape[1] == 1 else length
    batch_stride = 0 if mask is None or mask.shape[0] == 1 else product(mask.shape[1:])
    source = cuda_source(
        "decode_attention.cu",
        query.dtype,
        threads=threads,
        size=size,
        lanes=1 << (size // VECTOR - 1).bit_length(),
        all_heads=heads,
        group=group,
        heads=together,
        splits=splits,
        is_masked=mask is not None,
        heads_share_mask=head_stride == 0,
        mask_type="unsigned char" if mask is None or mask.dtype is DType.BOOL else "unsigned short",
        overlaps=True,
    )
    operands = [query, key, value, *filter(None, [mask])]
    result, parts = buffer(len(operands)), buffer(len(operands) + 1 if splits > 1 else None)
    sizes = (Argument("int32", each) for each in (length, batch_stride, head_stride))
    arguments = (
        *map(buffer, (0, 1, 2, None if mask is None else 3)),
        result,
        parts,
        *sizes,
        Argument("float32", op.scale),
    )
    calls = [Launch("cuda", source, "attend", (heads // together, batch, splits), (threads,), arguments, overlaps=True)]
    if splits > 1:
        calls.append(Launch("cuda", source, "join_splits", (batch * heads,), (size,), (parts, result), overlaps=True))
    temporaries = [batch * heads * splits * (4 * size + _PART_HEADER_BYTES)] * (splits > 1)

    def meaning(*values: Value) -> list[Value]:
        wide = (each if each.dtype is DType.BOOL else widened(b, each)[0] for each in values)
        return [b.cast(b.emit(op, *wide), query.dtype)]

    return emit_kernel(b, "attention of one query", calls, operands, meaning, reason, temporaries)[0]
