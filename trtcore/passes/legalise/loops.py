"""Leaves counted loops, and while loops that have only states."""

from __future__ import annotations

from collections.abc import Container

from trtcore import ops
from trtcore.builder import Iterate, Scan
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Graph, Node, Value
from trtcore.passes.legalise.ranks import AT_A_BORDER, nodes_at_borders
from trtcore.passes.legalise.resampling import resize_by_gathers
from trtcore.passes.precision.resolution import MOST_COORDINATES
from trtcore.target import Workaround


class LoopLegaliser(Rewriter):
    _too_many_axes: Container[Node] = ()
    _after_loops: Container[Node] = ()
    _in_loops: Container[Node] = ()

    def run(self, graph: Graph) -> Graph:
        self._too_many_axes = nodes_at_borders(graph)
        self._after_loops = _in_or_after_loops(graph)
        loops = (node for node in graph.body.walk() if isinstance(node.op, ops.Loop))
        self._in_loops = {node for loop in loops for node in loop.regions[0].walk()}
        return super().run(graph)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node in self._too_many_axes:
            raise UnsupportedFormError(AT_A_BORDER)
        if isinstance(node.op, ops.Resize) and node in self._after_loops and not node.results[0].type.is_static:
            # TensorRT fails to build its own layer there.
            return self.b.cast(resize_by_gathers(self.b, node.op, *operands), operands[0].dtype)
        if isinstance(node.op, ops.MatMul | ops.Linear) and node in self._in_loops:
            return self._kept_as_a_layer(node, *operands)
        if not isinstance(node.op, ops.Loop):
            return None
        count = len(operands) - len(node.op.iterators)
        if len(node.regions) == 2:
            return self._while_loop(node, node.op, operands[:count], operands[count:])
        return self._counted_loop(node, node.op, operands[:count], operands[count:]) if count > 1 else None

    def _kept_as_a_layer(self, node: Node, x: Value, y: Value, *bias: Value) -> Replacement:
        """A matmul of few terms would become a sum, which TensorRT computes anew for each reader in each later trip."""
        op = node.op if isinstance(node.op, ops.MatMul) else ops.MatMul(transpose_b=True)
        if x.dtype is not DType.FLOAT32 or x.shape[-1 - op.transpose_a] not in range(2, MOST_COORDINATES + 1):
            return None
        zeros = (0, MOST_COORDINATES)
        left = self.b.pad(x, [zeros] + [(0, 0)] * op.transpose_a)
        return self.copy(node, [left, self.b.pad(y, [zeros] + [(0, 0)] * (not op.transpose_b)), *bias])

    def _counted_loop(self, node: Node, op: ops.Loop, initial: list[Value], sequences: list[Value]) -> list[Value]:
        def step(trip: Value, *values: Value) -> list[Value]:
            return [self.b.add(trip, 1), *self._body(node, trip, values[: len(initial)], values[len(initial) :])]

        iterate = [Iterate(x, *iterator) for x, iterator in zip(sequences, op.iterators, strict=True)]
        scans = [Scan(axis, reverse) for axis, reverse, _ in op.scans]
        first_trip = self.b.constant(0, DType.INT32)
        return self.b.loop(step, [first_trip, *initial], trips=op.trips, iterate=iterate, scans=scans)[1:]

    def _while_loop(self, node: Node, op: ops.Loop, initial: list[Value], sequences: list[Value]) -> list[Value]:
        """TensorRT leaves the unfilled part of a scan undefined, so a loop that may stop early fills its own."""
        b, count = self.b, len(initial)

        def place(trip: Value, reverse: bool) -> Value:
            assert op.trips is not None
            return b.subtract(op.trips - 1, trip) if reverse else trip

        def step(trip: Value, *states: Value) -> list[Value]:
            iterators = zip(sequences, op.iterators, strict=True)
            items = tuple(b.gather(x, place(trip, reverse), axis) for x, (axis, reverse) in iterators)
            results = self._body(node, trip, states[:count], items)
            scans = [
                b.index_put(scan, [*[None] * axis, place(trip, reverse)], item)
                for scan, item, (axis, reverse, _) in zip(states[count:], results[count:], op.scans, strict=True)
            ]
            return [b.add(trip, 1), *results[:count], *scans]

        def goes_on(trip: Value, *states: Value) -> Value:
            (wanted,) = self.inline(node.regions[1], *states[:count])
            return wanted if op.trips is None else b.logical_and(b.less(trip, op.trips), wanted)

        blank_scans = [b.full(scan.shape, 0, scan.dtype) for scan in node.results[count:]]
        return b.loop(step, [b.constant(0, DType.INT64), *initial, *blank_scans], condition=goes_on)[1:]

    def _body(self, node: Node, trip: Value, states: tuple[Value, ...], items: tuple[Value, ...]) -> list[Value]:
        """TensorRT updates states one after another, so one that is merely another's old value comes out wrong.

        A choice that it cannot see through gives each next state memory of its own.
        """
        results = self.inline(node.regions[0], *states, *items)
        if not Workaround.SWAPPED_STATES.is_needed:
            return results
        always = self.b.greater(trip, -1)
        copies = [self.b.where(always, result, state) for result, state in zip(results, states, strict=False)]
        return [*copies, *results[len(states) :]]


def _in_or_after_loops(graph: Graph) -> set[Node]:
    nodes: set[Node] = set()
    for node in graph.nodes:
        inner = [node, *(each for region in node.regions for each in region.walk())]
        if any(isinstance(each.op, ops.Loop) for each in inner) or any(x.producer in nodes for x in node.reads()):
            nodes.update(inner)
    return nodes
