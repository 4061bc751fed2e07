"""Padded forms of the ops that make, rearrange, cut and join tensors."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import DType, Node, Shape, Size, Value, bounds, product, size_max
from trtcore.ops.rules import replace_axis
from trtcore.passes.padding.builder import PaddingBuilder
from trtcore.passes.padding.forms import form
from trtcore.passes.rewrite.idioms import along


@form(ops.Sizes)
def sizes(b: PaddingBuilder, node: Node, op: ops.Sizes) -> Value:
    return b.stack([b.count(size) for size in op.sizes])


@form(ops.Iota)
def iota(b: PaddingBuilder, node: Node, op: ops.Iota) -> Value:
    return b.iota(b.limits.capacity(op.length), op.dtype)


@form(ops.Transpose)
def transpose(b: PaddingBuilder, node: Node, op: ops.Transpose, x: Value) -> Value:
    return b.emit(op, x)


@form(ops.Broadcast)
def broadcast(b: PaddingBuilder, node: Node, op: ops.Broadcast, x: Value) -> Value:
    return b.broadcast_to(b.fit_to(x, node.operands[0].shape, op.shape), b.limits.shape(op.shape))


@form(ops.Reshape)
def reshape(b: PaddingBuilder, node: Node, op: ops.Reshape, x: Value) -> Value:
    """Only the axes between the equal ones at each end matter, and padding on the first of those stays at the end."""
    old, new = ([size for size in shape if size != 1] for shape in (node.operands[0].shape, op.shape))
    front: list[Size] = []
    back: list[Size] = []
    while old and new and old[0] == new[0]:
        front.append(b.limits.capacity(old.pop(0)))
        del new[0]
    while old and new and old[-1] == new[-1]:
        back.insert(0, b.limits.capacity(old.pop()))
        del new[-1]
    before, after = (product(b.limits.shape(tuple(side))) for side in (old, new))
    x = b.reshape(x, (product(front), before, product(back)))
    if b.limits.is_padded(*old[1:], *new[1:]):
        x = b.take(x, _sources(b, tuple(old), tuple(new), after), 1)
    return b.reshape(b.fit(x, replace_axis(x.shape, 1, after)), b.limits.shape(op.shape))


def _sources(b: PaddingBuilder, old: Shape, new: Shape, count: Size) -> Value:
    """For each element of the new padded tensor, its place in the old one."""

    def respaced(index: Value, sizes: list[Value], others: list[Value]) -> Value:
        total, stride = b.constant(0), b.constant(1)
        for size, other in zip(sizes[:0:-1], others[:0:-1], strict=True):
            size = b.maximum(size, 1)
            total, stride = b.add(total, b.multiply(b.remainder(index, size), stride)), b.multiply(stride, other)
            index = b.floor_divide(index, size)
        return b.add(total, b.multiply(index, stride))

    (old_padded, old_true), (new_padded, new_true) = (
        ([b.count(size) for size in b.limits.shape(shape)], [b.count(size) for size in shape]) for shape in (old, new)
    )
    return respaced(respaced(b.iota(count), new_padded, new_true), old_true, old_padded)


@form(ops.Slice)
def narrow(b: PaddingBuilder, node: Node, op: ops.Slice, x: Value) -> Value:
    is_ragged, length = b.limits.is_padded(op.length, node.operands[0].shape[op.axis]), b.limits.capacity(op.length)
    # An empty slice may start anywhere.
    if b.limits.is_padded(op.start) or (is_ragged and (op.step < 0 or bounds(op.start)[0] < 0)):
        return b.take(x, b.add(b.multiply(b.positions(op.length), op.step), b.count(op.start)), op.axis)
    if is_ragged:
        x = b.fit(x, replace_axis(x.shape, op.axis, size_max(op.start + (length - 1) * op.step + 1, 1)))
    return b.narrow(x, op.axis, op.start, length, op.step)


@form(ops.Concat)
def concat(b: PaddingBuilder, node: Node, op: ops.Concat, *parts: Value) -> Value:
    shape, axis = node.results[0].shape, op.axis
    joined = b.concat([b.fit(x, replace_axis(b.limits.shape(shape), axis, x.shape[axis])) for x in parts], axis)
    lengths = [x.shape[axis] for x in node.operands]
    if not b.limits.is_padded(*lengths[:-1]):
        return joined
    sources = places = b.positions(shape[axis])
    end = b.constant(0)
    for length, part in zip(lengths[:-1], parts, strict=False):
        end, gap = b.add(end, b.count(length)), b.subtract(part.shape[axis], b.count(length))
        sources = b.add(sources, b.where(b.less(places, end), 0, gap))
    return b.take(joined, sources, axis)


@form(ops.Pad)
def pad(b: PaddingBuilder, node: Node, op: ops.Pad, x: Value, *fill: Value) -> Value:
    known = list(op.padding)
    for axis, (size, pair) in enumerate(zip(node.operands[0].shape, op.padding, strict=True)):
        if pair == (0, 0) or not b.limits.is_padded(size, *pair):
            continue
        known[axis], last = (0, 0), b.count(size - 1)
        places = b.subtract(b.positions(node.results[0].shape[axis]), b.count(pair[0]))
        is_before, is_after = b.less(places, 0), b.greater(places, last)
        if op.mode == "reflect":
            places = b.where(is_after, b.subtract(b.add(last, last), places), b.unary("abs", places))
        elif op.mode == "wrap":
            turns = b.subtract(b.cast(is_before, DType.INT64), b.cast(is_after, DType.INT64))
            places = b.add(places, b.multiply(turns, b.count(size)))
        x = b.take(x, b.minimum(places, last), axis)
        if fill:
            x = b.where(along(b, b.logical_or(is_before, is_after), axis, x.rank), fill[0], x)
    return b.pad(x, known, op.mode, *fill)
