"""Ranks, empty tensors and indexing."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import Op, Value, bounds, provably_equal
from trtcore.ir.graph import infer_types
from trtcore.passes.legalise.ranks import with_fewer_axes
from trtcore.passes.rewrite.patterns import P, op_of
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS

rules = Rules()


@rules.on(Op)
def limit_rank_and_skip_empty_results(b: Builder, op: Op, *operands: Value) -> Replacement:
    if not operands or isinstance(op, ops.Opaque):
        return None
    types = infer_types(op, operands, (), b.guards)
    if max(each.rank for each in (*types, *(operand.type for operand in operands))) > LIMITS.rank:
        return with_fewer_axes(b, op, operands, types)
    if all(0 in each.shape for each in types) and ops.constant_of(operands[0]) is None:
        return [b.reshape(b.constant(np.zeros(0), each.dtype), each.shape) for each in types]
    return None


@rules.on(ops.Binary, ops.Where, ops.MatMul)
def align_ranks(b: Builder, op: Op, *operands: Value) -> Replacement:
    rank = max(operand.rank for operand in operands)
    if all(operand.rank == rank for operand in operands):
        return None
    return b.emit(op, *(b.with_rank(operand, rank) for operand in operands))


@rules.on(ops.Broadcast)
def align_broadcast_rank(b: Builder, op: ops.Broadcast, x: Value) -> Replacement:
    return b.broadcast_to(b.with_rank(x, len(op.shape)), op.shape) if x.rank < len(op.shape) else None


@rules.on(P(ops.Reshape, P(ops.Reshape, "source")))
def merge_reshapes(b: Builder, op: ops.Reshape, x: Value, *, source: Value) -> Value:
    return b.reshape(source, op.shape)


@rules.on(P(ops.Transpose, P(ops.Transpose, "source")))
def merge_transposes(b: Builder, op: ops.Transpose, x: Value, *, source: Value) -> Value:
    inner = op_of(x, ops.Transpose)
    return b.transpose(source, [inner.permutation[axis] for axis in op.permutation])


@rules.on(ops.Concat)
def drop_empty_parts(b: Builder, op: ops.Concat, *parts: Value) -> Replacement:
    kept = [part for part in parts if part.shape[op.axis] != 0]
    if len(kept) > LIMITS.concat_operands:
        return b.concat([b.concat(kept[: len(kept) // 2], op.axis), b.concat(kept[len(kept) // 2 :], op.axis)], op.axis)
    return b.concat(kept or parts[:1], op.axis) if len(kept) < len(parts) else None


@rules.on(ops.Pad)
def pad_nothing(b: Builder, op: ops.Pad, x: Value, fill: Value | None = None) -> Replacement:
    return b.full(op.infer(b.guards, x.type, fill.type).shape, fill) if fill is not None and 0 in x.shape else None


@rules.on(ops.GatherElements)
def trim_to_the_indices(b: Builder, op: ops.GatherElements, x: Value, indices: Value) -> Replacement:
    trimmed = x
    for axis, size in enumerate(indices.shape):
        if axis != op.axis and not provably_equal(size, x.shape[axis]):
            trimmed = b.narrow(trimmed, axis, 0, size)
    return None if trimmed is x else b.emit(op, trimmed, indices)


@rules.on(ops.ScatterElements, ops.ScatterND)
def scatter_nothing(b: Builder, op: Op, x: Value, indices: Value, updates: Value) -> Replacement:
    return x if 0 in updates.shape else None


@rules.on(ops.CacheUpdate)
def cache_update(b: Builder, op: ops.CacheUpdate, cache: Value, tokens: Value, starts: Value) -> Replacement:
    """One that may be made in place is left for a later pass, which knows the cache's uses."""
    return None if is_cache(cache) and bounds(tokens.shape[2])[0] else scattered(b, cache, tokens, starts)


def is_cache(x: Value) -> bool:
    """Whether TensorRT's layer takes it."""
    return x.producer is None and x.rank == 4 and x.dtype.is_float and all(isinstance(n, int) for n in x.shape[1:])


def scattered(b: Builder, cache: Value, tokens: Value, starts: Value) -> Value:
    """A cache update that copies the cache."""
    places = b.add(b.reshape(starts, (starts.shape[0], 1, 1, 1)), b.unsqueeze(b.iota(tokens.shape[2], starts.dtype), 1))
    return b.scatter_elements(cache, b.broadcast_to(places, tokens.shape), tokens, 2)
