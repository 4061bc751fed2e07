"""Sizes from data. Each kind of op meets a padded axis, with none, some and all of its elements chosen."""

import numpy as np
import torch.nn.functional as F

from tests.graph_cases.case import M, N, Spec, case, fixed, floats, in_torch, ints, weights
from trtcore.sdk import Iterate, Scan


def chosen(b, x):
    return b.gather(x, b.squeeze(b.nonzero(b.greater(b.select(x, 1, 0), 0)), 1))


def rows(*shape):
    """The smallest call has no row with a positive first element, and the largest has no other. Those hold NaN."""

    def make(generator, sizes):
        x = generator.standard_normal(sizes)
        x[:, 0] = -np.abs(x[:, 0]) if sizes[0] == M.min else np.abs(x[:, 0]) if sizes[0] == M.max else x[:, 0]
        x[0, 0] = -1 if sizes[0] == M.opt else x[0, 0]
        x[x[:, 0] <= 0, 1:] = np.nan
        return x

    return Spec(shape, "float32", make)


def on_rows(name, build, expected):
    case(f"padded {name}", lambda b, x: build(b, chosen(b, x)), lambda x: expected(x[x[:, 0] > 0]), rows(M, 4))


def with_one_more(b, y):
    return b.concat([y, b.constant([[0.5, -1, 2, 0]])])


def in_numpy(y):
    return np.concatenate([y, np.float32([[0.5, -1, 2, 0]])])


def on_some_rows(name, build, expected):
    on_rows(name, lambda b, y: build(b, with_one_more(b, y)), lambda y: expected(in_numpy(y)))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


W, KERNEL = weights(3, 4), weights(2, 1, 1, 2)

