"""Leaves two kinds of loop: counted ones, and while loops that have only states."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import DType, Node, Value
from trtcore.passes.rewriter import Replacement, Rewriter


class WhileLoopSimplifier(Rewriter):
    """TensorRT leaves the unfilled part of a scan undefined, so a loop that may stop early fills its own."""

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Loop) or node.op.trips is None or len(node.regions) == 1:
            return None
        b, op, trips = self.b, node.op, node.op.trips
        body, condition = node.regions
        count = len(operands) - len(op.iterators)

        def place(trip: Value, reverse: bool) -> Value:
            return b.subtract(trips - 1, trip) if reverse else trip

        def step(trip: Value, *states: Value) -> list[Value]:
            sequences = zip(operands[count:], op.iterators, strict=True)
            items = [b.gather(x, place(trip, reverse), axis) for x, (axis, reverse) in sequences]
            results = self.inline(body, *states[:count], *items)
            scans = [
                b.index_put(scan, [*[None] * axis, place(trip, reverse)], item)
                for scan, item, (axis, reverse, _) in zip(states[count:], results[count:], op.scans, strict=True)
            ]
            return [b.add(trip, 1), *results[:count], *scans]

        def goes_on(trip: Value, *states: Value) -> Value:
            return b.logical_and(b.less(trip, trips), self.inline(condition, *states[:count])[0])

        blank_scans = [b.full(scan.shape, 0, scan.dtype) for scan in node.results[count:]]
        return b.loop(step, [b.constant(0, DType.INT32), *operands[:count], *blank_scans], condition=goes_on)[1:]
