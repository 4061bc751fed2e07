"""Results whose size depends on data."""

from __future__ import annotations

from trtcore.builder.control import Control


class DataSizes(Control):
    pass
