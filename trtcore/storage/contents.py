"""All that there is to a compiled model, as the compiler gives it and a file holds it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from trtcore import ops
from trtcore.ir import DType, Graph, Interface
from trtcore.options import BuildOptions
from trtcore.passes.partition import PartitionReport
from trtcore.storage.chain import Built
from trtcore.storage.mapping import MappedFile
from trtcore.storage.scales import Scales
from trtcore.storage.segments import without_engine_graphs


@dataclass(frozen=True)
class Recipe:
    """What it takes to make an engine's final graph again."""

    variants: Mapping[str, bool]  # the speed variants that were chosen
    graph: Graph | None = None  # as it was before them; kept only for hot shapes, and where kernels have been put in
    sites: Mapping[str, str] = field(default_factory=dict)  # what tuning found fastest at each


@dataclass(frozen=True)
class Contents:
    """One engine, or one chain of engines and kernels: a whole model, or a step of a program."""

    plan: Built
    graph: Graph | None
    options: BuildOptions
    precision: DType | str | None
    statics: tuple[Built, ...] = ()
    scales: Scales | None = None
    recipe: Recipe | None = None
    file: MappedFile | None = field(default=None, compare=False, repr=False)  # that its plans and weights lie in
    notes: tuple[str, ...] = ()  # on what tuning found, and on kernels that were left out

    @property
    def engines(self) -> tuple[Contents, ...]:
        return (self,)

    @property
    def interface(self) -> Interface:
        return self.plan.interface

    def lean(self) -> Contents:
        return dataclasses.replace(self, graph=None, recipe=None)


@dataclass(frozen=True)
class ProgramContents:
    """A model of several steps. In `outline`, each engine is a `segment` node, and all else runs outside TensorRT."""

    engines: tuple[Contents, ...]
    outline: Graph
    options: BuildOptions
    precision: DType | str | None
    partition: PartitionReport
    scales: Scales | None = None
    is_lean: bool = False
    file: MappedFile | None = field(default=None, compare=False, repr=False)

    @property
    def graph(self) -> Graph | None:
        return None if self.is_lean else self.outline

    @property
    def interface(self) -> Interface:
        return self.outline.interface

    @property
    def calls_a_framework(self) -> bool:
        return any(isinstance(node.op, ops.Opaque) and node.op.call for node in self.outline.body.walk())

    def lean(self) -> ProgramContents:
        outline = without_engine_graphs(self.outline)
        return dataclasses.replace(self, engines=tuple(x.lean() for x in self.engines), outline=outline, is_lean=True)
