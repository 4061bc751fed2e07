"""Complex numbers and Fourier transforms."""

from __future__ import annotations

from trtcore.builder.control import Control


class Signals(Control):
    pass
