"""Finds the fastest variant of each distinct layer, on the GPU at hand."""

from __future__ import annotations

import dataclasses
import json
import time
import warnings
from collections.abc import Iterator, Mapping

from trtcore.compiler.building import build_key
from trtcore.compiler.final_graphs import final_graph
from trtcore.compiler.neighbourhoods import neighbourhood
from trtcore.compiler.trials import Contest
from trtcore.errors import NoGpuError, TrtcoreError
from trtcore.ir import Graph, resolve
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.kernels.cutting import branches_on_data
from trtcore.passes.pipeline import Variants
from trtcore.passes.rewrite.policy import Policy, Site
from trtcore.runtime.gpu import cuda
from trtcore.storage import cache
from trtcore.target.libraries import CUBLASLT, CUDNN, NVRTC, problem_with

# Smaller differences are noise.
_CLEAR_GAIN_AT_A_SITE, _CLEAR_GAIN_IN_ALL = 0.98, 0.995

Findings = dict[str, str]


def fastest_variants(graph: Graph, options: BuildOptions, progress: Progress | None) -> Variants:
    """At the optimum shape."""
    if not cuda.gpu_count():
        raise NoGpuError("tuning times engines, so it needs a CUDA GPU; leave out tune=True to build without one")
    if branches_on_data(graph):
        warnings.warn("a model with a while loop or a conditional is not tuned: its time depends on data", stacklevel=2)
        return Variants()
    libraries = [not problem_with(each) for each in (NVRTC, CUDNN, CUBLASLT) if options.kernels]
    key = build_key(f"sites {Variants()} {libraries} {options.tune_seconds}", graph, options)
    if options.cache and (remembered := cache.fetch(key)) is not None:
        return Variants(sites=json.loads(remembered))
    findings = _Tuner(graph, options, progress or (lambda step, done: None)).run()
    if options.cache:
        cache.store(key, json.dumps(findings).encode())
    return Variants(sites=findings)


class _Tuner:
    """Each site is timed among its neighbours, the costliest first. The changes stand only if the whole model gains."""

    def __init__(self, graph: Graph, options: BuildOptions, progress: Progress) -> None:
        self._graph, self._options, self._progress = graph, options, progress
        self._started = time.monotonic()
        self._findings: Findings = {}
        self._changes: Findings = {}  # the findings that are not the default

    def run(self) -> Findings:
        if not (sites := self._untried(set())):
            return {}
        self._progress("Tuning: the default engine", 0)
        whole = Contest(self._graph, self._options, {}, _CLEAR_GAIN_IN_ALL)
        build_seconds = self._elapsed()
        tried: set[str] = set()
        while sites and self._has_time(build_seconds):
            for key, site in sites.items():
                if self._has_time(build_seconds * (1 + (site.node is None) * len(site.options))):
                    self._progress(f"Tuning {key}", len(tried) / len(tried | sites.keys()))
                    self._try(key, site)
                tried.add(key)
            sites = self._untried(tried)  # a change may have brought new ones
        for changes in self._sets_of_changes():
            self._progress("Tuning: the whole model", 1)
            if whole.enter([changes]) or not self._has_time(build_seconds):
                break
        return {key: choice for key, choice in self._findings.items() if key not in self._changes} | dict(whole.best)

    def _untried(self, tried: set[str]) -> dict[str, Site]:
        policy = Policy(self._findings, records=True)
        final_graph(self._graph, Variants(), self._options, None, policy)
        untried = (item for item in policy.sites.items() if item[0] not in tried)
        return dict(sorted(untried, key=lambda item: (-item[1].reach, -_work(item[1]))))

    def _try(self, key: str, site: Site) -> None:
        graph = self._graph if site.node is None else neighbourhood(site.graph, site.node, site.reach)
        options = dataclasses.replace(self._options, cache=self._options.cache and site.node is None, refittable=False)
        try:
            contest = Contest(graph, options, self._changes | {key: site.chosen}, _CLEAR_GAIN_AT_A_SITE)
        except TrtcoreError:
            return  # its part cannot be built by itself
        if contest.enter([self._changes | {key: each} for each in site.options if each != site.chosen]):
            self._changes[key] = contest.best[key]
        if contest.has_timed:
            self._findings[key] = contest.best[key]

    def _sets_of_changes(self) -> Iterator[Mapping[str, str]]:
        """All of them; then, since one may spoil the rest, those of each pass."""
        topics = dict.fromkeys(key.partition(":")[0] for key in self._changes)
        yield from [self._changes] if topics else []
        for topic in topics if len(topics) > 1 else ():
            yield {key: choice for key, choice in self._changes.items() if key.startswith(f"{topic}:")}

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _has_time(self, reserve: float) -> bool:
        return self._elapsed() + reserve < self._options.tune_seconds


def _work(site: Site) -> float:
    """A rough measure of the time at stake: the elements that its layers move."""
    if site.node is None:
        return float("inf")
    optimum = site.graph.interface.optimum
    return site.count * sum(resolve(x.type.element_count, optimum) for x in (*site.node.operands, *site.node.results))
