"""Places the buffers between a chain's steps in one block of memory."""

from __future__ import annotations

import math
from collections.abc import Mapping

from trtcore.runtime.layout import padded
from trtcore.storage.chain import Chain


def place_inner_buffers(chain: Chain, dims: Mapping[str, int]) -> tuple[list[int], int]:
    """The offset of each, and the size of the block. Buffers share memory if no step needs both."""
    first = len(chain.interface.inputs) + len(chain.interface.outputs)
    used = [
        [x - first for x in (*link.inputs, *link.outputs) if 0 <= x - first < len(chain.inner)] for link in chain.links
    ]
    last_uses = {number: place for place, numbers in enumerate(used) for number in numbers}
    offsets, total = [0] * len(chain.inner), 0
    live: dict[int, tuple[int, int]] = {}  # the start and the end of each
    for place, numbers in enumerate(used):
        for number in (each for each in numbers if each not in live):
            tensor, offset = chain.inner[number], 0
            size = padded(math.prod(tensor.shape_at(dims)) * tensor.dtype.itemsize)
            for start, end in sorted(live.values()):
                offset = end if offset + size > start else offset
            live[number], offsets[number], total = (offset, offset + size), offset, max(total, offset + size)
        live = {number: span for number, span in live.items() if last_uses[number] > place}
    return offsets, total
