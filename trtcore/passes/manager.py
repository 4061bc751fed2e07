"""Named passes in named stages, and the loop that runs them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from trtcore.errors import UnsupportedOpError
from trtcore.ir import Graph
from trtcore.passes.settings import Settings
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.tracing import PassRun, report


@dataclass(frozen=True)
class Pass:
    """A named step. `run` gives a new graph, or the very same one if it changes nothing."""

    name: str
    run: Callable[[Graph, Settings], Graph]
    _: KW_ONLY
    when: Callable[[Settings], bool] = lambda settings: True
    prunes: bool = False  # dead code is removed after it
    needs_change: bool = False  # it runs only if its stage has changed the graph so far


class Pipeline:
    """Stages in the order that they run. A stage ends where other code needs the graph, as calibration does."""

    def __init__(self, **stages: Sequence[Pass]) -> None:
        self.stages = stages

    @property
    def names(self) -> list[str]:
        return [f"{stage}.{each.name}" for stage, passes in self.stages.items() for each in passes]

    def run(self, graph: Graph, settings: Settings, first: str, last: str | None = None) -> Graph:
        """One stage, or all from `first` to `last`."""
        order = list(self.stages)
        for stage in order[order.index(first) : order.index(last or first) + 1]:
            has_changed = False
            for each in self.stages[stage]:
                if each.when(settings) and (has_changed or not each.needs_change):
                    graph, changed = _run(f"{stage}.{each.name}", each, graph, settings)
                    has_changed |= changed
        return graph


def _run(name: str, step: Pass, graph: Graph, settings: Settings) -> tuple[Graph, bool]:
    started = time.perf_counter()
    try:
        new = step.run(graph, settings)
        new = remove_dead_code(new) if step.prunes else new
    except UnsupportedOpError:
        raise  # it is about the model, and names its own places
    except Exception as error:
        error.add_note(f"in the pass {name}")
        raise
    report(run := PassRun(name, time.perf_counter() - started, graph, new))
    return new, run.changed
