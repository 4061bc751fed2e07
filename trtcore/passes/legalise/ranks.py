"""Ops on more axes than TensorRT has, as ops on merged axes between reshapes.

Consecutive reshapes merge, so a tensor of high rank is left only where it enters or leaves a graph or a region.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter, as_list
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Node, Op, Region, Shape, Size, TensorType, Value, product, provably_equal
from trtcore.ir.graph import infer_types
from trtcore.ops.elementwise import Elementwise
from trtcore.ops.rules import replace_axis
from trtcore.passes.rewrite.replaying import replayed
from trtcore.target import LIMITS

TOO_MANY_AXES = f"TensorRT's tensors have at most {LIMITS.rank} axes"
AT_A_BORDER = f"{TOO_MANY_AXES} where they enter or leave an engine, a loop or a branch; merge some with a reshape"
_DECOMPOSED = ops.BatchNorm | ops.RmsNorm  # by later rules, into ops that come back here

Runs = list[list[int]]


def merge_axes(graph: Graph) -> Graph:
    """Early, so that no engine is cut off at such a tensor. Legalisation sees to those that it makes itself."""
    return replayed(graph, Rewriter(_MergingBuilder()), if_any=lambda node: _is_beyond([*node.operands, *node.results]))


def nodes_at_borders(graph: Graph) -> set[Node]:
    """Those that give a graph or a region a tensor of too many axes."""
    regions = [graph.body, *(region for node in graph.body.walk() for region in node.regions)]
    handed = [
        *(y for each in regions for y in each.results),
        *(x for n in graph.body.walk() if n.regions for x in n.operands),
    ]
    return {value.producer for value in handed if value.rank > LIMITS.rank and value.producer}


def _is_beyond(tensors: Sequence[Value | TensorType]) -> bool:
    return any(each.rank > LIMITS.rank for each in tensors)


class _MergingBuilder(Builder):
    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if isinstance(op, ops.Reshape) and _is_beyond(operands):
            if (source := operands[0].producer) and isinstance(source.op, ops.Reshape):
                return [self.reshape(source.operands[0], op.shape)]
        elif (
            operands and not regions and _is_beyond([*operands, *(types := infer_types(op, operands, (), self.guards))])
        ):
            with contextlib.suppress(UnsupportedFormError):  # legalisation may decompose it, or else refuses it
                if (merged := with_fewer_axes(self, op, operands, types)) is not None:
                    return as_list(merged)
        return super().emit_all(op, operands, regions)


def with_fewer_axes(b: Builder, op: Op, operands: Sequence[Value], types: Sequence[TensorType]) -> Replacement:
    """None for an op that other rules see to."""
    if isinstance(op, ops.Reshape):
        source = operands[0].producer
        if operands[0].rank > LIMITS.rank and not (source and isinstance(source.op, ops.Reshape)):
            raise UnsupportedFormError(AT_A_BORDER)
        return None
    if isinstance(op, _DECOMPOSED):
        return None
    results = as_list(_merged(b, op, operands, types[0].shape))
    return [b.reshape(result, wanted.shape) for result, wanted in zip(results, types, strict=True)]


def _merged(b: Builder, op: Op, operands: Sequence[Value], shape: Shape) -> Value | list[Value]:
    """The op's results, with the right elements in the right order."""
    x = operands[0]
    match op:
        case ops.Transpose():
            return _transposed(b, x, op.permutation)
        case ops.Broadcast():
            return _broadcast(b, b.with_rank(x, len(shape)), shape)
        case Elementwise() | ops.Activation() | ops.Cast():
            return b.emit(op, *_batches(b, operands, shape, 0))
        case ops.MatMul():
            return b.emit(op, *_batches(b, operands, shape[:-2], 2))
        case ops.Linear():
            return b.emit(op, b.flatten(x, 0, -2), *operands[1:])
        case ops.Reduce():
            return _reduced(b, op, x)
        case ops.Pad():
            return _padded(b, op, *operands)
        case ops.Gather():
            return b.emit(ops.Gather(1), _around(b, x, op.axis), b.flatten(operands[1]))
        case ops.GatherElements() | ops.ScatterElements():
            return _by_elements(b, op, *operands)
        case ops.GatherND() | ops.ScatterND():
            return _by_coordinates(b, op, *operands)
        case ops.LayerNorm():
            rows = b.reshape(x, (product(x.shape[: op.first_axis]), product(x.shape[op.first_axis :])))
            return b.emit(dataclasses.replace(op, first_axis=1), rows, *map(b.flatten, operands[1:]))
        case ops.Concat() | ops.Slice() | ops.Softmax() | ops.CumulativeSum() | ops.TopK() | ops.ArgExtreme():
            return b.emit_all(dataclasses.replace(op, axis=1), [_around(b, each, op.axis) for each in operands])
    raise UnsupportedFormError(TOO_MANY_AXES)


def _around(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))


