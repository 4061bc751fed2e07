import math

import numpy as np

from tests.graph_cases.case import H, M, N, bools, case, fixed, floats, ints, weights
from trtcore import ops

f32 = np.float32
TABLE = weights(12, 3)


def sizes_as_data(b, x):
    n, m = x.shape
    doubled = b.multiply(b.shape_of(x), 2)
    return [doubled, b.sizes([n * m, 7, (m + 1) // 2, m % 3]), b.tensor(n - m), b.divide(x, m)]


def reshape_by_shape_tensor(b, x):
    rows = b.reduce("prod", b.slice(b.shape_of(x), 0, 0, 2), keepdim=True)
    return b.reshape(x, b.known_sizes(b.concat([rows, b.constant([-1])])))


case(
    "sizes_as_data",
    sizes_as_data,
    lambda x: [
        np.multiply(x.shape, 2),
        [x.size, 7, (x.shape[1] + 1) // 2, x.shape[1] % 3],
        np.subtract(*x.shape),
        x / x.shape[1],
    ],
    floats(N, M),
)
case("reshape_by_shape_tensor", reshape_by_shape_tensor, lambda x: x.reshape(-1, 4), floats(N, M, 2, 2))
case(
    "constants",
    lambda b, x: [
        b.constant(TABLE),
        b.constant(True),
        b.constant([200, 3], "uint8"),
        b.constant(2**40 + 1),
        b.add(x, TABLE[0]),
    ],
    lambda x: [TABLE, True, np.uint8([200, 3]), 2**40 + 1, x + TABLE[0]],
    floats(N, 3),
)
case(
    "passthrough_and_repeats",
    lambda b, x, k, unused: [x, x, k],
    lambda x, k, unused: [x, x, k],
    floats(N),
    ints(0, 256, 3, dtype="uint8"),
    floats(M),
)
case(
    "full",
    lambda b, x, v: [
        b.full(x.shape, 2.5),
        b.full((x.shape[0], 2), v, "int32"),
        b.full((), True),
        b.full((400, 400), 1),
    ],
    lambda x, v: [np.full_like(x, 2.5), np.full((len(x), 2), v, np.int32), True, np.ones((400, 400), np.int64)],
    floats(N, M),
    ints(1, 9),
)
case(
    "ranges",
    lambda b, x: [
        b.iota(x.shape[0], "int32"),
        b.arange(2, x.shape[0] * 3, 2),
        b.arange(x.shape[0], 0, -1, "float32"),
        b.arange(0, 1, 0.3),
        b.iota(70_000),
    ],
    lambda x: [
        np.arange(len(x), dtype=np.int32),
        np.arange(2, len(x) * 3, 2),
        f32(np.arange(len(x), 0, -1)),
        f32([0, 0.3, 0.6, 0.9]),
        np.arange(70_000),
    ],
    floats(N),
)
for name, spec in {"floats": floats(N, M, 4), "bools": bools(N, M, 4), "int64": ints(-(2**60), 2**60, N, M, 4)}.items():
    case(
        f"reshapes_of_{name}",
        lambda b, x: [
            b.reshape(x, (-1, 2)),
            b.flatten(x, 1),
            b.unsqueeze(x, (0, -1)),
            b.with_rank(x, 5),
            b.squeeze(b.unsqueeze(x, 1), 1),
            b.transpose(x, (2, 0, 1)),
            b.move_axis(x, 0, -1),
        ],
        lambda x: [
            x.reshape(-1, 2),
            x.reshape(len(x), -1),
            x[None, ..., None],
            x[None, None],
            x,
            x.transpose(2, 0, 1),
            np.moveaxis(x, 0, -1),
        ],
        spec,
    )
    case(
        f"slices_of_{name}",
        lambda b, x: [
            b.slice(x, 1, 1),
            b.slice(x, 1, -3, 99),
            b.slice(x, 1, None, None, -2),
            b.slice(x, 1, 3, 5),
            b.slice(x, 0, 0, -1),
            b.select(x, 1, -1),
            b.narrow(x, 2, 1, 2),
            b.flip(x, (0, 1)),
        ],
        lambda x: [x[:, 1:], x[:, -3:], x[:, ::-2], x[:, 3:5], x[:-1], x[:, -1], x[..., 1:3], x[::-1, ::-1]],
        spec,
    )
    case(
        f"joins_of_{name}",
        lambda b, x: [
            b.concat([x, b.flip(x, 1)], 1),
            b.stack([x, x], -1),
            *b.split(x, [1, x.shape[1] - 1], 1),
            b.tile(x, (2, 1, 3)),
            b.repeat(x, 2, 1),
        ],
        lambda x: [
            np.concatenate([x, x[:, ::-1]], 1),
            np.stack([x, x], -1),
            x[:, :1],
            x[:, 1:],
            np.tile(x, (2, 1, 3)),
            x.repeat(2, 1),
        ],
        spec,
    )
    case(
        f"pads_of_{name}",
        lambda b, x: [b.pad(x, [(1, 1), (3, 0)], mode) for mode in ("constant", "reflect", "edge", "wrap")],
        lambda x: [np.pad(x, [(0, 0), (1, 1), (3, 0)], mode) for mode in ("constant", "reflect", "edge", "wrap")],
        spec,
    )
case(
    "slice_by_another_size",
    lambda b, x: [
        b.slice(b.constant(TABLE), 0, *ends) for ends in ((0, x.shape[0]), (-x.shape[0], None), (x.shape[0] - 3, None))
    ],
    lambda x: [TABLE[: len(x)], TABLE[-len(x) :], TABLE[len(x) - 3 :]],
    floats(N),
)
case(
    "pad_by_dynamic_amounts_and_crop",
    lambda b, x, v: [b.pad(x, [(0, -x.shape[0] % 4), (-1, 2)], value=v), b.pad(x, [(1, 0)], value=-math.inf)],
    lambda x, v: [
        np.pad(x[:, 1:], [(0, -len(x) % 4), (0, 2)], constant_values=v),
        np.pad(x, [(0, 0), (1, 0)], constant_values=-math.inf),
    ],
    floats(H, 3),
    floats(),
)
case(
    "broadcasts",
    lambda b, x, y: [*b.broadcast(x, y), b.broadcast_to(y, (2, 3, y.shape[0]))],
    lambda x, y: [*np.broadcast_arrays(x, y), np.broadcast_to(y, (2, 3, len(y)))],
    floats(N, 1),
    ints(0, 9, M),
)
case(
    "empty_tensors",
    lambda b, e, x: [
        b.add(e, 1),
        b.concat([e, x], 1),
        b.reduce("sum", e, 1),
        b.matmul(e, b.constant(np.zeros((0, 2), f32))),
        b.pad(e, [(1, 1)], value=3),
    ],
    lambda e, x: [e, x, e.sum(1), np.zeros((len(e), 2), f32), np.full((len(e), 2), 3, f32)],
    floats(N, 0),
    floats(N, 2),
)
case(
    "sometimes_empty",
    lambda b, x: [b.reduce("sum", b.slice(x, 0, 1), 0), b.concat([b.slice(x, 0, 1), x])],
    lambda x: [x[1:].sum(0), np.concatenate([x[1:], x])],
    floats(N, 4),
)
for dtype in ("int32", "int64"):
    case(
        f"gathers_by_{dtype}",
        lambda b, x, i: [
            b.gather(x, i, 1),
            b.gather(b.constant(TABLE), i),
            b.gather(x, -1, 0),
            b.gather_elements(x, i, 1),
        ],
        lambda x, i: [x[:, i], TABLE[i], x[-1], np.take_along_axis(x[: len(i)], i, 1)],
        floats(H, 4),
        ints(-4, 4, N, 3, dtype=dtype),
    )
case(
    "advanced_indexing",
    lambda b, x, i, j: [b.index(x, [None, i, j]), b.index(x, [None, i, None, j]), b.index(x, [None, None, j])],
    lambda x, i, j: [x[:, i, j], x[:, i, :, j], x[:, :, j]],
    floats(N, 3, 4, 5),
    ints(-3, 3, M, 1),
    ints(-4, 4, 2),
)


def written(x, index, values):
    x = x.copy()
    x[index] = values
    return x


case(
    "index_put",
    lambda b, x, i, j, v: [b.index_put(x, [i, None, j], v), b.index_put(x, [None, None, j], 7)],
    lambda x, i, j, v: [written(x, np.s_[i, :, j], v), written(x, np.s_[:, :, j], 7)],
    floats(4, N, 5),
    fixed([3, -4, 1], "int64"),
    fixed([-1, 0, 2], "int64"),
    floats(3, N),
)
case(
    "scatter_elements",
    lambda b, x, i, v: [b.scatter_elements(x, i, v, 1), b.scatter_elements(x, i, -1, 1)],
    lambda x, i, v: [written(x, ([[0], [1]], i), v), written(x, ([[0], [1]], i), -1)],
    floats(M, 4),
    fixed([[3, 0], [-2, 1]], "int64"),
    floats(2, 2),
)


def _with_tokens(cache, token, positions):
    result = cache.copy()
    for row, position in enumerate(positions):
        result[row, :, position:][:, : token.shape[2]] = token[row]
    return result


case(
    "cache_update",
    lambda b, *operands: b.emit(ops.CacheUpdate(), *operands),
    _with_tokens,
    floats(N, 2, 5, 3),
    floats(N, 2, 1, 3),
    ints(-5, 5, N),
)
case(
    "cache_update_of_three",
    lambda b, *operands: b.emit(ops.CacheUpdate(), *operands),
    _with_tokens,
    floats(N, 2, 7, 4),
    floats(N, 2, 3, 4),
    ints(0, 5, N),
)
