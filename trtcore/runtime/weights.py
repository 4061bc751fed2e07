"""Weights on a GPU. Chains that have the same host array, as the shapes of one model do, get one copy."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from trtcore.ir import Array
from trtcore.ir.pages import release_pages
from trtcore.runtime.gpu import cuda
from trtcore.runtime.layout import padded
from trtcore.storage.mapping import file_of


@dataclass(frozen=True, eq=False)
class UploadedWeight:
    """It keeps its array, so that no other gets that address on the host while it is known by it."""

    address: int
    block: cuda.Memory
    array: Array


_uploaded: weakref.WeakValueDictionary[tuple[int, int, int], UploadedWeight] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def uploaded(arrays: Sequence[Array], gpu: cuda.Gpu) -> list[UploadedWeight]:
    """Those that the GPU lacks go into one new block."""
    keys = [(gpu.index, each.ctypes.data, each.nbytes) for each in arrays]
    with _lock:
        held = {key: found for key in keys if (found := _uploaded.get(key)) is not None}
        if missing := {key: array for key, array in zip(keys, arrays, strict=True) if key not in held}:
            held |= zip(missing, _upload(list(missing.values()), gpu), strict=True)
            _uploaded.update(held)
    return [held[key] for key in keys]


def _upload(arrays: list[Array], gpu: cuda.Gpu) -> list[UploadedWeight]:
    for file in filter(None, {file_of(each) for each in arrays}):
        file.check_unchanged()
    *offsets, size = itertools.accumulate((padded(each.nbytes) for each in arrays), initial=0)
    with gpu, cuda.beside_captures():
        block, stream = cuda.Memory(gpu, size), cuda.Stream(gpu)
        made = [UploadedWeight(block.address + at, block, array) for at, array in zip(offsets, arrays, strict=True)]
        for each in made:
            cuda.copy(each.address, each.array.ctypes.data, each.array.nbytes, stream.handle)
            release_pages(each.array)  # a copy from pageable memory has read it by now
        cuda.synchronise(stream.handle)
    return made
