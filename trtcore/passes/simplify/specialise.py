"""A dynamic graph at one shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Graph, Op, Region, Value


def fix_dims(graph: Graph, dims: Mapping[str, int]) -> Graph:
    """The dims must fit the graph's ranges and guards."""
    copier = _Fixer(dims)
    ports = zip(graph.signature.inputs, graph.inputs, strict=True)
    inputs = [copier.b.input(port.name, x.type.shape_at(dims), x.dtype) for port, x in ports]
    return copier.b.finish(copier.inline(graph.body, *inputs), graph.signature)


class _FixingBuilder(Builder):
    def __init__(self, dims: Mapping[str, int]) -> None:
        super().__init__()
        self._dims = dims

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        return super().emit_all(op.at(self._dims), operands, regions)


class _Fixer(Rewriter):
    def __init__(self, dims: Mapping[str, int]) -> None:
        super().__init__(_FixingBuilder(dims))
        self._dims = dims

    def copy_region(self, region: Region) -> Region:
        types = [x.type.with_shape(x.type.shape_at(self._dims)) for x in region.parameters]
        return self.b.region(types, lambda *arguments: self.inline(region, *arguments))

    copy_meaning = copy_region
