"""Deformable convolution."""

from __future__ import annotations

from trtcore.builder.control import Control


class Deformable(Control):
    pass
