"""The plan for a final graph: from the cache, or else built."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path

from trtcore import lowering
from trtcore.errors import NoGpuError
from trtcore.ir import Graph
from trtcore.lowering import Progress, build_plan
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import retarget
from trtcore.passes.workarounds.group_norms import FAILING_KERNEL, decompose_group_norms
from trtcore.runtime.gpu import cuda
from trtcore.storage import cache
from trtcore.storage.plan import Plan
from trtcore.target import capabilities, tensorrt_release
from trtcore.target.architectures import architectures_for


def plan_for(
    final: Graph, options: BuildOptions, progress: Progress | None = None, channels_last: tuple[str, ...] = ()
) -> Plan:
    architectures = architectures_for(options.gpus, cuda.current_architecture())
    key = (
        build_key(f"plan for {architectures} {channels_last}", final, options)
        if options.cache and cache.size_limit()
        else None
    )
    data = None if key is None else cache.fetch(key)
    if data is None:
        data = _built(final, options, architectures, progress, channels_last)
        if key is not None:
            cache.store(key, data)
    if FAILING_KERNEL in data and (decomposed := without_group_norms(final)) is not final:
        return dataclasses.replace(plan_for(decomposed, options, progress, channels_last), has_decomposed_norms=True)
    plan = Plan.of(data, final, tensorrt_release(), architectures)
    return dataclasses.replace(plan, gpu_weight_bytes=options.gpu_weight_bytes)


def without_group_norms(final: Graph) -> Graph:
    """For where TensorRT has picked the kernel that fails after all, which only the plan shows."""
    decomposed = decompose_group_norms(final, keeps_some=False)
    return final if decomposed is final else retarget(decomposed)


def build_key(purpose: str, graph: Graph, options: BuildOptions) -> str:
    """It covers all that a build depends on. The other options have had their effect on the graph already."""
    settings = repr(
        (
            options.tf32,
            options.float32_sums,
            options.optimization_level,
            options.workspace_bytes,
            options.refittable,
            options.gpu_weight_bytes is None,
        )
    )
    return cache.key_of(purpose, _lowering_key(), tensorrt_release(), _gpu_name(), settings, graph)


def _built(
    final: Graph,
    options: BuildOptions,
    architectures: tuple[int, ...],
    progress: Progress | None,
    channels_last: tuple[str, ...],
) -> bytes:
    if (options.refittable or capabilities().timing_cache) and not cuda.gpu_count():
        subject = "a refittable engine" if options.refittable else f"an engine with {tensorrt_release()}"
        raise NoGpuError(f"building {subject} needs a CUDA GPU; plain TensorRT-RTX engines build without one")
    if not (capabilities().timing_cache and options.cache):
        return build_plan(final, options, progress, None, architectures, channels_last)
    key = cache.key_of("timings", tensorrt_release(), _gpu_name())
    timings = bytearray(cache.fetch(key) or b"")
    data = build_plan(final, options, progress, timings, architectures, channels_last)
    cache.store(key, bytes(timings))
    return data


def _gpu_name() -> str:
    return cuda.describe(cuda.current_gpu()) if cuda.gpu_count() else "no GPU"


@functools.cache
def _lowering_key() -> str:
    """The version number would miss a change between two installs from git."""
    return cache.key_of(*(path.read_bytes() for path in sorted(Path(lowering.__file__).parent.glob("*.py*"))))
