"""A model as a list of steps: engines, reads of sizes, NumPy on the host, and calls of a framework."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from trtcore import ops
from trtcore.ir import Graph, Interface, Node, Signature, TensorType, Tree, Value
from trtcore.storage.chain import Built, Chain, Link
from trtcore.storage.plan import Plan
from trtcore.storage.segments import may_be_empty, nodes_that_run, reads_on_host


@dataclass(frozen=True)
class EngineStep:
    """Engines in a row. `numbers` has their places among the model's plans, and `nodes` their meaning in the IR."""

    chain: Chain
    numbers: tuple[int, ...]
    nodes: tuple[Node, ...] = ()
    operands: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()

    @property
    def reads(self) -> Sequence[Value]:
        return reads_on_host(self.nodes[0]) if len(self.nodes) == 1 else self.operands


@dataclass(frozen=True)
class NodeStep:
    node: Node

    @property
    def reads(self) -> Sequence[Value]:
        return self.node.reads()

    @property
    def results(self) -> Sequence[Value]:
        return self.node.results


class HostStep(NodeStep):
    """A node that the evaluator runs, in NumPy."""


class ReadStep(NodeStep):
    """Reads an engine's counts, and trims its results where they are."""


class FrameworkStep(NodeStep):
    """A refused op, which runs in its framework."""


Step = EngineStep | HostStep | ReadStep | FrameworkStep


@dataclass(frozen=True)
class Program:
    """With no `outline`, it is one step of engines, which takes the model's inputs and gives its outputs."""

    steps: tuple[Step, ...]
    outline: Graph | None = None

    @classmethod
    def of_plan(cls, plan: Built) -> Program:
        return cls((EngineStep(Chain.of(plan), (0,)),))

    @classmethod
    def of(cls, outline: Graph, plans: Sequence[Built]) -> Program:
        """From a graph in which each engine is a `segment` node."""

        def joins(node: Node) -> bool:
            """An engine that branches cannot be captured, and is primed on its own inputs."""
            plan = plans[node.op.plan] if isinstance(node.op, ops.Segment) else None
            return isinstance(plan, Plan) and not plan.branches_on_data and not may_be_empty(node)

        steps: list[Step] = []
        nodes = sorted(nodes_that_run(outline), key=lambda node: not isinstance(node.op, ops.Constant))
        for is_joined, group in itertools.groupby(nodes, joins):
            run = list(group)
            if not is_joined or len(run) == 1:
                steps += [_lone_step(node, plans) for node in run]
            elif run == nodes and _has_its_borders(outline, run):
                return cls((_joined(run, plans, outline.inputs, outline.outputs, outline),))
            else:
                steps.append(_joined(run, plans, *_borders(outline, run)))
        return cls(tuple(steps), outline)

    @property
    def engine_steps(self) -> list[EngineStep]:
        return [step for step in self.steps if isinstance(step, EngineStep)]


def _number(segment: Node) -> int:
    assert isinstance(segment.op, ops.Segment)
    return segment.op.plan


def _lone_step(node: Node, plans: Sequence[Built]) -> Step:
    if isinstance(node.op, ops.Segment):
        return EngineStep(Chain.of(plans[node.op.plan]), (node.op.plan,), (node,), node.operands, node.results)
    return outside_step(node)


def outside_step(node: Node) -> Step:
    if isinstance(node.op, ops.Trim):
        return ReadStep(node)
    return FrameworkStep(node) if isinstance(node.op, ops.Opaque) and node.op.call is not None else HostStep(node)


def _borders(outline: Graph, run: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    """What the engines read from outside, and what is read from them."""
    made = [value for node in run for value in node.results]
    wanted = {*outline.outputs, *(value for node in outline.nodes if node not in run for value in node.reads())}
    reads = dict.fromkeys(value for node in run for value in node.operands if value not in made)
    return list(reads), [value for value in made if value in wanted]


def _has_its_borders(outline: Graph, run: Sequence[Node]) -> bool:
    """An output that is given twice, or that no engine computes, takes a copy on top of them."""
    reads, results = _borders(outline, run)
    gives_outputs = set(results) == set(outline.outputs) and len(results) == len(outline.outputs)
    return set(reads) == set(outline.inputs) and gives_outputs


def _joined(
    run: Sequence[Node], plans: Sequence[Built], reads: list[Value], results: list[Value], whole: Graph | None = None
) -> EngineStep:
    own = [Chain.of(plans[_number(node)]).plans[0] for node in run]
    types: dict[Value, TensorType] = {}  # as the engines have them, with float64 narrowed
    for node, plan in zip(run, own, strict=True):
        types |= zip((*node.operands, *node.results), (*plan.interface.inputs, *plan.interface.outputs), strict=True)
    inner = [value for node in run for value in node.results if value not in results]
    place = {value: number for number, value in enumerate((*reads, *results, *inner))}
    links = tuple(
        Link(plan, tuple(place[x] for x in node.operands), tuple(place[y] for y in node.results))
        for node, plan in zip(run, own, strict=True)
    )
    guards = [*(whole.guards if whole else ()), *(guard for plan in own for guard in plan.interface.guards)]
    signature = whole.signature if whole else _flat_signature(reads, results)
    inputs, outputs, inner_types = (tuple(types[value] for value in side) for side in (reads, results, inner))
    chain = Chain(Interface(signature, inputs, outputs, tuple(dict.fromkeys(guards))), links, inner_types)
    return EngineStep(chain, tuple(map(_number, run)), tuple(run), tuple(reads), tuple(results))


def _flat_signature(reads: Sequence[Value], results: Sequence[Value]) -> Signature:
    names = tuple(f"input_{index}" for index in range(len(reads)))
    arguments = Tree("dict", names, (Tree("tensor"),) * len(reads))
    result = Tree("list", tuple(range(len(results))), (Tree("tensor"),) * len(results))
    return Signature.of(arguments, names, result, [x.dtype for x in reads], [y.dtype for y in results])
