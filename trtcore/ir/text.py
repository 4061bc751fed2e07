"""The readable form of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from trtcore.ir.graph import Graph, Node, Region, Value
from trtcore.ir.op import unset_attributes

_LONGEST_CONSTANT_SHOWN = 8


def graph_text(graph: Graph) -> str:
    printer = _Printer({value: port.name for value, port in zip(graph.inputs, graph.signature.inputs, strict=True)})
    dims, optimum = graph.interface.dim_sources, graph.interface.optimum
    lines = [f"dim {dim.name}: {dim.describe_range()}, opt {optimum[dim.name]}" for dim in dims]
    lines += [f"guard {guard}" for guard in graph.guards]
    return "\n".join([*lines, *printer.region("graph", graph.body, "")])


class _Printer:
    def __init__(self, names: dict[Value, str]) -> None:
        self._names = names
        self._named_count = len(names)

    def region(self, title: str, region: Region, indent: str) -> Iterator[str]:
        yield f"{indent}{title}({self._definitions(region.parameters)}) {{"
        for node in region.nodes:
            yield f"{indent}  {self._node(node)}"
            for inner in node.regions:
                yield from self.region("region", inner, indent + "    ")
        yield f"{indent}  return {', '.join(map(self._name, region.results))}"
        yield f"{indent}}}"

    def _node(self, node: Node) -> str:
        arguments = list(map(self._name, node.operands))
        hidden = ("kind", *unset_attributes(node.op))
        arguments += [f"{name}={_attribute(value)}" for name, value in node.op.attributes.items() if name not in hidden]
        origin = " ".join(filter(None, (node.location.layer, node.location.op)))
        comment = f"  # {origin}" if origin else ""
        return f"{self._definitions(node.results)} = {node.op.label}({', '.join(arguments)}){comment}"

    def _definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {value.type}" for value in values)

    def _name(self, value: Value) -> str:
        return "%" + self._names.setdefault(value, str(len(self._names) - self._named_count))


def _attribute(value: object) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _LONGEST_CONSTANT_SHOWN else "..."
    return f"[{', '.join(map(_attribute, value))}]" if isinstance(value, tuple) else str(value)
