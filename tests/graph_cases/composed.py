"""What the builder composes from other ops."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

from tests.graph_cases.case import H, M, N, case, fixed, floats, in_torch, ints, uniform, weights
from trtcore import Dim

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

STACK = [[weights(3, inputs, seed=cell), weights(3, 3, seed=cell + 4)] for cell, inputs in enumerate((4, 4, 6, 6))]
case(
    "stacked_recurrent",
    lambda b, x, state: b.stacked_recurrent(
        [("tanh", *((b.constant(each), None) for each in cell)) for cell in STACK], x, [state], bidirectional=True
    ),
    in_torch(
        lambda x, state: torch.rnn_tanh(
            x, state, [torch.tensor(each) for cell in STACK for each in cell], False, 2, 0, False, True, False
        )
    ),
    floats(M, N, 4),
    floats(4, N, 3),
)
case(
    "silu_and_hard_swish",
    lambda b, x: [b.silu(x), b.hard_swish(x)],
    in_torch(lambda x: [F.silu(x), F.hardswish(x)]),
    floats(N, M, scale=3),
)
case(
    "instance_norm",
    lambda b, x, scale, bias: b.instance_norm(x, scale, bias),
    in_torch(lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias)),
    floats(N, 3, H, 4),
    floats(3),
    floats(3),
)
case(
    "unbind_and_diagonal_offsets",
    lambda b, x: [*b.unbind(x, -1), b.diagonal_offsets(*x.shape[:2])],
    lambda x: [x[..., 0], x[..., 1], np.arange(x.shape[1]) - np.arange(len(x))[:, None]],
    floats(N, M, 2),
)
case(
    "depth_to_space",
    lambda b, x: [b.depth_to_space(x, 2), b.depth_to_space(x, 2, "DCR")],
    in_torch(lambda x: [F.pixel_shuffle(x, 2), F.pixel_shuffle(F.channel_shuffle(x, 4), 2)]),
    floats(N, 12, M, 3),
)
case(
    "exclusive_and_reverse_sums",
    lambda b, x: [
        b.cumulative_sum(x, 0, exclusive=True),
        b.cumulative_sum(x, -1, reverse=True),
        b.cumulative_sum(x, 1, exclusive=True, reverse=True),
    ],
    lambda x: [x.cumsum(0) - x, x[:, ::-1].cumsum(1)[:, ::-1], x.sum(1, keepdims=True) - x.cumsum(1)],
    ints(-9, 9, M, H, dtype="float32"),
)
case(
    "softmax_of_no_axis",
    lambda b, x: [b.softmax(x), b.log_softmax(x, 0)],
    in_torch(lambda x: [x.softmax(-1), x.log_softmax(0)]),
    floats(),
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

AXIS_SETS = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]
for first, second in itertools.product(AXIS_SETS[:-1], AXIS_SETS):
    case(
        f"sum_over_{second}_after_sum_over_{first}",
        lambda b, x, y, first=first, second=second: b.reduce(
            "sum", b.multiply(b.subtract(x, b.reduce("sum", x, first, keepdim=True)), y), second
        ),
        lambda x, y, first=first, second=second: ((x - x.sum(first, keepdims=True)) * y).sum(second),
        uniform(1, 2, 4, 2, 2),
        uniform(1, 2, 4, 2, 2),
    )

for name, shape in {"small": (4, 2), "odd": (3, 5, 7), "dynamic": (N, M)}.items():
    case(
        f"cross_entropies_{name}",
        lambda b, x, y: b.reduce("sum", b.multiply(b.log_softmax(x, 1), y)),
        in_torch(lambda x, y: (x.log_softmax(1) * y).sum()),
        floats(*shape),
        uniform(0, 1, *shape),
    )
    case(
        f"mean_and_peak_of_softmax_{name}",
        lambda b, x, y: [b.reduce(kind, b.multiply(b.softmax(x, 1), y)) for kind in ("mean", "max")],
        in_torch(lambda x, y: [(x.softmax(1) * y).mean(), (x.softmax(1) * y).max()]),
        floats(*shape),
        uniform(0, 1, *shape),
    )

SIDE = Dim("side", min=2, opt=6, max=10)
for name, groups in {"depthwise": 48, "dense": 1}.items():
    kernel = weights(48, 48 // groups, 5, 5)
    case(
        f"one_pixel_first_{name}",
        lambda b, x, kernel=kernel, groups=groups: b.conv(
            b.conv(b.conv(x, weights(48, 8, 1, 1)), kernel, strides=2, padding=2, groups=groups), weights(8, 48, 1, 1)
        ),
        in_torch(
            lambda x, kernel=kernel, groups=groups: F.conv2d(
                F.conv2d(F.conv2d(x, torch.tensor(weights(48, 8, 1, 1))), torch.tensor(kernel), None, 2, 2, 1, groups),
                torch.tensor(weights(8, 48, 1, 1)),
            )
        ),
        floats(N, 8, SIDE, SIDE),
    )

W_MARKED, KERNEL_MARKED = weights(32, 64), weights(32, 32, 3, 3)


def on_levels(x, step, zero_point=0, low=-128, high=127):
    return (np.clip(np.rint(x / step) + zero_point, low, high) - zero_point) * step


def int8_weights(weight):
    """With a step of its own for each output, which is the next fp16 number."""
    exact = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True) / np.float32(127)
    half = exact.astype(np.float16)
    return on_levels(weight, np.where(half < exact, np.nextafter(half, np.float16(1)), half).astype(np.float32))


case(
    "marks",
    lambda b, x: [
        b.mark_int8(x, dynamic_range=127 / 64),
        b.mark_int8(x, dynamic_range=255 / 64, signed=False),
        b.mark_int8(x, step=1 / 32, zero_point=-100),
        b.mark_int8(x, step=np.float32([1, 2, 4]) / 64, axis=1),
        b.mark_int8(x, step=np.float32([1, 2, 4]) / 64, zero_point=np.array([0, 9, 255]), signed=False, axis=-1),
    ],
    lambda x: [
        on_levels(x, 1 / 64),
        on_levels(x, 1 / 64, 0, 0, 255),
        on_levels(x, 1 / 32, -100),
        on_levels(x, np.float32([1, 2, 4]) / 64),
        on_levels(x, np.float32([1, 2, 4]) / 64, np.float32([0, 9, 255]), 0, 255),
    ],
    floats(N, 3, scale=2),
)
case(
    "marked_linear",
    lambda b, x: b.linear(b.mark_int8(x, step=1 / 32), W_MARKED, W_MARKED[:, 0]),
    lambda x: on_levels(x, 1 / 32) @ int8_weights(W_MARKED).T + W_MARKED[:, 0],
    floats(N, 5, 64),
)


def marked_residual(b, x):
    x = b.mark_int8(x, step=1 / 32)
    return b.activation("relu", b.add(b.conv(x, KERNEL_MARKED, padding=1), x))


def marked_residual_in_torch(x):
    x = torch.tensor(on_levels(x.numpy(), 1 / 32))
    return (F.conv2d(x, torch.tensor(int8_weights(KERNEL_MARKED)), padding=1) + x).relu()


case("marked_residual", marked_residual, in_torch(marked_residual_in_torch), floats(N, 32, 8, 8))
