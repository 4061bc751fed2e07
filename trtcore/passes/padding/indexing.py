"""Padded forms of the ops that find sizes, and of reads and writes through indices."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.indexing import from_the_front
from trtcore.ir import DType, Node, Shape, Size, Value, dims_in, product, resolve, size_max
from trtcore.ops.rules import replace_axis
from trtcore.passes.padding.builder import PaddingBuilder
from trtcore.passes.padding.forms import form


@form(ops.CountUp)
def count_up(b: PaddingBuilder, node: Node, op: ops.CountUp, count: Value) -> Value:
    assert op.most is not None
    (size,), clamped = node.results[0].shape, count
    if op.basis != "proved" or b.is_taken is not None:
        clamped = b.clamp(count, 0, b.count(op.most))
    if op.basis != "proved":
        b.fail_if(b.not_equal(clamped, count), f"{op.problem} ({node})")
    b.counts[size] = clamped
    return b.positions(size)


@form(ops.NonZero)
def nonzero(b: PaddingBuilder, node: Node, op: ops.NonZero, mask: Value) -> Value:
    """Each true element writes its position to its rank among them, and all the others to one spare place."""
    size, total = node.results[0].shape[0], product(mask.shape)
    if size == 0:
        return b.full(node.results[0].shape, 0)
    flat = b.flatten(b.masked(mask, node.operands[0].shape, False))
    ranks = b.cumulative_sum(b.cast(flat, DType.INT32), 0)
    b.counts[size] = b.cast(b.select(ranks, 0, total - 1), DType.INT64)
    targets = b.where(flat, ranks, 0)
    places = b.scatter_elements(b.full((total + 1,), 0, DType.INT32), targets, b.iota(total, DType.INT32), 0)
    places, columns = b.cast(b.narrow(places, 0, 1, total), DType.INT64), list[Value]()
    for length in mask.shape[:0:-1]:
        columns.insert(0, b.remainder(places, length))
        places = b.floor_divide(places, length)
    return b.stack([places, *columns], 1)


@form(ops.Trim)
def trim(b: PaddingBuilder, node: Node, op: ops.Trim, *operands: Value) -> list[Value]:
    """In a program that is compiled again."""
    for place, size in enumerate(op.trimming.sizes):
        if {dim.name for dim in dims_in(size)} & {*op.names}:
            b.counts[size] = b.select(operands[-1], 0, place)
    for number, problem in enumerate(op.trimming.failures, 1):
        b.fail_if(b.equal(b.select(operands[-1], 0, -1), number), problem)
    return list(operands[:-1])


@form(ops.Gather)
def gather(b: PaddingBuilder, node: Node, op: ops.Gather, x: Value, indices: Value) -> Value:
    data, old = node.operands
    if (
        old.producer is not None
        and isinstance(old.producer.op, ops.CountUp)
        and old.producer.op.most == data.shape[op.axis]
    ):
        return x
    return b.gather(x, b.harmless(_from_the_true_end(b, indices, data.shape[op.axis]), old.shape, 0), op.axis)


@form(ops.GatherElements)
def gather_elements(b: PaddingBuilder, node: Node, op: ops.GatherElements, x: Value, indices: Value) -> Value:
    data, old = node.operands
    x = b.fit(x, replace_axis(indices.shape, op.axis, x.shape[op.axis]))
    return b.emit(op, x, b.harmless(_from_the_true_end(b, indices, data.shape[op.axis]), old.shape, 0))


@form(ops.GatherND)
def gather_nd(b: PaddingBuilder, node: Node, op: ops.GatherND, x: Value, indices: Value) -> Value:
    data, old = node.operands
    return b.emit(op, x, b.harmless(_coordinates(b, indices, data.shape), old.shape, 0))


@form(ops.ScatterElements)
def scatter_elements(
    b: PaddingBuilder, node: Node, op: ops.ScatterElements, x: Value, indices: Value, updates: Value
) -> Value:
    """The padding of the updates goes to a spare place."""
    (data, old, _), length = node.operands, x.shape[op.axis]
    indices = b.harmless(_from_the_true_end(b, indices, data.shape[op.axis], always=True), old.shape, length)
    room = b.fit(x, replace_axis(tuple(map(size_max, x.shape, indices.shape)), op.axis, length + 1))
    return b.emit(op, room, indices, b.fit(updates, indices.shape))


@form(ops.ScatterND)
def scatter_nd(b: PaddingBuilder, node: Node, op: ops.ScatterND, x: Value, indices: Value, updates: Value) -> Value:
    (data, old, _), depth = node.operands, resolve(indices.shape[-1], {})
    spare = b.sizes((x.shape[0], *[0] * (depth - 1)))
    indices = b.harmless(_coordinates(b, indices, data.shape, always=True), old.shape, spare)
    updates = b.fit(updates, (*indices.shape[:-1], *x.shape[depth:]))
    return b.emit(op, b.fit(x, replace_axis(x.shape, 0, x.shape[0] + 1)), indices, updates)


@form(ops.ScatterReduce)
def scatter_reduce(
    b: PaddingBuilder, node: Node, op: ops.ScatterReduce, x: Value, indices: Value, updates: Value
) -> Value:
    data, old, _ = node.operands
    shape, size = replace_axis(data.shape, op.axis, old.shape[op.axis]), data.shape[op.axis]
    if b.limits.is_padded(size):
        indices = b.where(b.equal(indices, b.count(size)), x.shape[op.axis], _from_the_true_end(b, indices, size))
    indices = b.fit_to(b.harmless(indices, old.shape, x.shape[op.axis]), old.shape, shape)
    return b.emit(op, x, indices, b.fit(updates, b.limits.shape(shape)))


def _from_the_true_end(b: PaddingBuilder, indices: Value, size: Size, always: bool = False) -> Value:
    """A negative index counts from the true end."""
    if not always and not b.limits.is_padded(size):
        return indices
    return from_the_front(b, indices, b.cast(b.count(size), indices.dtype))


def _coordinates(b: PaddingBuilder, indices: Value, shape: Shape, always: bool = False) -> Value:
    sizes = shape[: resolve(indices.shape[-1], {})]
    if not always and not b.limits.is_padded(*sizes):
        return indices
    ends = b.cast(b.stack([b.count(size) for size in sizes]), indices.dtype)
    return from_the_front(b, indices, ends)
