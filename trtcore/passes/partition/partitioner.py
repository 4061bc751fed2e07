"""Divides a graph into engines and what has to run outside them."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from trtcore import ops
from trtcore.errors import UnsupportedOp
from trtcore.ir import Dim, Graph, Guard, Node, Region, Value, dims_in, resolve
from trtcore.options import MAX_DATA_SIZE
from trtcore.passes.legalise import legalise
from trtcore.passes.padding.bounding import bound_data_sizes
from trtcore.passes.padding.limits import found_dims
from trtcore.passes.padding.padder import pad_to_bounds
from trtcore.passes.padding.reads import dims_to_read
from trtcore.passes.pipeline import copy_constants
from trtcore.passes.rewrite.assembly import Assembler
from trtcore.passes.rewrite.extraction import Extract, dims_used, extract, is_source, with_sources
from trtcore.passes.simplify.dead_code import remove_dead_code

# NumPy does this much in about the time that a call of an engine takes.
_LEAST_WORK = 4096


@dataclass(frozen=True)
class Part:
    """`flops` is at the optimum sizes, and None outside an engine. `causes` says why a part is outside."""

    in_engine: bool
    op_counts: dict[str, int]
    flops: int | None
    causes: tuple[UnsupportedOp, ...] = ()

    def __str__(self) -> str:
        heading = f"engine, {self.flops:,} FLOPs" if self.in_engine else "outside TensorRT"
        listed = ", ".join(f"{count} {name}" for name, count in self.op_counts.items())
        return "\n".join([f"{heading}: {listed}", *map(str, self.causes)])


@dataclass(frozen=True)
class PartitionReport:
    """The parts, in the order that they run."""

    parts: tuple[Part, ...]

    @property
    def engine_count(self) -> int:
        return sum(part.in_engine for part in self.parts)

    @property
    def is_whole(self) -> bool:
        return [part.in_engine for part in self.parts] == [True]

    def __str__(self) -> str:
        return "\n".join(f"{number}. {part}" for number, part in enumerate(self.parts, 1))


class Partition:
    """The stages of a graph. Each of `cuts` starts a new engine, where it would else share one with earlier nodes.

    So does a size from data that is read. With no `fallback`, nothing goes outside TensorRT.
    """

    def __init__(
        self, graph: Graph, cuts: Collection[Node] = (), *, fallback: bool = True, max_data_size: int = MAX_DATA_SIZE
    ) -> None:
        self._graph = graph = bound_data_sizes(graph, max_data_size)
        nodes = [node for node in graph.nodes if not is_source(node)]
        self._reasons = {x: reason for x in nodes if fallback and (reason := _obstacle(x)) is not None}
        self._read = dims_to_read(graph, self._reasons)
        self._stages = self._staged(nodes)
        if self._reasons:
            for stage in (each for each in self._stages if each[0] not in self._reasons):
                if reason := self._objection(stage):
                    self._reasons |= dict.fromkeys(stage, "") | {stage[0]: reason}
            runs = itertools.groupby(self._stages, lambda stage: stage[0] in self._reasons)
            self._stages = [x for is_outside, run in runs for x in ([[*itertools.chain(*run)]] if is_outside else run)]
        cuts = set(cuts) - self._reasons.keys()
        self._stages = [part for stage in self._stages for part in _cut(stage, cuts)]

    def report(self) -> PartitionReport:
        return PartitionReport(tuple(map(self._part, self._stages)) or (Part(True, {}, 0),))

    def assemble(self, prepare: Callable[[Graph], Graph]) -> tuple[Graph, list[Graph]]:
        """The whole graph with a `segment` node for each engine, and each engine's graph as `prepare` made it."""
        assembler = Assembler(prepare)
        sources = [node for node in self._graph.nodes if is_source(node) and not node.op.is_symbolic]
        nodes = list(sources)
        for stage in self._stages:
            if stage[0] in self._reasons:  # a source may need a size that a node of this stage finds
                nodes += [each for node in stage for each in with_sources([node])]
            else:
                nodes.append(assembler.stand_in(self._extract(stage), stage[0].location))
        nodes += [node for node in self._graph.nodes if is_source(node)]
        body = Region(self._graph.inputs, list(dict.fromkeys(nodes)), self._graph.outputs)
        whole = assembler.run(Graph(body, self._graph.signature, self._graph.guards))
        return copy_constants(remove_dead_code(whole), self._graph), assembler.engines

    def _staged(self, nodes: Sequence[Node]) -> list[list[Node]]:
        """Even stages are engines. A node joins the first stage of its kind that all its needs precede."""
        ready: dict[Value | Dim, int] = {}
        stages = defaultdict(list)
        known = set(self._graph.interface.dim_sources)
        for node in nodes:
            dims = [dim for dim in dims_used(with_sources([node])) if dim not in known]
            needs: list[Value | Dim] = [*node.reads(), *dims]
            stage = max((ready.get(each, 0) + (each in self._read and each in ready) for each in needs), default=0)
            stage += stage % 2 != (node in self._reasons)
            stages[stage].append(node)
            ready |= dict.fromkeys(node.results, stage) | {dim: stage for dim in dims if dim not in ready}
        return [stages[stage] for stage in sorted(stages)]

    def _extract(self, stage: list[Node]) -> Extract:
        inside = set(stage)
        wanted = {
            *self._graph.outputs,
            *(each for node in self._graph.nodes if node not in inside for each in node.reads()),
        }
        outputs = [result for node in stage for result in node.results if result in wanted]
        # A size that leaves an engine is learnt from the result of the node that finds it.
        leaving = {
            *dims_used(x for x in self._graph.nodes if x not in inside and (not is_source(x) or x.results[0] in wanted))
        }
        leaving.update(dims_in(*(size for y in outputs for size in y.shape)))
        leaving.update(
            dim for x in self._graph.guards if not self._is_checked_in(x, stage) for dim in dims_in(x.left, x.right)
        )
        for node in reversed(stage):
            if node.op.finds and leaving.intersection(found_dims(node)):
                outputs[:0] = node.results
                leaving.update(dims_in(*(size for y in node.results for size in y.shape)))
        return extract(stage, list(dict.fromkeys(outputs)), self._graph.guards)

    @staticmethod
    def _is_checked_in(guard: Guard, stage: list[Node]) -> bool:
        return {*dims_used(stage)} >= {*dims_in(guard.left, guard.right)}

    def _objection(self, stage: list[Node]) -> str:
        part = self._extract(stage)
        interface = part.graph.interface
        if not all(guard.holds(interface.optimum) for guard in interface.input_guards):
            return "no size that TensorRT could tune for is known to fit it"
        largest = {dim.name: int(dim.highest) for dim in dims_used(stage)}
        costs = list(_costs(stage, largest))
        elements = sum(resolve(value.type.element_count, largest) for node in stage for value in node.results)
        is_cheap = not any(x.regions or isinstance(x.op, ops.Kernel) for x in stage) and not any(
            matrix for _, matrix in costs
        )
        return (
            "there is too little work here to pay for an engine"
            if is_cheap and sum(flops for flops, _ in costs) + elements < _LEAST_WORK
            else ""
        )

    def _part(self, stage: list[Node]) -> Part:
        counts = dict(Counter(map(_name, stage)))
        if stage[0] not in self._reasons:
            optimum = {dim.name: dim.optimum for dim in dims_used(stage)}
            return Part(True, counts, sum(flops for flops, _ in _costs(stage, optimum)))
        places = defaultdict(list)
        for node in filter(self._reasons.get, stage):
            places[_name(node), self._reasons[node]].append(node.location.place)
        causes = (
            UnsupportedOp(*key, len(uses), tuple(filter(None, dict.fromkeys(uses)))) for key, uses in places.items()
        )
        return Part(False, counts, None, tuple(causes))


