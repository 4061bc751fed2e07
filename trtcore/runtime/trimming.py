"""Reads an engine's counts, and cuts its padded results to their true sizes where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtcore.ir.trimming import Trimming
from trtcore.runtime.tensors import adapter_for, on_host


def trimmed(trimming: Trimming, tensors: Sequence[Any]) -> list[Any]:
    """From the padded results and the counts. It waits for the GPU."""
    *padded, counts = tensors
    numbers = (counts if hasattr(counts, "tolist") else on_host(counts)).tolist()
    pairs = zip(padded, trimming.corners(numbers), strict=True)
    return [adapter_for(x, "a result").corner(x, corner) if corner else x for x, corner in pairs]
