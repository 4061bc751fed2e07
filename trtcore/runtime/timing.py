"""How long an engine takes on the GPU, with no copies."""

from __future__ import annotations

import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from trtcore.ir import Array
from trtcore.runtime.executor import Executor
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher
from trtcore.runtime.steps.step import links_by_step
from trtcore.storage.plan import Plan
from trtcore.target import load_tensorrt

_ROUNDS, _ROUND_SECONDS, _UNTIMED_CALLS, _PROFILED_RUNS = 7, 0.01, 2, 10


def seconds_per_call(
    calls: Sequence[Callable[[], object]], finish: Callable[[], object], round_seconds: float = _ROUND_SECONDS
) -> list[float]:
    """The median for each. They take turns, so that a change in clock speed meets them all."""
    return list(map(statistics.median, _rounds(calls, finish, round_seconds, False)))


def _rounds(
    calls: Sequence[Callable[[], object]], finish: Callable[[], object], round_seconds: float, are_alike: bool
) -> list[list[float]]:
    """The first calls after another's turn are slower, by an amount that depends on it, so they are not timed."""

    def timed(call: Callable[[], object], count: int) -> float:
        for _ in range(_UNTIMED_CALLS):
            call()
        finish()
        started = time.perf_counter()
        for _ in range(count):
            call()
        finish()
        return (time.perf_counter() - started) / count

    counts = [int(round_seconds / min(timed(call, 2), timed(call, 2))) + 2 for call in calls]
    counts = [max(counts)] * len(calls) if are_alike else counts  # so that all have one share of the last wait
    rounds: list[list[float]] = [[] for _ in calls]
    shuffler = random.Random(0)
    for _ in range(_ROUNDS):
        for place in shuffler.sample(range(len(calls)), len(calls)):
            rounds[place].append(timed(calls[place], counts[place]))
    return rounds


def launch_seconds(
    engines: Sequence[Launcher],
    inputs: Sequence[Array],
    round_seconds: float = _ROUND_SECONDS,
    *,
    fastest: bool = False,
) -> list[float]:
    """For engines on one GPU that take these same inputs: the median round's, or the one least disturbed."""
    stream = engines[0].stream.handle
    with engines[0].gpu:
        executors = [_loaded_with(engine, inputs) for engine in engines]
        calls = [lambda executor=executor: executor.launch(stream) for executor in executors]
        rounds = _rounds(calls, lambda: cuda.synchronise(stream), round_seconds, fastest)
    return [min(each) if fastest else statistics.median(each) for each in rounds]


def layer_seconds(engine: Launcher, inputs: Sequence[Array]) -> dict[str, float]:
    """By TensorRT's names for its kernels, and for any other step as "layer: title (step 2)".

    Timing each one makes the whole slower.
    """
    seconds: dict[str, float] = defaultdict(float)

    class Profiler(load_tensorrt().IProfiler):  # type: ignore[misc]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            seconds[name] += milliseconds / 1e3 / _PROFILED_RUNS

    with engine.gpu:
        executor = _loaded_with(engine, inputs)
        for context in executor.contexts:
            context.profiler = Profiler()
        for _ in range(_PROFILED_RUNS):
            executor.enqueue(engine.stream.handle)
        cuda.synchronise(engine.stream.handle)
    if engine.chain.calls:
        timed = zip(links_by_step(engine.chain), step_seconds(engine, inputs), strict=True)
        for number, ((link, *_), taken) in enumerate(timed, 1):
            if not isinstance(link.work, Plan):
                seconds[f"{link.layer}: {link.title} (step {number})"] = taken
    return dict(seconds)


def step_seconds(engine: Launcher, inputs: Sequence[Array]) -> list[float]:
    """The median for each step of `model.steps`, between two events. A short one includes the wait for its launch."""
    stream, counts = engine.stream.handle, list(map(len, links_by_step(engine.chain)))
    runs = []
    with engine.gpu:
        executor = _loaded_with(engine, inputs)
        marks = [cuda.Event(engine.gpu, is_timed=True) for _ in range(len(counts) + 1)]
        for _ in range(_UNTIMED_CALLS + _PROFILED_RUNS):
            remaining = iter(executor.steps)
            marks[0].record(stream)
            for count, mark in zip(counts, marks[1:], strict=True):
                for step in itertools.islice(remaining, count):
                    step.enqueue(stream)
                mark.record(stream)
            cuda.synchronise(stream)
            runs.append([end.seconds_since(start) for start, end in itertools.pairwise(marks)])
    return [statistics.median(each) for each in zip(*runs[_UNTIMED_CALLS:], strict=True)]


def _loaded_with(engine: Launcher, inputs: Sequence[Array]) -> Executor:
    arrays = [array.astype(x.dtype.numpy, order="C") for array, x in zip(inputs, engine.interface.inputs, strict=True)]
    return engine.filled_executor(engine.layout(tuple(x.shape for x in arrays)), [x.ctypes.data for x in arrays])
