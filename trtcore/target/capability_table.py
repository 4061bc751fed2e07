"""The one table of what each flavour and release of TensorRT can do."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from trtcore.errors import MissingDependencyError
from trtcore.target.library import RTX, STANDARD, flavour, load_tensorrt


@dataclass(frozen=True)
class Capabilities:
    int8_convolution: bool
    attention_v2: bool  # `add_attention_v2`, which takes a kind of causal mask in place of a flag
    timing_cache: bool  # the builder times kernels on the GPU, and so needs one
    runtime_cache: bool  # kernels are compiled when they are first run
    data_dependent_sizes: bool  # NonZero and NMS build; trtcore's runtime does not take their results yet
    int8_tensors: bool = True  # else no input can be int8, and any quantised tensor needs a GPU to build


TABLE = {
    (RTX, ">=1.4,<1.5"): Capabilities(False, False, False, True, False, int8_tensors=False),
    (RTX, ">=1.5,<1.7"): Capabilities(False, True, False, True, False),
    (RTX, ">=1.7,<2"): Capabilities(True, True, False, True, False),
    (STANDARD, ">=10.16,<11"): Capabilities(True, False, True, False, True),
    (STANDARD, ">=11,<12"): Capabilities(True, True, True, False, True),
}


@functools.cache
def release_in_use() -> tuple[str, str]:
    """TensorRT's flavour and version. With none installed nothing is built, and the `[rtx]` extra's stands in."""
    try:
        return flavour(), load_tensorrt().__version__
    except MissingDependencyError:
        return RTX, "1.6"


@functools.cache
def capabilities() -> Capabilities:
    return capabilities_of(*release_in_use())


def capabilities_of(name: str, version: str) -> Capabilities:
    """A release newer than the table counts as the newest in it."""
    rows = {versions: row for (each, versions), row in TABLE.items() if each == name}
    fitting = (row for versions, row in rows.items() if SpecifierSet(versions).contains(version, prereleases=True))
    return next(fitting, list(rows.values())[-1])
