"""What the builder composes from other ops."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.graph_cases.case import H, M, N, case, fixed, floats, in_torch, ints, uniform, weights

EQUATIONS = ("bij,bkj->bki", "...j,...j", "bij,bij->")
case(
    "einsum",
    lambda b, x: [b.einsum(each, x, x) for each in EQUATIONS] + [b.einsum("bij,bij->b", x, b.slice(x, 2, 0, 1))],
    lambda x: [np.einsum(each, x, x) for each in EQUATIONS] + [np.einsum("bij,bij->b", x, x[..., :1])],
    uniform(1, 2, N, M, 4),
)

GRIDS = [("linear", "reflection", True), ("nearest", "border", False), ("cubic", "zeros", False)]
case(
    "grid_sample",
    lambda b, x, grid: [b.grid_sample(x, grid, *each) for each in GRIDS],
    in_torch(
        lambda x, grid: [
            F.grid_sample(x, grid, mode if mode == "nearest" else f"bi{mode}", *rest) for mode, *rest in GRIDS
        ]
    ),
    uniform(1, 2, N, 2, H, 5),
    uniform(-1, 1, N, 2, 3, 2),
)
case(
    "roi_align_of_whole_pixels",
    lambda b, x, boxes, images: b.roi_align(x, boxes, images, (2, 1), scale=0.5, samples=0, aligned=True),
    lambda x, boxes, images: np.stack([x[1, :, 0:4, 1:3], x[0, :, 2:6, 0:2]]).reshape(2, 3, 2, 1, 4).mean(-1),
    uniform(1, 2, 2, 3, H, 5),
    fixed([[2, 0, 6, 8], [0, 4, 4, 12]]),
    fixed([1, 0], "int64"),
)

GRU = weights(9, 4), weights(9, 3, seed=2), weights(9, seed=3), weights(9, seed=4)
case(
    "recurrent",
    lambda b, x, state: b.recurrent("gru", x, [state], *(tuple(map(b.constant, GRU[side::2])) for side in (0, 1)))[0],
    in_torch(
        lambda x, state: torch.gru(x, state[None], list(map(torch.tensor, GRU)), True, 1, 0, False, False, False)[0]
    ),
    floats(M, N, 4),
    floats(N, 3),
)


def quantised(b, x):
    step = b.weight("step", b.known_contents(b.divide(np.float32([1, 2, 4]), 8)))
    levels = b.quantize(x, step, 9, axis=1, dtype="uint8")
    return levels, b.dequantize(levels, step, 9, axis=1)


def quantised_in_numpy(x):
    step = np.float32([1, 2, 4]) / 8
    levels = (np.rint(x / step) + 9).clip(0, 255)
    return levels.astype(np.uint8), (levels - 9) * step


case("quantisation", quantised, quantised_in_numpy, floats(N, 3, scale=20))

KINDS = {"sum": "sum", "prod": "prod", "min": "amin", "max": "amax"}
case(
    "combining_writes",
    lambda b, x, at, y: (
        [b.scatter_reduce(kind, x, at, y, 1) for kind in KINDS] + [b.index_reduce("sum", x, [0, b.subtract(at, 2)], y)]
    ),
    in_torch(
        lambda x, at, y: (
            [x.scatter_reduce(1, at, y, kind) for kind in KINDS.values()]
            + [x.index_put([torch.tensor(0), at - 2], y, True)]
        )
    ),
    uniform(1, 2, N, M),
    ints(0, 2, N, 4),
    uniform(0.5, 3, N, 4),
)
case(
    "stable_order_and_log_sum_exp",
    lambda b, x: [*b.top_k(x, x.shape[1], 1, stable=True), b.log_sum_exp(x, 1)],
    in_torch(lambda x: [*x.sort(dim=1, descending=True, stable=True), x.logsumexp(1)]),
    ints(1, 4, N, H, dtype="float32"),
)

SIZES = [((5, 9), True), ((5, 9), False), ((15, 9), True), ((20, 12), False)]
case(
    "resizes_of_one_tensor",
    lambda b, x: [
        b.resize(x, sizes, "linear", "align_corners" if corners else "half_pixel") for sizes, corners in SIZES
    ],
    in_torch(lambda x: [F.interpolate(x, sizes, mode="bilinear", align_corners=corners) for sizes, corners in SIZES]),
    uniform(1, 2, N, 2, H, 6),
)

for pair in ((True, True), (True, False), (False, True), (False, False)):
    case(
        f"choice_of_{pair[0]}_or_{pair[1]}",
        lambda b, x, pair=pair: b.logical_and(b.unary("isinf", x), b.where(b.less(x, 0), *pair)),
        lambda x, pair=pair: np.isinf(x) & np.where(x < 0, *pair),
        fixed([-1, np.inf, 2, -np.inf]),
    )
