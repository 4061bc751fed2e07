"""Places the buffers between a chain's engines in one block of memory."""

from __future__ import annotations

import math
from collections.abc import Mapping

from trtcore.runtime.chain import Chain
from trtcore.runtime.layout import padded


def place_inner_buffers(chain: Chain, dims: Mapping[str, int]) -> tuple[list[int], int]:
    """The offset of each, and the size of the block. Buffers share memory if no engine needs both."""
    first = len(chain.interface.inputs) + len(chain.interface.outputs)
    placed: list[tuple[int, int, range]] = []  # the start, the end, and the engines during which it is live
    for number, tensor in enumerate(chain.inner, first):
        users = [place for place, link in enumerate(chain.links) if number in (*link.inputs, *link.outputs)]
        life, size = range(users[0], users[-1] + 1), padded(math.prod(tensor.shape_at(dims)) * tensor.dtype.itemsize)
        offset = 0
        for start, end in sorted(each[:2] for each in placed if set(each[2]) & set(life)):
            if offset + size > start:
                offset = max(offset, end)
        placed.append((offset, offset + size, life))
    return [start for start, _, _ in placed], max((end for _, end, _ in placed), default=0)
