"""Seeded random numbers."""

from __future__ import annotations

from trtcore.builder.control import Control


class Random(Control):
    pass
