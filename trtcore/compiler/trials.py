"""Builds one graph with different choices, and finds the fastest that gives the same numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from trtcore import ops
from trtcore.compiler.chains import built_for
from trtcore.compiler.final_graphs import final_graph
from trtcore.compiler.samples import random_arrays
from trtcore.errors import BuildError, ExecutionError
from trtcore.ir import Array, DType, Graph
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import Variants
from trtcore.runtime.call import call_engine
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher
from trtcore.runtime.tensors import CallTensors
from trtcore.runtime.timing import launch_seconds

# Two variants round each in its own way, and a faulty kernel is off by far more.
_TOLERANCE, _QUANTISED_TOLERANCE = 2e-2, 0.2
_ROUND_SECONDS = 0.002

Choices = Mapping[str, str]


class Contest:
    """`best` has the choices of the leader. A rival must take less than `clear_gain` times as long."""

    def __init__(self, graph: Graph, options: BuildOptions, first: Choices, clear_gain: float) -> None:
        self._graph, self._options, self._clear_gain = graph, options, clear_gain
        self.best, self.has_timed = first, False
        final = self._final(first)
        self._seen = {str(final)}
        self._inputs = random_arrays(final.interface, final.interface.optimum)
        self._leader, self._expected = self._loaded(final)
        is_quantised = any(isinstance(node.op, ops.QuantizeDequantize) for node in graph.nodes)
        self._tolerance = _QUANTISED_TOLERANCE if is_quantised else _TOLERANCE

    def enter(self, rivals: Sequence[Choices]) -> bool:
        """Whether one of them takes the lead."""
        entered = [(choices, engine) for choices in rivals if (engine := self._checked(choices)) is not None]
        if not entered:
            return False
        self.has_timed = True
        for _ in range(2):  # other work on the GPU can make any engine seem slow for a while
            engines = [self._leader, *(engine for _, engine in entered)]
            to_beat, *times = launch_seconds(engines, self._inputs, _ROUND_SECONDS, fastest=True)
            if min(times) >= to_beat * self._clear_gain:
                return False
            entered = [entered[times.index(min(times))]]
        self.best, self._leader = entered[0]
        return True

    def _checked(self, choices: Choices) -> Launcher | None:
        final = self._final(choices)
        if (text := str(final)) in self._seen:
            return None
        self._seen.add(text)
        try:
            engine, results = self._loaded(final)
        except (BuildError, ExecutionError):
            return None  # there is no kernel for this variant
        return (
            engine if all(agree(*pair, self._tolerance) for pair in zip(results, self._expected, strict=True)) else None
        )

    def _final(self, choices: Choices) -> Graph:
        return final_graph(self._graph, Variants(sites=dict(choices)), self._options, None)

    def _loaded(self, final: Graph) -> tuple[Launcher, list[Array]]:
        engine = Launcher(built_for(final, self._options), self._options, cuda.gpu(cuda.current_gpu()))
        return engine, call_engine(engine, CallTensors(final.interface, self._inputs))[0]


def agree(actual: Array, expected: Array, tolerance: float) -> bool:
    """By the relative L2 error where `expected` is finite. Indices may differ at a few near ties."""
    if not DType.of(expected.dtype).is_float:
        return bool(np.count_nonzero(actual != expected) <= tolerance * expected.size)
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    finite = np.isfinite(expected)
    return bool(np.linalg.norm(actual[finite] - expected[finite]) <= tolerance * np.linalg.norm(expected[finite]))
