"""Slice pushdown: where one position of a sequence is used, as of a class token, the layers before compute only it."""

from __future__ import annotations

from typing import NamedTuple

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Shape, Size, Value, product, provably_equal
from trtcore.ops.rules import replace_axis


class _Position(NamedTuple):
    """`x.reshape(-1, length, inner)[:, place]`, which a reshape of x does not change."""

    length: Size
    inner: Size
    place: Size

    def axis_in(self, shape: Shape) -> int | None:
        fitting = (axis for axis in range(len(shape)) if provably_equal(product(shape[axis + 1 :]), self.inner))
        return next((axis for axis in fitting if provably_equal(shape[axis] % self.length, 0)), None)


_Needs = list[_Position | None]  # of each operand; None is all of it


def drop_unused_positions(graph: Graph) -> Graph:
    wanted: dict[Value, _Position | None] = dict.fromkeys(graph.outputs)
    narrowed: dict[Node, _Needs] = {}
    for node in reversed(graph.nodes):
        position = wanted.get(node.results[0]) if len(node.results) == 1 else None
        if needs := _selected(node) or (position and _needs(node, position)):
            narrowed[node] = needs
        for value, need in zip(node.operands, needs, strict=True) if needs else ((x, None) for x in node.reads()):
            wanted[value] = need if wanted.get(value, need) == need else None
    saves_work = any(isinstance(node.op, ops.Linear | ops.MatMul) for node in narrowed)
    return _Narrower(wanted, narrowed).run(graph) if saves_work else graph


def _selected(node: Node) -> _Needs | None:
    if not isinstance(node.op, ops.Slice) or node.op.length != 1 or 0 in (shape := node.operands[0].shape):
        return None
    position = _Position(shape[node.op.axis], product(shape[node.op.axis + 1 :]), node.op.start)
    return [position] if position.length != 1 and position.axis_in(shape) == node.op.axis else None


def _needs(node: Node, position: _Position) -> _Needs | None:
    """What it takes to compute that position of the result, unless the op mixes positions."""
    shape = node.results[0].shape
    if (axis := position.axis_in(shape)) is None or reads_rounded(node):
        return None
    if isinstance(node.op, ops.Reshape):
        return None if position.axis_in(node.operands[0].shape) is None else [position]
    is_elementwise = isinstance(node.op, ops.Elementwise | ops.Cast)
    if not is_elementwise and not keeps_positions_apart(node, axis):
        return None
    needs: _Needs = [None] * len(node.operands)
    for number, x in enumerate(node.operands if is_elementwise else node.operands[:1]):
        own_axis = axis + x.rank - len(shape)
        if own_axis >= 0 and x.shape[own_axis] != 1:
            need = needs[number] = position._replace(inner=product(x.shape[own_axis + 1 :]))
            if need.axis_in(x.shape) != own_axis or x.shape[own_axis] != shape[axis]:
                return None
    return needs


def keeps_positions_apart(node: Node, axis: int) -> bool:
    """Whether each position along the axis follows from the same one of the first operand."""
    match node.op:
        case ops.Linear() | ops.MatMul(transpose_a=False):
            return axis < node.results[0].rank - 1 and node.operands[1].rank == 2
        case ops.LayerNorm(first_axis=first) | ops.RmsNorm(first_axis=first):
            return axis < first
        case ops.Reduce(axes=axes):
            return axis not in axes
        case ops.Softmax(axis=along):
            return axis != along
    return False


def reads_rounded(node: Node) -> bool:
    """A step between the rounding of its input and a layer would cost the layer its 8-bit kernel."""
    source = node.operands[0].producer if node.operands else None
    return source is not None and isinstance(source.op, ops.QuantizeDequantize)


class _Narrower(Rewriter):
    def __init__(self, wanted: dict[Value, _Position | None], narrowed: dict[Node, _Needs]) -> None:
        super().__init__()
        self._wanted, self._narrowed = wanted, narrowed

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node not in self._narrowed:
            return None
        operands = [
            new if need is None or self._is_narrow(old) else _taken(self.b, new, need)
            for new, old, need in zip(operands, node.operands, self._narrowed[node], strict=True)
        ]
        result = node.results[0]
        if isinstance(node.op, ops.Slice):
            return self.b.reshape(operands[0], result.shape)
        if isinstance(node.op, ops.Reshape) and (position := self._wanted[result]):
            return self.b.reshape(operands[0], _narrow_shape(result.shape, position)[1])
        return self.copy(node, operands)

    def _is_narrow(self, old: Value) -> bool:
        return old.producer in self._narrowed and not isinstance(old.producer.op, ops.Slice)


def _narrow_shape(shape: Shape, position: _Position) -> tuple[int, Shape]:
    axis = position.axis_in(shape)
    assert axis is not None
    return axis, replace_axis(shape, axis, shape[axis] // position.length)


def _taken(b: Builder, x: Value, position: _Position) -> Value:
    axis, shape = _narrow_shape(x.shape, position)
    if shape[axis] == 1:
        return b.narrow(x, axis, position.place, 1)
    apart = b.reshape(x, (*shape[: axis + 1], position.length, *shape[axis + 1 :]))
    return b.reshape(b.narrow(apart, axis + 1, position.place, 1), shape)
