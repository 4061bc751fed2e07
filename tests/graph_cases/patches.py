"""Windows as columns, running products, and a resize after a loop."""

import numpy as np
import torch.nn.functional as F

from tests.graph_cases.case import H, M, N, case, floats, in_torch

GEOMETRY = {"strides": (2, 1), "padding": (1, 2), "dilations": (1, 2)}
IN_TORCH = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}

case(
    "unfold_and_fold",
    lambda b, x: [
        columns := b.unfold(x, (3, 2), **GEOMETRY),
        b.fold(b.multiply(columns, columns), x.shape[2:], (3, 2), **GEOMETRY),
    ],
    in_torch(
        lambda x: [columns := F.unfold(x, (3, 2), **IN_TORCH), F.fold(columns**2, x.shape[2:], (3, 2), **IN_TORCH)]
    ),
    floats(N, 2, H, 6),
)
case("cumulative_product", lambda b, x: b.cumulative_product(x, 1), lambda x: x.cumprod(1), floats(N, H, 3))


def resized_after_a_loop(b, x):
    (y,) = b.loop(lambda state: [b.activation("tanh", state)], [x], trips=x.shape[0])
    return b.resize(y, [2 * x.shape[2]], "nearest", "asymmetric")


def resized_in_numpy(x):
    for _ in range(len(x)):
        x = np.tanh(x)
    return x.repeat(2, 2)


case("resize_after_a_loop", resized_after_a_loop, resized_in_numpy, floats(N, 4, M))
