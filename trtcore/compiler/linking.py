"""Joins a model's contents to the runtime, and reads back the plans that were built since."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence

from trtcore.compiler.rebuilding import Rebuilder
from trtcore.runtime.dispatch import Dispatcher, Rebuild
from trtcore.runtime.program import EngineStep, Program
from trtcore.storage.chain import Built, Chain
from trtcore.storage.contents import Contents, ProgramContents

Rewiring = Callable[[Chain], Chain]


def link(saved: Contents | ProgramContents, rewired: Rewiring | None = None) -> tuple[Program, list[Dispatcher]]:
    """The program, and a dispatcher for each of its steps of engines. A model of one step may be `rewired`."""
    plans = [engine.plan for engine in saved.engines]
    program = Program.of_plan(saved.plan) if isinstance(saved, Contents) else Program.of(saved.outline, plans)
    building = threading.Lock()  # a build takes several times the memory of its weights
    return program, [_dispatcher(saved, step, building, rewired) for step in program.engine_steps]


def current_engines(
    saved: Contents | ProgramContents, program: Program, dispatchers: Sequence[Dispatcher]
) -> list[Contents]:
    """Each engine with its plans of now: rebuilt ones, and those of hot shapes."""
    engines = list(saved.engines)
    for step, dispatcher in zip(program.engine_steps, dispatchers, strict=True):
        chains = list(dispatcher.statics.values())
        for place, (number, plan) in enumerate(zip(step.numbers, dispatcher.chain.parts, strict=True)):
            own = (chain.parts[place] for chain in chains if plan.interface.dim_sources)
            statics = {tuple(each.interface.input_shapes({})): each for each in own}
            engines[number] = dataclasses.replace(engines[number], plan=plan, statics=tuple(statics.values()))
    return engines


def _dispatcher(
    saved: Contents | ProgramContents, step: EngineStep, building: threading.Lock, rewired: Rewiring | None
) -> Dispatcher:
    engines, options = [saved.engines[number] for number in step.numbers], saved.options
    chains = [step.chain, *_static_chains(step.chain, engines)]
    rebuilds: list[Rebuild] = [Rebuilder(x.graph, x.recipe, options, saved.file) for x in engines if x.graph]
    if rewired is not None:
        chains, rebuilds = list(map(rewired, chains)), [_then(each, rewired) for each in rebuilds]
    # The steps share the budget. A size that comes from data is seldom the same for long.
    share = (
        options.hot_shape_bytes
        * step.chain.plan_bytes
        // max(sum(Chain.of(x.plan).plan_bytes for x in saved.engines), 1)
    )
    has_input_dims = step.chain.interface.dim_sources.keys() <= saved.interface.dim_sources.keys()
    return Dispatcher(
        chains[0],
        options,
        rebuilds if len(rebuilds) == len(engines) else (),
        chains[1:],
        share if has_input_dims else 0,
        building,
    )


def _then(rebuild: Rebuild, rewired: Rewiring) -> Rebuild:
    return lambda dims: rewired(Chain.of(rebuild(dims)))


def _static_chains(chain: Chain, engines: Sequence[Contents]) -> list[Chain]:
    """One for each set of dims for which every engine has a static plan."""
    if not chain.interface.dim_sources:
        return []
    found: list[tuple[dict[str, int], list[Built]]] = [({}, [])]
    for engine in engines:
        statics = engine.statics if engine.interface.dim_sources else (engine.plan,)
        choices = [(engine.interface.bind_dims(each.interface.input_shapes({})), each) for each in statics]
        found = [
            (dims | own, [*plans, plan])
            for dims, plans in found
            for own, plan in choices
            if all(dims.get(name, size) == size for name, size in own.items())
        ]
    return [chain.with_parts(plans, dims) for dims, plans in found]
