"""Warns before a build, or an engine, that will not fit in memory."""

from __future__ import annotations

import contextlib
import warnings
from pathlib import Path

from trtcore import ops
from trtcore.cost import CostReport
from trtcore.ir import Graph
from trtcore.runtime.gpu import cuda

_COPIES_IN_A_BUILD = 3  # TensorRT-RTX adds 2.5 to 3 times the weights to the process


def warn_if_too_large(final: Graph, gpu_weight_bytes: int | None = None) -> None:
    weights = sum(node.op.value.nbytes for node in final.body.walk() if isinstance(node.op, ops.Constant))
    if (needed := weights * _COPIES_IN_A_BUILD) > (free := free_host_memory()):
        warnings.warn(
            f"the build needs about {needed / 1e9:.1f} GB of host memory, and {free / 1e9:.1f} GB are free; "
            "use a lower precision, or build on a larger machine",
            stacklevel=5,
        )
    if (total := gpu_memory()) is None:
        return
    largest = {dim.name: int(dim.highest) for dim in final.interface.dim_sources}
    weights = weights if gpu_weight_bytes is None else min(weights, gpu_weight_bytes)
    shared = sum(node.op.value.nbytes for node in final.nodes if isinstance(node.op, ops.SharedWeight))
    if (needed := weights + shared + CostReport(final, largest).peak_memory) > total:
        warnings.warn(
            f"at its largest shapes the engine may need {needed / 1e9:.1f} GB, and the GPU has {total / 1e9:.1f} GB; "
            "narrow the ranges, use a lower precision, or stream weights with BuildOptions.gpu_weight_bytes",
            stacklevel=5,
        )


def gpu_memory() -> int | None:
    return cuda.total_memory(cuda.current_gpu()) if cuda.gpu_count() else None


def free_host_memory() -> float:
    """The least of what Linux has to give and a container's limit; infinite where neither is known."""
    limits = [float("inf")]
    with contextlib.suppress(OSError, ValueError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024)
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
