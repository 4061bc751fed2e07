"""The installed TensorRT, and its limits."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import platform
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from packaging.version import Version

from trtcore.errors import ConversionError, MissingDependencyError
from trtcore.target.devices import gpu_count


@dataclass(frozen=True)
class Limits:
    rank: int
    top_k: int
    concat_operands: int
    pool_window: int
    attention_head_sizes: range  # those with a fused kernel


LIMITS = Limits(rank=8, top_k=3840, concat_operands=9999, pool_window=99_999, attention_head_sizes=range(16, 257, 8))


RTX, STANDARD = "TensorRT-RTX", "TensorRT"
FLAVOUR_VARIABLE = "TRTCORE_TENSORRT"
_CHOICES = {"rtx": RTX, "standard": STANDARD}
_MODULES = {RTX: "tensorrt_rtx", STANDARD: "tensorrt"}
_EXTRAS = {RTX: "rtx", STANDARD: "tensorrt"}
_RTX_PLATFORMS = {("linux", "x86_64"), ("linux", "aarch64"), ("win32", "AMD64")}  # those of the extra
_OLDEST = {RTX: Version("1.4"), STANDARD: Version("10.16")}


@functools.cache
def flavour() -> str:
    """Standard TensorRT if it is installed and has the GPU that it needs to build, else TensorRT-RTX."""
    if chosen := os.environ.get(FLAVOUR_VARIABLE):
        if chosen not in _CHOICES:
            raise ConversionError(f"{FLAVOUR_VARIABLE} must be {' or '.join(_CHOICES)}, not {chosen!r}")
        return _CHOICES[chosen]
    # Not by importing it: Torch-TensorRT puts TensorRT-RTX under that name.
    for distribution in ("tensorrt-cu12", "tensorrt-cu13", "tensorrt"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            if Version(metadata.version(distribution)) >= _OLDEST[STANDARD] and gpu_count():
                return STANDARD
    return RTX


@functools.cache
def load_tensorrt() -> Any:
    name = flavour()
    remedy = f"install trtcore with its [{_EXTRAS[name]}] extra"
    if name == RTX and (sys.platform, platform.machine()) not in _RTX_PLATFORMS:
        remedy = (
            f"it is made for Linux on x86-64 or ARM and for Windows on x86-64, not for {platform.platform(terse=True)}"
        )
    try:
        module = importlib.import_module(_MODULES[name])
    except ImportError as error:
        raise MissingDependencyError(f"building and running engines needs {name} ({error}); {remedy}") from error
    if Version(module.__version__) < _OLDEST[name]:
        raise MissingDependencyError(f"{name} {module.__version__} is older than {_OLDEST[name]}; {remedy}")
    return module


def tensorrt_release() -> str:
    """A plan runs only on the release that built it."""
    return f"{flavour()} {load_tensorrt().__version__}"


def way_to(release: str) -> str:
    """What to do to get this other release in place of the one in use."""
    for choice, name in _CHOICES.items():
        if release.startswith(f"{name} ") and name != flavour():
            is_installed = importlib.util.find_spec(_MODULES[name]) is not None
            return f"{'' if is_installed else 'install that release and '}set {FLAVOUR_VARIABLE}={choice}"
    return "install that release"
