"""What to expect of outputs that depend on random draws, which no engine shares with its source."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.api.verify.comparison import compare
from trtcore.api.verify.observation import from_graph, observed_places
from trtcore.errors import InputError
from trtcore.ir import Array, Graph
from trtcore.ir.randomness import key_of_seed, random_outputs
from trtcore.runtime.tensors import on_host

ON_THE_SAME_DRAWS = "it is random, so it was compared with the imported graph on the same draws"

_FEWEST_DRAWS, _MOST_DRAWS = 8, 256
_MOST_SECONDS = 20  # for the draws beyond the fewest
_LEEWAY = 2


def random_places(graph: Graph) -> set[int]:
    """Among what is observed of a call, the results that may depend on draws."""
    drawn = set(random_outputs(graph))
    return {place for place, output in enumerate(observed_places(graph.signature)) if output in drawn}


def on_the_same_draws(
    imported: Graph, arguments: Sequence[Any], expected: Sequence[Array], tolerance: float
) -> dict[int, Array]:
    """The imported graph's results, by place, to stand in for those of the source that differ from them by chance.

    One does if other seeds move the graph's result about as far. A result that no seed moves, as where the noise is
    scaled by 0, is left to be compared with the source's.
    """
    if not (places := random_places(imported)):
        return {}
    own = from_graph(imported, arguments)
    unexplained = {i for i in places if not compare("", own[i], expected[i], tolerance).ok}
    unexplained = {i for i in unexplained if (own[i].dtype, own[i].ndim) == (expected[i].dtype, expected[i].ndim)}
    flat = [*map(on_host, arguments), *imported.signature.state]
    explained: dict[int, Array] = {}
    deadline = time.monotonic() + _MOST_SECONDS
    for seed in range(1, 1 + _MOST_DRAWS):
        if not unexplained or (seed > _FEWEST_DRAWS and time.monotonic() > deadline):
            break
        try:
            other = from_graph(imported, [*flat[:-1], key_of_seed(seed)])
        except InputError:
            continue
        explained |= {i: own[i] for i in unexplained if _is_as_far(other[i], expected[i], own[i])}
        unexplained -= explained.keys()
    return explained


def _is_as_far(other: Array, expected: Array, own: Array) -> bool:
    if other.shape != own.shape:
        return True  # its size is random too, so elements cannot be paired
    if expected.shape != own.shape:
        return False
    return all(
        far <= _LEEWAY * near for far, near in zip(_distances(expected, own), _distances(other, own), strict=True)
    )


def _distances(a: Array, b: Array) -> tuple[float, int]:
    """Over the finite elements, and in the number of others that differ."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    differs = (a[~finite] != b[~finite]) & ~(np.isnan(a[~finite]) & np.isnan(b[~finite]))
    return float(np.linalg.norm(a[finite] - b[finite])), int(np.count_nonzero(differs))
