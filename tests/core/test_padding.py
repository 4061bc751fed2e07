"""Seeded chains of ops on sizes from data: the padded graph must give what the graph gives, or raise where it does."""

import random

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, normal
from trtcore import Dim, InputError, ops
from trtcore.passes.padding.padder import pad_to_bounds
from trtcore.passes.simplify.dead_code import remove_dead_code

ROWS = Dim("rows", 1, 4, 7)


def chosen(b, draw, x):
    keeps = b.greater(b.reduce("sum", x, 1), draw.choice([-9, -0.5, 0, 1]))
    return b.gather(x, b.squeeze(b.nonzero(keeps), 1))


def counted(b, draw, x):
    return b.reduce("sum", b.greater(x, draw.choice([0, 1])))


def scattered(b, draw, x):
    places = b.squeeze(b.nonzero(b.greater(b.reduce("sum", x, 1), 0)), 1)
    updates, from_the_end = b.multiply(b.gather(x, places), 2), b.subtract(places, x.shape[0])
    if draw.random() < 0.5:
        return b.index_put(x, [draw.choice([places, from_the_end])], updates)
    return b.index_reduce(draw.choice(["sum", "max"]), x, [b.floor_divide(from_the_end, 2)], updates)


def branched(b, draw, x):
    branches = [lambda: [chosen(b, draw, x)], lambda: [b.concat([chosen(b, draw, x), x])]]
    return b.conditional(b.greater(b.reduce("sum", x), 0), *branches)[0]


def end(draw):
    return draw.choice([None, 0, 1, 2, -1, -3])


# Each takes a matrix and gives one.
STEPS = [
    chosen,
    chosen,
    scattered,
    branched,
    lambda b, draw, x: b.transpose(x, (1, 0)),
    lambda b, draw, x: b.unsqueeze(b.flatten(x), draw.randrange(2)),
    lambda b, draw, x: b.reshape(x, x.shape[::-1]),
    lambda b, draw, x: b.slice(x, draw.randrange(2), end(draw), end(draw), draw.choice([1, 1, 2, -1, -2])),
    lambda b, draw, x: b.slice_by_data(x, 0, draw.choice([None, -2]), counted(b, draw, x), draw.choice([1, 2, -1])),
    lambda b, draw, x: b.concat([chosen(b, draw, x), x, chosen(b, draw, x)][draw.randrange(2) :]),
    lambda b, draw, x: b.pad(
        x, [(draw.randrange(-1, 2), 1), (0, draw.randrange(2))], draw.choice(["constant", "edge"])
    ),
    lambda b, draw, x: b.tile(x, draw.choice([(2, 1), (1, 2)])),
    lambda b, draw, x: b.activation("tanh", b.matmul(x, chosen(b, draw, x), transpose_b=True)),
    lambda b, draw, x: b.add(x, b.reduce(draw.choice(["sum", "mean", "max"]), x, draw.randrange(2), keepdim=True)),
    lambda b, draw, x: b.subtract(b.softmax(x, draw.randrange(2)), 0.2371),
    lambda b, draw, x: b.cumulative_sum(x, draw.randrange(2), reverse=draw.random() < 0.5),
    lambda b, draw, x: b.gather_elements(x, b.top_k(x, x.shape[0], 0, draw.random() < 0.5, stable=True)[1], 0),
    lambda b, draw, x: b.gather(x, b.repeated_places(b.reduce("sum", b.greater(b.slice(x, 1, 0, 2), 0), 1))),
    lambda b, draw, x: b.add(x, b.unsqueeze(b.cast(b.iota(x.shape[0]), "float32"), 1)),
]


def chain(seed):
    def build(b, x):
        x = chosen(b, draw, x)
        for step in draw.choices(STEPS, k=draw.randrange(1, 5)):
            x = step(b, draw, x)
        return x

    draw = random.Random(seed)
    return remove_dead_code(graph_of(build, x=(draw.choice([5, ROWS]), 3)))


def outcome(graph, x):
    try:
        return trtcore.evaluate(graph, x)[0]
    except InputError:
        return None


@pytest.mark.parametrize("seed", [*range(60), 2392])
def test_padding_keeps_the_result(seed):
    graph = chain(seed)
    padded = pad_to_bounds(graph, 1000)
    ops.refuse_opaque_nodes(padded)
    for number, (rows, shift) in enumerate([(1, 0), (4, -9), (4, 0), (7, 0.3), (7, 9)]):
        x = normal(*graph.interface.input_shapes({"rows": rows})[0], seed=number) + np.float32(shift)
        actual, expected = outcome(padded, x), outcome(graph, x)
        assert (actual is None) == (expected is None)
        if expected is not None:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
