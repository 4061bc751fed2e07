"""Costs per op, per module and in total."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from trtcore import ops
from trtcore.cost import traffic
from trtcore.errors import InputError
from trtcore.ir import Graph, Node, Op, Region, Size, TensorType, Value, dims_in, resolve

Number = TypeVar("Number", int, Size)


@dataclass(frozen=True)
class Totals(Generic[Number]):
    flops: Number
    macs: Number
    matrix_flops: Number
    bytes_moved: Number
    parameters: Number

    @classmethod
    def sum(cls, parts: Iterable[Totals[Number]]) -> Totals[Number]:
        listed = list(parts)
        return cls(*(sum(getattr(part, field.name) for part in listed) for field in dataclasses.fields(Totals)))


@dataclass(frozen=True)
class OpCost(Generic[Number]):
    """`totals` covers all `runs` of the node. In a loop of unknown length, those are the runs of one trip."""

    node: Node
    totals: Totals[Number]
    runs: Number
    is_per_trip: bool
    is_folded: bool  # it depends on weights alone, and so is computed at the build

    @property
    def name(self) -> str:
        return self.node.location.op or self.node.op.label


def intensity(totals: Totals[int]) -> float:
    """FLOPs per byte."""
    return totals.flops / totals.bytes_moved if totals.bytes_moved else 0.0


class CostReport:
    """The figures at one set of sizes. By default a dim is at its optimum, or if it depends on data, at its limit."""

    def __init__(self, graph: Graph, dims: Mapping[str, int] | None = None) -> None:
        self.graph = graph
        self.dims = graph.interface.optimum | dict(dims or {})
        self._concrete = functools.cache(self._concrete_type)
        self._fixed: set[Value] = set()
        self._sizes: dict[Value, int] = {}
        self._shares = _parameter_shares(graph)
        # The kernel node that each node of a meaning belongs to. It has their traffic, and they have its arithmetic.
        kernels = (node for node in graph.body.walk() if isinstance(node.op, ops.Kernel))
        self.meant_by = {each: node for node in kernels for meaning in node.regions for each in meaning.walk()}
        self.uncosted: list[Node] = []  # refused ops, kernels with no meaning, and ops of a size with no limit
        self.ops: list[OpCost[int]] = list(self._costs(graph.body, 1, False))
        self.totals = Totals.sum(each.totals for each in self.ops)
        self.flops, self.macs, self.matrix_flops, self.bytes_moved, self.parameters = dataclasses.astuple(self.totals)
        self.intensity = intensity(self.totals)

    def at(self, dims: Mapping[str, int] | None = None, /, **more: int) -> CostReport:
        """The report at other sizes, which may lie outside the ranges."""
        wanted, known = {**(dims or {}), **more}, {dim.name: dim for dim in self.graph.interface.dim_sources}
        for name, size in wanted.items():
            if name not in known or not isinstance(size, int) or size < 1 or size % known[name].multiple_of:
                raise InputError(f"{name}={size!r} is no size for any of the dims {list(known.values())}")
        for guard in self.graph.interface.input_guards:
            if not guard.holds(self.dims | wanted):
                raise InputError(f"the model cannot take {wanted}: it needs {guard}")
        return CostReport(self.graph, self.dims | wanted)

    @functools.cached_property
    def symbolic(self) -> Totals[Size]:
        """The totals as expressions over the dims."""
        runs: dict[Node, Size] = dict(_symbolic_runs(self.graph.body, 1))
        return Totals.sum(
            self._totals(node, node.op, [x.type for x in (*node.operands, *node.results)], _symbolic_bytes, runs[node])
            for node in (each.node for each in self.ops)
        )

    @functools.cached_property
    def peak_memory(self) -> int:
        """Bytes of inputs, outputs and what lies between, with no fusion and no weights."""
        return traffic.peak_memory(self.graph.body, self._fixed, self.bytes_of, self.graph.inputs)

    @property
    def is_per_trip(self) -> bool:
        return any(each.is_per_trip for each in self.ops)

    def by_op(self) -> dict[str, Totals[int]]:
        return self._grouped(lambda each: [each.name])

    def by_module(self) -> dict[str, Totals[int]]:
        """Each module with all inside it; "" is the whole model."""
        return self._grouped(lambda each: module_paths(each.node.location.layer))

    def bytes_of(self, value: Value) -> int:
        if value not in self._sizes:
            tensor = self._concrete(value.type)
            self._sizes[value] = 0 if tensor is None else resolve(tensor.element_count, {}) * tensor.dtype.itemsize
        return self._sizes[value]

    def __repr__(self) -> str:
        return f"<CostReport {self.flops:,} FLOPs, {self.bytes_moved:,} bytes moved, {self.parameters:,} parameters>"

    def _grouped(self, keys: Callable[[OpCost[int]], list[str]]) -> dict[str, Totals[int]]:
        groups = defaultdict(list)
        for each in self.ops:
            for key in keys(each):
                groups[key].append(each.totals)
        return {key: Totals.sum(parts) for key, parts in groups.items()}

    def _concrete_type(self, tensor: TensorType) -> TensorType | None:
        for dim in dims_in(*tensor.shape):
            if dim.name not in self.dims:
                if dim.max is None:
                    return None
                self.dims[dim.name] = dim.max
        return tensor.with_shape(tensor.shape_at(self.dims))

    def _costs(self, region: Region, runs: int, is_per_trip: bool) -> Iterator[OpCost[int]]:
        for node in traffic.live_nodes(region):
            sizes = node.op.symbolic_sizes
            is_folded = not (node.regions or sizes or isinstance(node.op, ops.Kernel)) and self._fixed.issuperset(
                node.operands
            )
            self._fixed.update(node.results if is_folded else ())
            if traffic.is_weight(node):
                continue
            known = [self._concrete(value.type) for value in (*node.operands, *node.results)]
            needs = dims_in(*sizes) if sizes else []
            if isinstance(node.op, ops.Opaque) or not all(known) or any(dim.name not in self.dims for dim in needs):
                self.uncosted.append(node)
                continue
            if isinstance(node.op, ops.Kernel) and not node.regions:
                self.uncosted.append(node)  # its traffic still counts
            op = node.op.at(self.dims) if sizes else node.op
            totals = self._totals(node, op, known, self.bytes_of, runs)
            yield OpCost(node, totals, runs, is_per_trip, is_folded)
            if isinstance(op, ops.If):
                branches = [list(self._costs(inner, runs, is_per_trip)) for inner in node.regions]
                yield from max(branches, key=lambda branch: sum(each.totals.flops for each in branch))
            else:
                trips = getattr(op, "trips", 1)
                for inner in node.regions:
                    yield from self._costs(inner, runs * (1 if trips is None else trips), is_per_trip or trips is None)

    def _totals(self, node: Node, op: Op, types: Sequence[Any], size_of: traffic.SizeOf, runs: Any) -> Totals[Any]:
        """`types` has those of the operands, then of the results."""
        cost = op.cost(types[: len(node.operands)], types[len(node.operands) :])
        moved = (
            0 if node in self.meant_by or self._fixed.issuperset(node.results) else traffic.bytes_moved(node, size_of)
        )
        return Totals(
            cost.flops * runs, cost.macs * runs, cost.matrix_flops * runs, moved * runs, self._shares.get(node, 0)
        )


def module_paths(layer: str) -> list[str]:
    """The modules that hold a layer, from the outermost, and the layer itself."""
    ends = [place for place, letter in enumerate(layer) if letter in "./"]
    return list(dict.fromkeys(["", *(layer[:end] for end in ends), layer]))


def _symbolic_bytes(value: Value) -> Size:
    return value.type.element_count * value.dtype.itemsize


def _symbolic_runs(region: Region, runs: Size) -> Iterator[tuple[Node, Size]]:
    for node in region.nodes:
        yield node, runs
        trips = getattr(node.op, "trips", None)
        for inner in node.regions:
            yield from _symbolic_runs(inner, runs if trips is None else runs * trips)


def _parameter_shares(graph: Graph) -> dict[Node, int]:
    """A parameter belongs to the first node that uses it. Batch statistics are none, however they are stored."""
    shares: dict[Node, int] = defaultdict(int)
    seen: set[Value] = set()
    for node in Region(nodes=traffic.live_nodes(graph.body)).walk():
        for place, value in enumerate(node.operands):
            is_statistic = isinstance(node.op, ops.BatchNorm) and place in (1, 2)
            if value not in seen and ops.is_parameter(value) and not is_statistic:
                seen.add(value)
                shares[node] += resolve(value.type.element_count, {})
    return shares
