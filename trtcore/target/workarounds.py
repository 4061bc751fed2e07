"""The faults of TensorRT that trtcore works around. docs/architecture.md describes each."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from trtcore.target.capability_table import capabilities


class Workaround(enum.Enum):
    EARLY_READS = enum.auto()
    TF32_FLAG = enum.auto()
    FIRST_SHAPE = enum.auto()
    SHAPE_KERNELS = enum.auto()
    DYNAMIC_BRANCHES = enum.auto()
    MERGED_POOLS = enum.auto()
    SWAPPED_STATES = enum.auto()
    SKIPPED_ROWS = enum.auto()
    CHAINED_REDUCTIONS = enum.auto()
    SOFTMAX_OF_ONE = enum.auto()
    QUANTISED_IN_HALF = enum.auto()
    SPLIT_PROJECTIONS = enum.auto()
    SHARED_HEADS = enum.auto()
    GATED_HALVES = enum.auto()
    POOLED_SLICES = enum.auto()
    FUSED_CASTS = enum.auto()
    SINGLE_ROWS = enum.auto()
    SLICED_QUERIES = enum.auto()
    LONG_STRIDES = enum.auto()

    @property
    def is_needed(self) -> bool:
        return self not in _switched_off and (self not in _OF_RUN_TIME_KERNELS or capabilities().runtime_cache)


# Only TensorRT-RTX compiles its kernels at run time. The other faults are in the graph compiler, which standard
# TensorRT shares, so their workarounds stay on there until a run shows them needless.
_OF_RUN_TIME_KERNELS = {
    Workaround.EARLY_READS,
    Workaround.TF32_FLAG,
    Workaround.FIRST_SHAPE,
    Workaround.SHAPE_KERNELS,
    Workaround.POOLED_SLICES,
    Workaround.FUSED_CASTS,
    Workaround.SINGLE_ROWS,
    Workaround.LONG_STRIDES,
}
_switched_off: list[Workaround] = []


@contextlib.contextmanager
def switched_off(workaround: Workaround) -> Iterator[None]:
    """In all threads. It is for finding out whether a release still has the fault."""
    _switched_off.append(workaround)
    try:
        yield
    finally:
        _switched_off.remove(workaround)
