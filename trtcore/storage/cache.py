"""Plans, compiled kernels and tuning results on disk. Entries appear whole, so processes need no lock."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import time
from pathlib import Path

import numpy as np

from trtcore.errors import ConversionError, FileError
from trtcore.ir import Graph
from trtcore.ir.codec import Encoder
from trtcore.storage.container import Container

FOLDER_VARIABLE, SIZE_VARIABLE = "TRTCORE_CACHE_DIR", "TRTCORE_CACHE_BYTES"
_DEFAULT_BYTES = 8 << 30
_SUFFIX = ".trtcache"
_ABANDONED_SECONDS = 3600
_CONTAINER = Container("trtcore-cache", 1, "a cache entry", "delete it")
_log = logging.getLogger("trtcore.cache")


def folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE) or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "trtcore")
    return Path(os.path.expanduser(chosen))  # noqa: PTH111  (Path.expanduser raises where there is no home)


def size_limit() -> int:
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_BYTES)
    if not text.isdecimal():
        raise ConversionError(f"{SIZE_VARIABLE} must be a number of bytes, or 0 for no cache, not {text!r}")
    return int(text)


def key_of(*parts: str | bytes | memoryview | Graph) -> str:
    digest = hashlib.sha256()
    for part in parts:
        encoder = Encoder()
        head = part if isinstance(part, bytes | memoryview) else json.dumps(encoder.encode(part)).encode()
        for piece in (memoryview(head), *(blob.data for blob in encoder.blobs)):
            digest.update(piece.nbytes.to_bytes(8))
            digest.update(piece)
    return digest.hexdigest()


def fetch(key: str) -> bytes | None:
    """None if there is no such entry, or if it is damaged."""
    path = folder() / f"{key}{_SUFFIX}"
    if not size_limit():
        return None
    try:
        with _CONTAINER.reading(path) as (manifest, blobs):
            data = blobs["data"].tobytes() if manifest == key else None
    except (FileError, OSError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def store(key: str, data: bytes) -> None:
    """A cache that cannot be written only costs time, so that is logged and no error."""
    if len(data) > (limit := size_limit()) or not limit:
        return
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # a plan is native code
        _CONTAINER.write(folder() / f"{key}{_SUFFIX}", key, {"data": np.frombuffer(data, np.uint8)}, durable=False)
        _trim(limit)
    except (FileError, OSError) as error:
        _log.warning("cannot write to the cache (%s); set %s to another folder", error, FOLDER_VARIABLE)


def _trim(limit: int) -> None:
    """Drop the entries that were used longest ago, and what killed writers left. Other files are not ours."""
    entries = []
    for entry in list(os.scandir(folder())):  # a Path for each of thousands would cost more than a small build
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = entry.stat()
            if entry.name.endswith(_SUFFIX):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif Path(entry).match(".*.partial") and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                Path(entry).unlink()
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            Path(path).unlink(missing_ok=True)
