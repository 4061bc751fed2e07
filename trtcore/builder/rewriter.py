"""A pass replays a graph through a builder, so every node that it makes is type-checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from trtcore import ops
from trtcore.builder.whole import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Graph, Node, Region, Value

Replacement: TypeAlias = Value | Sequence[Value] | None


class Rewriter:
    """Copies a graph. A pass overrides `replace`, and the dtype methods if it changes types."""

    opens_kernels = False  # whether `replace` is asked about kernel nodes

    def __init__(self, builder: Builder | None = None) -> None:
        self.b = builder or Builder()
        self._new: dict[Value, Value] = {}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        """What stands for the node's results in the new graph, or None to copy the node."""
        return None

    def port_dtype(self, dtype: DType) -> DType:
        """The new dtype of a graph's input or output."""
        return dtype

    def region_dtype(self, dtype: DType) -> DType:
        """The new dtype of a value that enters or leaves a region."""
        return dtype

    def run(self, graph: Graph) -> Graph:
        for guard in graph.guards:
            self.b.guards.keep(guard)
        ports = zip(graph.signature.inputs, graph.inputs, strict=True)
        inputs = [self.b.input(port.name, value.shape, self.port_dtype(value.dtype)) for port, value in ports]
        outputs = self._converted(self.inline(graph.body, *inputs), graph.outputs, self.port_dtype)
        return self.b.finish(outputs, graph.signature)

    def inline(self, region: Region, *arguments: Value) -> list[Value]:
        """Rewrite an old region's nodes at the builder's current place."""
        self._new.update(zip(region.parameters, arguments, strict=True))
        for node in region.nodes:
            operands = [self._new[value] for value in node.operands]
            with self.b.at(node.location):
                self._new.update(zip(node.results, self._rewritten(node, operands), strict=True))
        return [self._new[value] for value in region.results]

    def copy(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        if node.regions:
            operands = self._converted(operands, node.operands, self.region_dtype)
        return self.b.emit_all(node.op, operands, [self.copy_region(region) for region in node.regions])

    def copy_region(self, region: Region) -> Region:
        def build(*arguments: Value) -> list[Value]:
            return self._converted(self.inline(region, *arguments), region.results, self.region_dtype)

        return self.b.region(
            [value.type.with_dtype(self.region_dtype(value.dtype)) for value in region.parameters], build
        )

    def copy_meaning(self, region: Region) -> Region:
        """A kernel's region, as it is. It gets constants of its own, since this pass may have changed the graph's."""
        copier = Rewriter(self.b)
        copier.inline(Region(nodes=[value.producer for value in region.captures() if value.producer is not None]))
        return copier.copy_region(region)

    def _rewritten(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if isinstance(node.op, ops.Kernel) and not self.opens_kernels:
            return self._sealed(node, operands)
        try:
            replacement = self.replace(node, operands)
            return self.copy(node, operands) if replacement is None else as_list(replacement)
        except UnsupportedFormError as refusal:
            name = node.location.op or node.op.label
            return self.b.opaque(name, str(refusal), operands, [value.type for value in node.results])

    def _sealed(self, kernel: Node, operands: list[Value]) -> list[Value]:
        """Its code is fixed, and so are its types and its meaning."""
        operands = self._converted(operands, kernel.operands, lambda dtype: dtype)
        results = self.b.emit_all(kernel.op, operands, list(map(self.copy_meaning, kernel.regions)))
        return self._converted(results, kernel.results, self.region_dtype)

    def _converted(self, new: Sequence[Value], old: Sequence[Value], retype: Callable[[DType], DType]) -> list[Value]:
        return [self.b.cast(value, retype(original.dtype)) for value, original in zip(new, old, strict=True)]


def as_list(values: Value | Sequence[Value]) -> list[Value]:
    return [values] if isinstance(values, Value) else list(values)
