"""The state that a graph's random draws come from, and the values that depend on it."""

from __future__ import annotations

import functools
import hashlib

import numpy as np

from trtcore.ir.dims import dims_in
from trtcore.ir.dtypes import Array
from trtcore.ir.graph import Graph

WORD = 1 << 15  # the generator's words are below this, so that two fit in int32
KEY_WORDS = 6


def key_from(*sources: object) -> Array:
    """A key of the generator: words below `WORD`, which are a hash of the sources."""
    digest = hashlib.shake_128(repr(sources).encode()).digest(8 * KEY_WORDS)
    return np.array(np.frombuffer(digest, "<u8") % WORD, np.int32)


def key_of_seed(seed: int) -> Array:
    return key_from("seed", seed)


@functools.cache
def substitution_table() -> Array:
    """A fixed shuffle of all words, three times in a row, so that a sum of three words needs no remainder."""
    order = np.argsort(np.frombuffer(hashlib.shake_128(b"table").digest(8 * WORD), "<u8"), kind="stable")
    return np.tile(order.astype(np.int32), 3)


def random_outputs(graph: Graph) -> list[int]:
    """The places of the outputs that are computed from random draws, or whose sizes may be."""
    if not graph.signature.is_random:
        return []
    drawn = {graph.inputs[-1]}
    for node in graph.nodes:
        if not drawn.isdisjoint(node.reads()):
            drawn.update(node.results)
    known = graph.interface.dim_sources.keys()
    return [place for place, y in enumerate(graph.outputs) if y in drawn or not known >= set(dims_in(*y.shape))]
