"""Arrays that lie in a mapped file."""

from __future__ import annotations

import mmap

import numpy as np

from trtcore.ir.dtypes import Array


def owner_of(data: object) -> object:
    """The map, or other object that is neither an array nor a view, whose memory this is; None if it is NumPy's."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    return data


def release_pages(array: Array) -> None:
    """If trtcore maps it from a file, its pages stop counting as this process's memory until they are read again."""
    if isinstance(owner := owner_of(array), SharedMap) and array.size and hasattr(mmap, "MADV_DONTNEED"):
        start = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
        owner.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, array.nbytes + start % mmap.PAGESIZE)


class SharedMap(mmap.mmap):
    """One whose file holds all that it does. Another library's map may hold changes that only its pages have."""
