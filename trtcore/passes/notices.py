"""Warnings from passes, which point at the line that called trtcore."""

from __future__ import annotations

import inspect
import warnings


def warn(message: str) -> None:
    """A pass runs at many depths, so no fixed `stacklevel` would do."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "trtcore":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