case("nonzero", lambda b, x: b.nonzero(b.greater(x, 0.5)), lambda x: np.argwhere(x > 0.5), floats(N, M, 3))
case("masked select", lambda b, x: b.masked_select(x, b.greater(x, 0)), lambda x: x[x > 0], floats(N, 5))
on_rows("layers", lambda b, y: b.softmax(b.linear(y, W), 1), lambda y: softmax(y @ W.T, 1))
on_rows("softmax", lambda b, y: b.softmax(y, 0), lambda y: softmax(y, 0))
on_rows(
    "sums",
    lambda b, y: [b.reduce("sum", y, 0), b.reduce("prod", y), b.cumulative_sum(y, 0)],
    lambda y: [y.sum(0), y.prod(), y.cumsum(0)],
)
on_rows("size", lambda b, y: b.sizes([y.shape[0], 3 * y.shape[0] // 2]), lambda y: np.array([len(y), 3 * len(y) // 2]))
on_rows(
    "products",
    lambda b, y: [b.matmul(y, y, transpose_a=True), b.matmul(y, y, transpose_b=True)],
    lambda y: [y.T @ y, y @ y.T],
)
on_rows(
    "reshapes",
    lambda b, y: [b.flatten(y), b.flatten(b.transpose(y, (1, 0))), b.reshape(y, (2, -1))],
    lambda y: [y.ravel(), y.T.ravel(), y.reshape(2, -1)],
)
on_rows("square", lambda b, y: b.flatten(b.matmul(y, y, transpose_b=True)), lambda y: (y @ y.T).ravel())
on_rows(
    "slices",
    lambda b, y: [b.slice(y, 0, 1), b.slice(y, 0, -2), b.slice(y, 0, 0, 3, 2), b.flip(y, 0)],
    lambda y: [y[1:], y[-2:], y[:3:2], y[::-1]],
)
on_rows(
    "joined",
    lambda b, y: b.concat([y, with_one_more(b, y), b.slice(y, 0, 1)]),
    lambda y: np.concatenate([y, in_numpy(y), y[1:]]),
)
on_rows("tiled", lambda b, y: [b.tile(y, (2, 1)), b.repeat(y, 3, 0)], lambda y: [np.tile(y, (2, 1)), y.repeat(3, 0)])
on_rows("chosen again", lambda b, y: b.masked_select(y, b.less(y, 0.3)), lambda y: y[y < 0.3])
on_rows("sort", lambda b, y: b.top_k(y, y.shape[0], 0, False), lambda y: [np.sort(y, 0), np.argsort(y, 0)])
on_rows(
    "constant pad",
    lambda b, y: b.pad(y, [(1, 2), (0, 1)], value=7),
    lambda y: np.pad(y, [(1, 2), (0, 1)], constant_values=7),
)
on_rows(
    "convolution",
    lambda b, y: b.conv(b.reshape(y, (y.shape[0], 1, 2, 2)), KERNEL),
    lambda y: in_torch(F.conv2d)(y.reshape(-1, 1, 2, 2), KERNEL),
)
on_rows(
    "attention",
    lambda b, y: b.attention(*[b.unsqueeze(b.tile(y, (1, 4)), (0, 1))] * 3),
    lambda y: (softmax((z := np.tile(y, (1, 4))) @ z.T / 4, 1) @ z)[None, None],
)
on_some_rows(
    "extremes",
    lambda b, y: [b.reduce("max", y, 0), b.reduce("min", y), b.reduce("mean", y, 0), b.argmin(y, 0)],
    lambda y: [y.max(0), y.min(), y.mean(0), y.argmin(0)],
)
on_some_rows(
    "from the end", lambda b, y: [b.gather(y, [-1, 0]), b.index(y, [[-1], [2]])], lambda y: [y[[-1, 0]], y[[-1], [2]]]
)
for mode in ("edge", "wrap", "reflect"):
    on_some_rows(
        f"{mode} pad",
        lambda b, y, mode=mode: b.pad(with_one_more(b, y), [(1, 1), (0, 0)], mode),
        lambda y, mode=mode: np.pad(in_numpy(y), [(1, 1), (0, 0)], mode),
    )


def updated(b, x):
    places = b.squeeze(b.nonzero(b.greater(b.select(x, 1, 0), 0)), 1)
    new = b.multiply(b.gather(x, places), 2)
    base, spread = b.full(x.shape, 1.0), b.broadcast_to(b.unsqueeze(places, 1), new.shape)
    halves = b.floor_divide(places, 2)
    return [
        b.index_put(base, [places], new),
        b.scatter_elements(base, spread, new, 0),
        b.index_reduce("sum", base, [halves], new),
    ]


def updated_in_numpy(x):
    places, sums = np.flatnonzero(x[:, 0] > 0), np.ones_like(x)
    np.add.at(sums, places // 2, 2 * x[places])
    return [written := np.where(x[:, :1] > 0, 2 * x, np.float32(1)), written, sums]


def branches(b, x):
    y = chosen(b, x)
    return b.conditional(
        b.equal(y.shape[0], 0),
        lambda: [b.full((1,), 5.0)],
        lambda: [b.masked_select(y, b.less(y, b.reduce("max", y)))],
    )


def divided(b, x):
    nonzero = b.masked_select(x, x)
    return b.floor_divide(100, nonzero)


def unique_in_numpy(x, axis=None):
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    return [values, firsts, inverse.reshape(x.shape if axis is None else -1), counts]


def decayed(b, x):
    """The loop carries a padded state, and finds a size of its own on each trip."""
    y = chosen(b, x)

    def step(state, column):
        state = b.add(b.multiply(state, 0.5), column)
        return [state, b.reduce("sum", b.masked_select(state, b.greater(state, 0)))]

    return b.loop(step, [b.full(y.shape[:1], 1.0)], iterate=[Iterate(y, 1)], scans=[Scan()])


def decayed_in_numpy(x):
    y = x[x[:, 0] > 0]
    state, sums = np.ones(len(y), np.float32), []
    for column in y.T:
        state = state * 0.5 + column
        sums.append(state[state > 0].sum())
    return [state, np.float32(sums)]


case("padded loop", decayed, decayed_in_numpy, rows(M, 4))
case("update through a mask", updated, updated_in_numpy, rows(M, 4))
case(
    "branches of other sizes",
    branches,
    lambda x: y[y < y.max()] if len(y := x[x[:, 0] > 0]) else np.float32([5]),
    rows(M, 4),
)
case("padded divisor", divided, lambda x: 100 // x[x != 0], ints(-2, 3, M))
case("unique", lambda b, x: b.unique(x), unique_in_numpy, ints(-3, 4, N, 3))
case("unique rows", lambda b, x: b.unique(x, 0), lambda x: unique_in_numpy(x, 0), ints(0, 2, M, 2))
case(
    "runs",
    lambda b, x: b.unique(x, consecutive=True)[::3],
    lambda x: [np.int64([1, 2, 1, 3]), np.int64([2, 1, 3, 1])],
    fixed([1, 1, 2, 1, 1, 1, 3], "int64"),
)
case("repeated places", lambda b, x: b.repeated_places(x), lambda x: np.arange(len(x)).repeat(x), ints(0, 4, M))
case(
    "bincount",
    lambda b, x, w: [b.bincount(x, least=3), b.bincount(x, w)],
    lambda x, w: [np.bincount(x, minlength=3), np.bincount(x, w).astype(np.float32)],
    ints(0, 7, M),
    floats(M),
)
case("first", lambda b, x, n: b.first(x, n, 1), lambda x, n: x[:, : max(n, 0)], floats(2, M), ints(-1, 12))
case(
    "slice by data",
    lambda b, x, ends: [b.slice_by_data(x, 0, *b.scalars(ends), step) for step in (1, 2, -1)],
    lambda x, ends: [x[ends[0] : ends[1] : step] for step in (1, 2, -1)],
    floats(M, 2),
    ints(-6, 7, 2),
)
case(
    "ranges by data",
    lambda b, n, x: [b.arange_by_data(0, n), b.arange_by_data(n, -4, -3), b.arange_by_data(0, x, 0.25)],
    lambda n, x: [np.arange(n), np.arange(n, -4, -3), np.arange(0, x, 0.25, np.float32)],
    fixed(7, "int64"),
    fixed(1.6),
)
case(
    "size in a tensor",
    lambda b, x: b.full((b.as_size(b.reduce("sum", b.greater(x, 0))), 2), 1.0),
    lambda x: np.ones(((x > 0).sum(), 2), np.float32),
    floats(M),
)
