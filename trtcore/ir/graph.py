"""Values, nodes, regions and graphs: typed SSA."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trtcore.errors import GraphError
from trtcore.ir.dims import Shape
from trtcore.ir.dtypes import DType
from trtcore.ir.guards import Guard, Guards
from trtcore.ir.interface import Interface
from trtcore.ir.op import Op
from trtcore.ir.signature import Signature
from trtcore.ir.types import Location, TensorType


@dataclass(eq=False, repr=False)
class Value:
    """A tensor, defined once: by a node, or as a parameter of a region."""

    type: TensorType
    producer: Node | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


@dataclass(eq=False, repr=False)
class Node:
    op: Op
    operands: tuple[Value, ...]
    location: Location
    regions: tuple[Region, ...] = ()
    results: tuple[Value, ...] = ()

    def reads(self) -> list[Value]:
        """The operands, and the outer values that the node's regions use."""
        return [*self.operands, *(value for region in self.regions for value in region.captures())]

    def __str__(self) -> str:
        return f"{self.op.label} from {self.location}" if str(self.location) else self.op.label


@dataclass(eq=False, repr=False)
class Region:
    """Nodes in the order they run. They may use any value of the regions around this one."""

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested regions included."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def captures(self) -> list[Value]:
        """The outer values used inside, each once."""
        defined = {*self.parameters, *(result for node in self.nodes for result in node.results)}
        used = [*(value for node in self.nodes for value in node.reads()), *self.results]
        return [value for value in dict.fromkeys(used) if value not in defined]


@dataclass(eq=False, repr=False)
class Graph:
    """A pure function of flat tensors. Its signature says how a call's arguments and results map onto them.

    An imported graph has the source's `names` for its values, with None for a refused one. Passes and files drop them.
    """

    body: Region
    signature: Signature
    guards: tuple[Guard, ...] = ()
    names: Mapping[str, tuple[Value | None, ...]] | None = None

    @property
    def inputs(self) -> list[Value]:
        return self.body.parameters

    @property
    def outputs(self) -> list[Value]:
        return self.body.results

    @property
    def nodes(self) -> list[Node]:
        return self.body.nodes

    @functools.cached_property
    def interface(self) -> Interface:
        inputs, outputs = (tuple(value.type for value in values) for values in (self.inputs, self.outputs))
        return Interface(self.signature, inputs, outputs, self.guards)

    def __str__(self) -> str:
        from trtcore.ir.text import graph_text

        return graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.interface}, {len(self.nodes)} nodes>"


def infer_types(op: Op, operands: Sequence[Value], regions: Sequence[Region], guards: Guards) -> list[TensorType]:
    types = [operand.type for operand in operands]
    try:
        inferred = op.infer(regions, guards, *types) if regions else op.infer(guards, *types)
    except GraphError as error:
        raise GraphError(f"{op.label}({', '.join(map(str, types))}): {error}") from None
    return [inferred] if isinstance(inferred, TensorType) else list(inferred)
