"""The installed TensorRT, and its limits."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import Any

from trtcore.errors import MissingDependencyError


@dataclass(frozen=True)
class Limits:
    rank: int
    top_k: int
    concat_operands: int
    pool_window: int
    attention_head_sizes: range  # those with a fused kernel


LIMITS = Limits(rank=8, top_k=3840, concat_operands=9999, pool_window=99_999, attention_head_sizes=range(16, 257, 8))


@functools.cache
def load_tensorrt() -> Any:
    try:
        return importlib.import_module("tensorrt_rtx")
    except ImportError as error:
        raise MissingDependencyError(
            f"building and running engines needs TensorRT-RTX ({error}); install trtcore with its [rtx] extra"
        ) from error


def tensorrt_release() -> str:
    """A plan runs only on the release that built it."""
    return f"TensorRT-RTX {load_tensorrt().__version__}"