def _runs(shape: Shape, kind: Callable[[int], Hashable]) -> Runs:
    """Neighbouring axes of one kind, without those of size 1."""
    axes = (axis for axis, size in enumerate(shape) if size != 1)
    return [list(run) for _, run in itertools.groupby(axes, kind)]


def _sizes(shape: Sequence[Size], runs: Runs) -> Shape:
    return tuple(product(shape[axis] for axis in run) for run in runs)


def _transposed(b: Builder, x: Value, permutation: Sequence[int]) -> Value:
    """Each step is one transpose that brings the next few axes into place, with those between them merged."""
    shape = x.shape
    wanted = [axis for axis in permutation if shape[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        # The longest prefix of the wanted order that one transpose can give; the other axes keep their order.
        goals = ([*wanted[:n], *(axis for axis in order if axis not in wanted[:n])] for n in range(len(wanted), 0, -1))
        goal, runs = next((goal, runs) for goal in goals if len(runs := _kept_together(order, goal)) <= LIMITS.rank)
        before = sorted(runs, key=lambda run: order.index(run[0]))
        x, order = b.transpose(b.reshape(x, _sizes(shape, before)), map(before.index, runs)), goal
    return x


def _kept_together(order: Sequence[int], goal: Sequence[int]) -> Runs:
    return [
        [axis for _, axis in run] for _, run in itertools.groupby(enumerate(goal), lambda x: order.index(x[1]) - x[0])
    ]


def _broadcast(b: Builder, x: Value, shape: Shape) -> Value:
    """A few runs of axes stretch at a time. The axes after them stay as they are, and so can merge."""
    sizes = x.shape
    while sizes != shape:
        runs = _runs(shape, [size == 1 for size in sizes].__getitem__)
        rest = [axis for run in runs[LIMITS.rank - 1 :] for axis in run]
        runs = [*runs[: LIMITS.rank - 1], rest]
        grown = tuple(sizes[axis] if axis in rest else size for axis, size in enumerate(shape))
        x, sizes = b.broadcast_to(b.reshape(x, _sizes(sizes, runs)), _sizes(grown, runs)), grown
    return x


def _batches(b: Builder, operands: Sequence[Value], shape: Shape, own_axes: int) -> list[Value]:
    """The operands with the leading axes merged that broadcast alike to `shape`."""
    rank = len(shape)
    aligned = [b.with_rank(x, rank + own_axes) for x in operands]
    runs = _runs(shape, lambda axis: tuple(x.shape[axis] == 1 for x in aligned))
    if len(runs) + own_axes > LIMITS.rank:
        aligned = [x if product(x.shape[:rank]) == 1 else b.broadcast_to(x, shape + x.shape[rank:]) for x in aligned]
        runs = [list(range(rank))]
    return [b.reshape(x, _sizes(x.shape, runs) + x.shape[rank:]) for x in aligned]


def _reduced(b: Builder, op: ops.Reduce, x: Value) -> Value:
    runs = _runs(x.shape, lambda axis: axis in op.axes)
    if len(runs) > LIMITS.rank:
        kept = [axis for axis in range(x.rank) if axis not in op.axes]
        rows = b.reshape(b.transpose(x, [*kept, *op.axes]), _sizes(x.shape, [kept, list(op.axes)]))
        return b.emit(ops.Reduce(op.kind, (1,)), rows)
    axes = tuple(place for place, run in enumerate(runs) if run[0] in op.axes)
    return b.emit(ops.Reduce(op.kind, axes), b.reshape(x, _sizes(x.shape, runs))) if axes else x


def _padded(b: Builder, op: ops.Pad, x: Value, *fill: Value) -> Value:
    for axis, pair in enumerate(op.padding):
        if pair != (0, 0):
            padded = b.emit(ops.Pad(((0, 0), pair, (0, 0)), op.mode), _around(b, x, axis), *fill)
            x = b.reshape(padded, replace_axis(x.shape, axis, padded.shape[1]))
    return x


def _by_elements(b: Builder, op: ops.GatherElements | ops.ScatterElements, x: Value, *others: Value) -> Value:
    for axis, size in enumerate(others[0].shape):
        if axis != op.axis and not provably_equal(size, x.shape[axis]):
            if isinstance(op, ops.ScatterElements):
                raise UnsupportedFormError(f"{TOO_MANY_AXES}; to merge them, the indices must have the data's sizes")
            x = b.narrow(x, axis, 0, size)
    return b.emit(dataclasses.replace(op, axis=1), *(_around(b, each, op.axis) for each in (x, *others)))


def _by_coordinates(b: Builder, op: Op, x: Value, indices: Value, *updates: Value) -> Value:
    depth: Any = indices.shape[-1]
    if depth >= LIMITS.rank:
        raise UnsupportedFormError(f"{TOO_MANY_AXES}, and those that are indexed cannot be merged")
    count, width = product(indices.shape[:-1]), product(x.shape[depth:])
    rows = [b.reshape(each, (count, width)) for each in updates]
    return b.emit(op, b.reshape(x, (*x.shape[:depth], width)), b.reshape(indices, (count, depth)), *rows)
