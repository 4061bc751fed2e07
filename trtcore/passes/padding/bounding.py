"""Gives a bound to each size from data that has none."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Dim, Graph, Node, Op, Region, Size, SymbolicSize, Value
from trtcore.ir.dims import substitute
from trtcore.passes.padding.limits import found_dims


def bound_data_sizes(graph: Graph, most: int) -> Graph:
    if not any(isinstance(node.op, ops.CountUp) and node.op.most is None for node in graph.body.walk()):
        return graph
    return _Bounder(most).run(graph)


class _Bounder(Rewriter):
    """A dim holds its range, so each one that gains a bound is replaced wherever it occurs."""

    opens_kernels = True

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most
        self._bounded: dict[Dim, Size] = {}

    def run(self, graph: Graph) -> Graph:
        inputs = [
            self.b.input(port.name, x.shape, x.dtype)
            for port, x in zip(graph.signature.inputs, graph.inputs, strict=True)
        ]
        outputs = self.inline(graph.body, *inputs)
        for guard in graph.guards:
            self.b.guards.keep(self._within(guard))
        return self.b.finish(outputs, graph.signature)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        op: Op = node.op if isinstance(node.op, ops.Constant) else self._within(node.op)
        if isinstance(op, ops.CountUp) and op.most is None:
            op = ops.CountUp(op.count, self._most, "assumed")
        results = self.b.emit_all(op, operands, list(map(self.copy_region, node.regions)))
        for dim in found_dims(node):
            self._bounded[dim] = _size_in_place_of(dim.size - 1, node.results, results) + 1
        return results

    def copy_region(self, region: Region) -> Region:
        types = [self._within(x.type) for x in region.parameters]
        return self.b.region(types, lambda *arguments: self.inline(region, *arguments))

    def _within(self, item: Any) -> Any:
        if isinstance(item, SymbolicSize):
            return substitute(item, self._bounded)
        if isinstance(item, tuple):
            return tuple(map(self._within, item))
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            names = [field.name for field in dataclasses.fields(item) if field.compare]
            return dataclasses.replace(item, **{name: self._within(getattr(item, name)) for name in names})
        return item


def _size_in_place_of(size: Size, old: Sequence[Value], new: Sequence[Value]) -> Size:
    pairs = (pair for x, y in zip(old, new, strict=True) for pair in zip(x.shape, y.shape, strict=True))
    return next(after for before, after in pairs if before == size)
