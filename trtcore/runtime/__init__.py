"""Runs programs on the GPU. See docs/runtime.md."""

from typing import TYPE_CHECKING

from trtcore._moved import old_names
from trtcore.runtime.gpu.cuda import gpu_count

__all__ = ["gpu_count"]

if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
