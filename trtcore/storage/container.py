"""What all of trtcore's files are: a safetensors file of byte strings, with a JSON manifest and a checksum."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from trtcore.errors import FileError, TrtcoreError
from trtcore.ir import Array
from trtcore.storage.atomic import replacing


@dataclass(frozen=True)
class Container:
    """A kind of file. It reads every version up to the one that it writes."""

    format: str
    version: int
    noun: str  # for messages, as is the remedy
    remedy: str

    def write(self, path: Path, manifest: Any, blobs: Mapping[str, Array], durable: bool = True) -> None:
        entries = {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **blobs}
        header = {"format": self.format, "version": str(self.version), "crc32": _checksum(entries)}
        with replacing(path, durable) as partial:
            try:
                safetensors.numpy.save_file(entries, partial, header)
            except safetensors.SafetensorError as error:
                raise FileError(f"cannot write {path}: {error}") from error

    def holds(self, path: Path) -> bool:
        """Whether the file says that it is of this kind."""
        with contextlib.suppress(safetensors.SafetensorError, OSError):
            if path.is_file():
                with safetensors.safe_open(path, "numpy") as file:
                    return (file.metadata() or {}).get("format") == self.format
        return False

    @contextlib.contextmanager
    def reading(self, path: Path) -> Iterator[tuple[Any, dict[str, Array]]]:
        """The manifest and the blobs. An error in making sense of them becomes one about the file."""
        blobs = self._entries(path)
        try:
            yield json.loads(blobs.pop("manifest").tobytes()), blobs
        except (
            TrtcoreError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            RecursionError,
            ArithmeticError,
        ) as error:
            raise FileError(
                f"{path} is not valid as {self.noun} ({type(error).__name__}: {error}); {self.remedy}"
            ) from error

    def _entries(self, path: Path) -> dict[str, Array]:
        if not path.is_file():
            raise FileError(f"{path} is a folder, not {self.noun}" if path.is_dir() else f"{path} does not exist")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = file.metadata() or {}
                if header.get("format") != self.format:
                    raise FileError(f"{path} is a safetensors file, but not {self.noun}")
                if header.get("version") not in [str(each + 1) for each in range(self.version)]:
                    raise FileError(
                        f"{path} has format version {header.get('version')}, and this trtcore reads up to version "
                        f"{self.version}; upgrade trtcore"
                    )
                if any(file.get_slice(name).get_dtype() != "U8" for name in file.keys()):  # noqa: SIM118
                    raise FileError(f"{path} is damaged: an entry is not a string of bytes; {self.remedy}")
                entries = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise FileError(f"{path} is not {self.noun}, or is cut short ({error})") from error
        except OSError as error:
            raise FileError(f"cannot read {path}: {error}") from error
        if header.get("crc32") != _checksum(entries):
            raise FileError(f"{path} is damaged: its checksum does not match; copy it again, or {self.remedy}")
        return entries


def _checksum(entries: Mapping[str, Array]) -> str:
    crc = 0
    for name in sorted(entries):
        crc = zlib.crc32(entries[name].data, crc)
    return f"{crc:08x}"
