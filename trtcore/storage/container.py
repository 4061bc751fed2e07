"""What all of trtcore's files are: a safetensors file of byte strings, with a JSON manifest and a checksum."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from trtcore.errors import FileError, TrtcoreError
from trtcore.ir import Array
from trtcore.storage.atomic import replacing
from trtcore.storage.entries import Spans, checksum_of, is_padding, spans_in, write_entries
from trtcore.storage.mapping import MappedFile, is_worth_mapping


@dataclass(frozen=True)
class Container:
    """A kind of file. It reads every version up to the one that it writes."""

    format: str
    version: int
    noun: str  # for messages, as is the remedy
    remedy: str

    def write(self, path: Path, manifest: Any, blobs: Mapping[str, Array], durable: bool = True) -> None:
        entries = {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **blobs}
        with replacing(path, durable) as partial, partial.open("wb") as file:
            write_entries(file, {"format": self.format, "version": str(self.version)}, entries)

    def holds(self, path: Path) -> bool:
        """Whether the file says that it is of this kind."""
        with contextlib.suppress(safetensors.SafetensorError, OSError):
            if path.is_file():
                with safetensors.safe_open(path, "numpy") as file:
                    return (file.metadata() or {}).get("format") == self.format
        return False

    @contextlib.contextmanager
    def reading(self, path: Path, may_map: bool = False) -> Iterator[tuple[Any, dict[str, Array]]]:
        """The manifest and the blobs. An error in making sense of them becomes one about the file.

        With `may_map`, the blobs of a large file are views of a `MappedFile`.
        """
        blobs = self._entries(path, may_map)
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

    def _entries(self, path: Path, may_map: bool) -> dict[str, Array]:
        if not path.is_file():
            raise FileError(f"{path} is a folder, not {self.noun}" if path.is_dir() else f"{path} does not exist")
        try:
            with path.open("rb") as file:
                checksum, status = self._checked_header(path).get("crc32"), os.fstat(file.fileno())
                if not os.path.samestat(status, path.stat()):  # it was replaced, so that header is another file's
                    return self._entries(path, may_map)
                spans = spans_in(file)
                names = [name for name in spans if not is_padding(name)]
                if may_map and is_worth_mapping(status.st_size):
                    if (mapped := MappedFile(file, path, spans, checksum)).is_intact():
                        return {name: mapped.entry(name) for name in names}
                elif checksum_of(entries := _copied(file, spans)) == checksum:
                    return {name: entries[name] for name in names}
        except safetensors.SafetensorError as error:
            raise FileError(f"{path} is not {self.noun}, or is cut short ({error})") from error
        except OSError as error:
            raise FileError(f"cannot read {path}: {error}") from error
        raise FileError(f"{path} is damaged: its checksum does not match; copy it again, or {self.remedy}")

    def _checked_header(self, path: Path) -> dict[str, str]:
        with safetensors.safe_open(path, "numpy") as file:
            header: dict[str, str] = file.metadata() or {}
            if header.get("format") != self.format:
                raise FileError(f"{path} is a safetensors file, but not {self.noun}")
            if header.get("version") not in [str(each + 1) for each in range(self.version)]:
                raise FileError(
                    f"{path} has format version {header.get('version')}, and this trtcore reads up to version "
                    f"{self.version}; upgrade trtcore"
                )
            if any(file.get_slice(name).get_dtype() != "U8" for name in file.keys()):  # noqa: SIM118
                raise FileError(f"{path} is damaged: an entry is not a string of bytes; {self.remedy}")
        return header


def _copied(file: BufferedReader, spans: Spans) -> dict[str, Array]:
    entries: dict[str, Array] = {}
    for name, span in spans.items():
        entries[name] = np.empty(len(span), np.uint8)
        file.seek(span.start)
        file.readinto(entries[name].data)
    return entries
