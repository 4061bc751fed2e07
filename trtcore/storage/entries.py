"""The byte strings of a safetensors file, and where each lies in it.

The library checks a file's header. It gives no offsets and aligns nothing, and mapping needs both.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from trtcore.ir import Array
from trtcore.ir.pages import release_pages

Spans = Mapping[str, range]  # of each entry's bytes in the file

ALIGNMENT, LEAST_ALIGNED = 64, 4096  # smaller entries are not padded, and are read by copying
_PADDING = "padding."
_CHUNK = 1 << 20


def write_entries(file: BinaryIO, metadata: Mapping[str, str], entries: Mapping[str, Array]) -> None:
    """The metadata gains `crc32`, which covers all entries in name order."""
    padded: dict[str, Array] = {}
    header: dict[str, object] = {}
    end = 0
    for number, (name, data) in enumerate(entries.items()):
        gap = -end % ALIGNMENT if data.size >= LEAST_ALIGNED else 0
        for key, each in [(f"{_PADDING}{number}", np.zeros(gap, np.uint8))] * bool(gap) + [(name, data)]:
            padded[key] = each
            header[key] = {"dtype": "U8", "shape": [each.size], "data_offsets": [end, end + each.size]}
            end += each.size
    checksum = checksum_of(padded)
    text = json.dumps({"__metadata__": {**metadata, "crc32": checksum}, **header}, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    file.write(len(text).to_bytes(8, "little") + text)
    file.writelines(_one_at_a_time(padded.values()))


def spans_in(file: BinaryIO) -> dict[str, range]:
    """Of a file whose header has been checked."""
    start = 8 + int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(start - 8))
    header.pop("__metadata__", None)
    return {name: range(*(start + offset for offset in entry["data_offsets"])) for name, entry in header.items()}


def is_padding(name: str) -> bool:
    return name.startswith(_PADDING)


def checksum_of(entries: Mapping[str, Array]) -> str:
    return _crc32(_one_at_a_time(entries[name] for name in sorted(entries)))


def checksum_in_file(spans: Spans, read: Callable[[range], bytes]) -> str:
    """The same, in chunks, so that the file is never all in memory."""
    ordered = (spans[name] for name in sorted(spans))
    return _crc32(read(span[start : start + _CHUNK]) for span in ordered for start in range(0, len(span), _CHUNK))


def _one_at_a_time(arrays: Iterable[Array]) -> Iterator[memoryview]:
    """So that mapped weights are never all in memory."""
    for each in arrays:
        yield each.data
        release_pages(each)


def _crc32(pieces: Iterable[bytes | memoryview]) -> str:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return f"{crc:08x}"
