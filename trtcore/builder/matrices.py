"""Inverses and solves of small matrices."""

from __future__ import annotations

from trtcore.builder.control import Control


class Matrices(Control):
    pass
