"""Sorts that TensorRT's top-k cannot do, and scatters with reduction."""

import numpy as np
import torch

from tests.graph_cases.case import N, Spec, bools, case, floats, in_torch, ints
from trtcore import Dim

LENGTH = Dim("length", min=1, opt=4100, max=20_000)
VOCABULARY = Dim("vocabulary", min=50, opt=3000, max=70_000)
UPDATES, PLACES = Dim("updates", min=1, opt=3000, max=9000), Dim("places", min=900, opt=1500, max=2000)
KINDS = {"sum": "sum", "prod": "prod", "min": "amin", "max": "amax"}


def tied(*shape, dtype="float32", share=0.02):
    """Many equal values, with NaN, infinities and zeros of both signs."""

    def make(generator, shape):
        x = np.round(generator.standard_normal(shape) * 20)
        for special in (np.nan, np.inf, -np.inf, -0.0):
            x[generator.random(shape) < share] = special
        return x

    return Spec(shape, dtype, make)


def stable_sort(x, axis, descending, k=None):
    results = torch.sort(x, dim=axis, descending=descending, stable=True)
    return [each.narrow(axis, 0, x.shape[axis] if k is None else k) for each in results]


case(
    "long_sort",
    lambda b, x: [*b.top_k(x, x.shape[0], 0, stable=True), *b.top_k(x, x.shape[0], 0, False, stable=True)],
    in_torch(lambda x: [*stable_sort(x, 0, True), *stable_sort(x, 0, False)]),
    tied(LENGTH, 2),
)
case(
    "long_top_k",
    lambda b, x: b.top_k(x, x.shape[1] - 1000, 1)[0],
    in_torch(lambda x: x.topk(x.shape[1] - 1000, 1)[0]),
    floats(N, 5184, 2, dtype="float16"),
)
case(
    "stable_top_k",
    lambda b, x: b.top_k(x, 50, stable=True),
    in_torch(lambda x: stable_sort(x, 1, True, 50)),
    tied(2, VOCABULARY, share=0.0002),
)
case(
    "long_sort_of_int64",
    lambda b, x: b.top_k(x, 6000, largest=False, stable=True),
    in_torch(lambda x: stable_sort(x, 0, False)),
    Spec((6000,), "int64", lambda generator, shape: 2**63 - 1 - generator.integers(0, 900, shape)),
)


def scattered(x, indices, updates, kind, axis):
    """By torch, with one more place for what is dropped."""
    length = x.shape[axis]
    wider = torch.cat([x, x.narrow(axis, 0, 1)], axis)
    indices = torch.where(indices < 0, indices + length, indices).long().expand(updates.shape)
    return wider.scatter_reduce(axis, indices, updates, KINDS[kind]).narrow(axis, 0, length)


case(
    "large_scatter_of_rows",
    lambda b, x, at, y: b.scatter_reduce("sum", x, b.broadcast_to(b.unsqueeze(at, 1), y.shape), y, 0),
    in_torch(lambda x, at, y: scattered(x, at[:, None], y, "sum", 0)),
    floats(PLACES, 16),
    ints(-900, 900, UPDATES),
    floats(UPDATES, 16),
)
case(
    "large_scatter_of_elements",
    lambda b, x, at, y: [b.scatter_reduce(kind, x, at, y, 1) for kind in ("min", "max")],
    in_torch(lambda x, at, y: [scattered(x, at, y, kind, 1) for kind in ("min", "max")]),
    tied(2, 700, 3),
    ints(-700, 701, 2, UPDATES, 3, dtype="int32"),
    tied(2, UPDATES, 3),
)
case(
    "large_scatter_to_few_places",  # whose stretches span blocks of every level
    lambda b, x, at, y: [b.index_reduce(kind, x, [None, at], y) for kind in ("sum", "prod")],
    in_torch(lambda x, at, y: [scattered(x, at[None], y, kind, 1) for kind in ("sum", "prod")]),
    ints(1, 9, 2, 300),
    Spec((30_000,), "int64", lambda generator, shape: np.minimum(generator.geometric(0.4, shape) ** 2, 300)),
    Spec((2, 30_000), "int64", lambda generator, shape: generator.choice([-1, 1], shape)),
)
case(
    "large_scatter_in_half",  # whose sums would stall at 2048
    lambda b, at: b.index_reduce("sum", b.full((2000,), 0, "float16"), [at], 1),
    lambda at: np.bincount(at, minlength=2000).astype(np.float16),
    ints(0, 2, 9000),
)


def dropped_at_the_ends(x, rows, columns, y):
    wider = np.pad(x, 1)[1:, 1:]
    np.add.at(wider, (rows, columns), y)
    return wider[:-1, :-1]


case(
    "scatter_drops_at_the_end_of_any_axis",
    lambda b, x, rows, columns, y: b.index_reduce("sum", x, [rows, columns], y),
    dropped_at_the_ends,
    floats(3, 4),
    ints(0, 4, 40),
    ints(0, 5, 40),
    floats(40),
)
case(
    "scatter_with_fewer_indices_than_rows",
    lambda b, x, at, y: b.scatter_reduce("max", x, at, y, 1),
    in_torch(lambda x, at, y: x.int().scatter_reduce(1, at, y.int(), "amax").bool()),
    bools(6, 5),
    ints(0, 5, N, 4),
    bools(N, 4),
)
case(
    "scatter_of_more_elements_than_places",
    lambda b, x, at: b.scatter_elements(x, at, 7, 1),
    in_torch(lambda x, at: x.scatter(1, at, 7)),
    floats(N, 9),
    ints(0, 9, N, 12),
)
