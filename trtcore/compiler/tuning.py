"""Builds a graph in several variants, and times them on the GPU."""

from __future__ import annotations

import dataclasses
import json
import warnings

from trtcore.compiler.building import build_key, plan_for
from trtcore.compiler.samples import random_arrays
from trtcore.errors import BuildError, ExecutionError, NoGpuError
from trtcore.ir import Graph
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import Variants, in_variants
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher
from trtcore.runtime.timing import launch_seconds
from trtcore.storage import cache

_CLEAR_GAIN = 0.99  # a smaller difference is noise


def fastest_variants(graph: Graph, options: BuildOptions, progress: Progress | None) -> Variants:
    """At the optimum shape. Each choice is tried once, on top of the best of those before it."""
    if not cuda.gpu_count():
        raise NoGpuError("tuning times engines, so it needs a CUDA GPU; leave out tune=True to build without one")
    key = build_key(f"variants {Variants()}", graph, options)
    if options.cache and (remembered := cache.fetch(key)) is not None:
        return Variants(**json.loads(remembered))
    contest = _Contest(graph, options, progress)
    for name in dataclasses.asdict(contest.best):
        contest.enter(dataclasses.replace(contest.best, **{name: not getattr(contest.best, name)}))
    if options.cache:
        cache.store(key, json.dumps(dataclasses.asdict(contest.best)).encode())
    return contest.best


class _Contest:
    def __init__(self, graph: Graph, options: BuildOptions, progress: Progress | None) -> None:
        self._graph, self._options, self._progress = graph, options, progress
        self.best = Variants()
        self._final = self._final_with(self.best)
        self._engine: Launcher | None = None

    def enter(self, variants: Variants) -> None:
        final = self._final_with(variants)
        if str(final) == str(self._final):
            return
        self._engine = self._engine or self._loaded(self._final)
        if self._engine.branches_on_data:
            warnings.warn(
                "a model with a while loop or a conditional is not tuned: its time depends on data", stacklevel=2
            )
            return
        try:
            engine = self._loaded(final)
            best, rival = launch_seconds(
                [self._engine, engine], random_arrays(final.interface, final.interface.optimum)
            )
        except (BuildError, ExecutionError):
            return  # TensorRT has no kernel for this variant
        if rival < best * _CLEAR_GAIN:
            self.best, self._final, self._engine = variants, final, engine

    def _final_with(self, variants: Variants) -> Graph:
        return in_variants(self._graph, variants, tf32=self._options.tf32, float32_sums=self._options.float32_sums)

    def _loaded(self, final: Graph) -> Launcher:
        return Launcher(plan_for(final, self._options, self._progress), self._options, cuda.gpu(cuda.current_gpu()))