def _cut(stage: list[Node], cuts: Collection[Node]) -> list[list[Node]]:
    starts = [place for place, node in enumerate(stage) if not place or node in cuts]
    return [stage[start:stop] for start, stop in itertools.pairwise([*starts, len(stage)])]


def _name(node: Node) -> str:
    return node.op.source_op if isinstance(node.op, ops.Opaque) else node.location.op or node.op.label


def _costs(nodes: list[Node], dims: dict[str, int]) -> Iterator[tuple[int, int]]:
    """A loop's body counts once."""
    for node in Region(nodes=nodes).walk():
        cost = node.op.cost(*([value.type for value in values] for values in (node.operands, node.results)))
        yield resolve(cost.flops, dims), resolve(cost.matrix_flops, dims)


def _obstacle(node: Node) -> str | None:
    """Why TensorRT cannot run the node. It is empty for an op that only depends on a refused one."""
    for inner in Region(nodes=[node]).walk():
        if isinstance(inner.op, ops.Opaque):
            return inner.op.reason
    part = extract([node], list(node.results))
    if any(dim.max is None for dim in part.graph.interface.dim_sources):
        return "a size of it has no upper limit"
    legal = legalise(pad_to_bounds(part.graph, MAX_DATA_SIZE))
    return next((each.op.reason for each in legal.body.walk() if isinstance(each.op, ops.Opaque)), None)
