"""A file's entries as a memory map, and the check that the file still holds them."""

from __future__ import annotations

import mmap
import os
import weakref
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from trtcore.errors import FileError
from trtcore.ir import Array
from trtcore.ir.pages import SharedMap, owner_of
from trtcore.storage.entries import LEAST_ALIGNED, Spans, checksum_in_file

_LEAST_MAPPED = 16 << 20  # a map holds descriptors, and ties the model to its file; for less, a copy is the better deal


class MappedFile(SharedMap):
    """A map shows what is written into its file later. So whatever reads it calls `check_unchanged` first."""

    def __new__(cls, file: BinaryIO, path: Path, spans: Spans, checksum: str | None) -> Self:
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, file: BinaryIO, path: Path, spans: Spans, checksum: str | None) -> None:
        self._path, self._spans, self._checksum = path, spans, checksum
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._checked: tuple[int, ...] | None = None

    def entry(self, name: str) -> Array:
        span = self._spans[name]
        if len(span) < LEAST_ALIGNED:
            return np.frombuffer(self._read(span), np.uint8)
        return np.frombuffer(self, np.uint8, len(span), span.start)

    def is_intact(self) -> bool:
        """The file is read again only if its size or times have changed."""
        status = os.fstat(self._descriptor)
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if stamp != self._checked:
            if status.st_size != len(self) or checksum_in_file(self._spans, self._read) != self._checksum:
                return False
            self._checked = stamp
        return True

    def check_unchanged(self) -> None:
        if not self.is_intact():
            raise FileError(
                f"{self._path} was overwritten while a model that maps it was in use; load it again. "
                "To replace such a file, write the new one beside it and rename it, as `save` does"
            )

    def _read(self, span: range) -> bytes:
        """Not through the map, whose pages would then count as this process's memory."""
        return os.pread(self._descriptor, len(span), span.start)


def is_worth_mapping(size: int) -> bool:
    """On Windows, a file that is mapped cannot be replaced."""
    return os.name == "posix" and size >= _LEAST_MAPPED


def file_of(data: object) -> MappedFile | None:
    """The map that an array or a view lies in, if any."""
    return owner if isinstance(owner := owner_of(data), MappedFile) else None
