"""Two released classes of the runtime, on top of those that took their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtcore import ops
from trtcore.compiler.linking import link
from trtcore.ir import Graph
from trtcore.options import BuildOptions
from trtcore.runtime.launcher import Launcher, Shapes
from trtcore.runtime.program import EngineStep, Program, outside_step
from trtcore.runtime.sequencer import EngineCall, Sequencer
from trtcore.runtime.tensors import CallTensors
from trtcore.storage.chain import Chain
from trtcore.storage.contents import Contents
from trtcore.storage.plan import Plan


class Engines:
    """A `Dispatcher` of one engine, with its device."""

    def __init__(self, plan: Plan, options: BuildOptions, graph: Graph | None, statics: Sequence[Plan] = ()) -> None:
        (self._dispatcher,) = link(Contents(plan, graph, options, None, tuple(statics)))[1]
        self.device: int | None = None

    @property
    def plan(self) -> Plan:
        return self._dispatcher.chain.plans[0]

    @property
    def statics(self) -> dict[Shapes, Plan]:
        return {shapes: chain.plans[0] for shapes, chain in self._dispatcher.statics.items()}

    @property
    def loaded(self) -> list[Launcher]:
        return self._dispatcher.loaded

    def __call__(self, given: CallTensors) -> list[Any]:
        return self._dispatcher(given, self.device)

    def on_tensors(self, tensors: Sequence[Any]) -> list[Any]:
        return self._dispatcher.on_tensors(self.device, tensors)

    def repeat(self, tensors: Sequence[Any]) -> list[Any] | None:
        return self._dispatcher.repeat(tensors, self.device)

    def move_to(self, device: int | None) -> None:
        self.device = device

    def engine_for(self, given: CallTensors) -> Launcher:
        return self._dispatcher.engine_for(given, self.device)

    def wait_for_builds(self) -> None:
        self._dispatcher.wait_for_builds()


class MixedRunner(Sequencer):
    """A `Sequencer` that is given a call for each `segment` node, by its number."""

    def __init__(self, graph: Graph, engines: Sequence[EngineCall]) -> None:
        numbers = {node: node.op.plan for node in graph.nodes if isinstance(node.op, ops.Segment)}
        unused = Chain(graph.interface, ())
        steps = (
            EngineStep(unused, (numbers[x],), (x,), x.operands, x.results) if x in numbers else outside_step(x)
            for x in graph.nodes
        )
        super().__init__(Program(tuple(steps), graph), [engines[each] for each in numbers.values()], None)
