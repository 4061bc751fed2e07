"""Puts a `segment` node in the place of each engine's nodes, and takes an engine's graph out again."""

from __future__ import annotations

from collections.abc import Callable

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Location, Node, Region, Value, dims_in
from trtcore.ir.trimming import trimming_of
from trtcore.passes.rewrite.extraction import Extract


class Assembler(Rewriter):
    """It runs on a graph that has stand-ins. `engines` then has each one's graph, as `prepare` made it."""

    def __init__(self, prepare: Callable[[Graph], Graph]) -> None:
        super().__init__()
        self.engines: list[Graph] = []
        self._extracts: dict[Node, Extract] = {}
        self._prepare = prepare

    def stand_in(self, part: Extract, location: Location) -> Node:
        node = Node(ops.Segment(-1), tuple(part.inputs), location, (), tuple(part.outputs))
        self._extracts[node] = part
        return node

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (part := self._extracts.get(node)) is None:
            return None
        b, final = self.b, self._prepare(part.graph)
        self.engines.append(final)
        operands = [*operands, *(b.full((dim.size,), False) for dim in part.dims)]

        def run(*arguments: Value) -> list[Value]:
            narrowed = (b.cast(each, wanted.dtype) for each, wanted in zip(arguments, final.inputs, strict=True))
            results = self.inline(final.body, *narrowed)
            return [b.cast(each, port.dtype) for each, port in zip(results, final.signature.outputs, strict=True)]

        results = b.emit_all(ops.Segment(len(self.engines) - 1), operands, [b.region([x.type for x in operands], run)])
        if (trimming := trimming_of(final.signature)) is None:
            return results
        found = (dim for dim in dims_in(*trimming.sizes) if dim not in final.interface.dim_sources)
        return b.emit_all(ops.Trim(trimming, tuple(dim.name for dim in found)), results)


def engine_graph(segment: Node) -> Graph:
    """A segment's region as a graph. All that it takes from outside is constants and sizes."""
    (region,), copier = segment.regions, Rewriter()
    sources = [value.producer for value in region.captures() if value.producer is not None]
    inputs = [copier.b.input(f"input_{place}", x.shape, x.dtype) for place, x in enumerate(region.parameters)]
    return copier.b.finish(copier.inline(Region(region.parameters, [*sources, *region.nodes], region.results), *inputs))
