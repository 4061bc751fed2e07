"""Non-maximum suppression."""

from __future__ import annotations

from trtcore.builder.control import Control


class Detection(Control):
    pass
