"""The faults of TensorRT that trtcore works around, by release. docs/contributing/faults.md describes each."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from trtcore.target.capability_table import release_in_use
from trtcore.target.library import RTX, STANDARD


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
    CAPPED_RELU = enum.auto()
    POOLED_SLICES = enum.auto()
    FUSED_CASTS = enum.auto()
    SINGLE_ROWS = enum.auto()
    SLICED_QUERIES = enum.auto()
    LONG_STRIDES = enum.auto()
    QUANTISED_PIXELS = enum.auto()
    TRANSPOSED_LAYERS = enum.auto()
    DROPPED_UPDATES = enum.auto()
    INT4_IN_FLOAT32 = enum.auto()
    LOWEST_SUBTRAHEND = enum.auto()
    SHARED_MAPS = enum.auto()

    @property
    def is_needed(self) -> bool:
        return self not in _switched_off and self in workarounds_of(*release_in_use())


# Only TensorRT-RTX compiles its kernels at run time. The other faults are in the graph compiler, which standard
# TensorRT shares. A range stays open until a run shows that a release no longer has the fault.
_RUN_TIME_KERNELS = {RTX: ">=1.4"}
_GRAPH_COMPILER = {RTX: ">=1.4", STANDARD: ">=10.16"}
RELEASES: dict[Workaround, dict[str, str]] = {
    Workaround.EARLY_READS: _RUN_TIME_KERNELS,
    Workaround.TF32_FLAG: _RUN_TIME_KERNELS,
    Workaround.FIRST_SHAPE: _RUN_TIME_KERNELS,
    Workaround.SHAPE_KERNELS: _RUN_TIME_KERNELS,
    Workaround.DYNAMIC_BRANCHES: _GRAPH_COMPILER,
    Workaround.MERGED_POOLS: _GRAPH_COMPILER,
    Workaround.SWAPPED_STATES: _GRAPH_COMPILER,
    Workaround.SKIPPED_ROWS: _GRAPH_COMPILER,
    Workaround.CHAINED_REDUCTIONS: _GRAPH_COMPILER,
    Workaround.SOFTMAX_OF_ONE: _GRAPH_COMPILER,
    Workaround.QUANTISED_IN_HALF: _GRAPH_COMPILER,
    Workaround.SPLIT_PROJECTIONS: _GRAPH_COMPILER,
    Workaround.SHARED_HEADS: _GRAPH_COMPILER,
    Workaround.GATED_HALVES: _GRAPH_COMPILER,
    Workaround.CAPPED_RELU: _RUN_TIME_KERNELS,
    Workaround.POOLED_SLICES: _RUN_TIME_KERNELS,
    Workaround.FUSED_CASTS: _RUN_TIME_KERNELS,
    Workaround.SINGLE_ROWS: _RUN_TIME_KERNELS,
    Workaround.SLICED_QUERIES: _GRAPH_COMPILER,
    Workaround.LONG_STRIDES: _RUN_TIME_KERNELS,
    Workaround.QUANTISED_PIXELS: _RUN_TIME_KERNELS,
    Workaround.TRANSPOSED_LAYERS: _GRAPH_COMPILER,
    Workaround.DROPPED_UPDATES: _GRAPH_COMPILER,
    Workaround.INT4_IN_FLOAT32: _RUN_TIME_KERNELS,
    Workaround.LOWEST_SUBTRAHEND: _GRAPH_COMPILER,
    Workaround.SHARED_MAPS: _RUN_TIME_KERNELS,
}


@functools.cache
def workarounds_of(flavour: str, version: str) -> frozenset[Workaround]:
    ranges = {each: RELEASES[each][flavour] for each in Workaround if flavour in RELEASES[each]}
    return frozenset(each for each in ranges if SpecifierSet(ranges[each]).contains(version, prereleases=True))


_switched_off: list[Workaround] = []


@contextlib.contextmanager
def switched_off(workaround: Workaround) -> Iterator[None]:
    """In all threads. It is for finding out whether a release still has the fault."""
    _switched_off.append(workaround)
    try:
        yield
    finally:
        _switched_off.remove(workaround)
