"""A model's own copy of its weights. That of a large one is a temporary file, and so takes no memory until read."""

from __future__ import annotations

import math
import os
import tempfile

import numpy as np

from trtcore.errors import ConversionError
from trtcore.ir import Array
from trtcore.ir.pages import SharedMap

_LEAST_SPOOLED = 256 << 20
_ALIGNMENT = 256


class Spool:
    """Room for `count` arrays of `size` bytes in all."""

    def __init__(self, size: int, count: int) -> None:
        self._map: SharedMap | None = None
        self._end = 0
        if size >= _LEAST_SPOOLED and hasattr(os, "posix_fallocate"):
            size += count * _ALIGNMENT
            try:
                with tempfile.TemporaryFile() as file:
                    os.posix_fallocate(file.fileno(), 0, size)  # a full disk would else end the process at a write
                    self._map = SharedMap(file.fileno(), size)
            except OSError as error:
                raise ConversionError(
                    f"cannot keep {size / 1e9:.1f} GB of weights in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with room"
                ) from error

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        if self._map is None:
            return np.empty(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        start, self._end = self._end, self._end + size + -size % _ALIGNMENT
        return np.frombuffer(self._map, np.uint8, size, start).view(dtype).reshape(shape)
