"""Writing a file so that it is whole or not there."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from trtcore.errors import FileError


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once the block has ended well.

    As with a plain write, a symbolic link stays and its target is written, and a file keeps its permissions.
    If it is not `durable`, a power cut may leave it damaged.
    """
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise FileError(f"cannot write {path}: it is a device or a pipe; name a file")
        partial.touch(0o600 if target.is_file() else 0o666)
        mode = (target if target.is_file() else partial).stat().st_mode
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.chmod(mode)  # a writer may have put a private file in its place
        partial.replace(target)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def check_writable(path: Path) -> None:
    """Fail now, not after the long work whose result is to go here."""
    if path.is_dir():
        raise FileError(f"cannot write {path}: it is a folder; name a file")
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise FileError(f"cannot write {path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise FileError(f"cannot write {path}: no permission to write in {folder}")
