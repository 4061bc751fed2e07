"""Sizes of 0, and ranks above 8."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.graph_cases.case import M, N, case, floats, in_torch, ints, weights
from trtcore import Dim

P = Dim("p", min=0, opt=4, max=12)


def _cached_attention(b, query, past, new):
    keys = b.concat([past, new], 2)
    return [b.attention(query, keys, keys), keys]


def _cached_attention_in_torch(query, past, new):
    keys = torch.cat([past, new], 2)
    return F.scaled_dot_product_attention(query, keys, keys), keys


for dtype in ("float32", "float16"):
    case(
        f"attention_after_an_empty_cache_{dtype}",
        _cached_attention,
        in_torch(_cached_attention_in_torch),
        *(floats(2, 4, length, 64, dtype=dtype) for length in (M, P, M)),
    )
    case(
        f"attention_on_no_keys_{dtype}",
        lambda b, query, keys: b.attention(query, keys, keys),
        in_torch(lambda query, keys: (query @ keys.mT / 8).softmax(-1) @ keys),
        *(floats(2, 4, length, 64, dtype=dtype) for length in (M, P)),
    )

case(
    "reductions_of_an_empty_axis",
    lambda b, x: [b.reduce(kind, x, 1) for kind in ("sum", "prod", "mean", "any", "all")],
    in_torch(lambda x: [x.sum(1), x.prod(1), x.mean(1), x.any(1), x.all(1)]),
    floats(N, P, 16),
)
case("matmul_of_an_empty_depth", lambda b, x, y: b.matmul(x, y), np.matmul, floats(N, P), floats(P, 16))
case(
    "padding_of_nothing",
    lambda b, x: b.pad(x, [(1, 2)], value=3),
    lambda x: np.pad(x, [(0, 0), (1, 2)], constant_values=3),
    floats(N, P),
)
case(
    "empty_results_beside_others",
    lambda b, x, ids, table: [
        b.softmax(x, 0),
        b.reshape(x, (-1, 4)),
        b.cumulative_sum(x, 0),
        b.gather(table, ids),
        b.slice(x, 0, -3),
        b.concat([b.linear(x, b.constant(weights(16, 16))), table]),
    ],
    in_torch(
        lambda x, ids, table: [
            x.softmax(0),
            x.reshape(len(x) * 4, 4),
            x.cumsum(0),
            table[ids],
            x[-3:],
            torch.cat([x @ torch.from_numpy(weights(16, 16)).T, table]),
        ]
    ),
    floats(P, 16),
    ints(0, 5, P),
    floats(5, 16),
)
case(
    "an_empty_batch",
    lambda b, x: b.conv(x, b.constant(weights(8, 4, 3, 3))),
    in_torch(lambda x: F.conv2d(x, torch.from_numpy(weights(8, 4, 3, 3)))),
    floats(P, 4, 6, 6),
)

_SPLIT = (2, 3, 2, 2, 2, 3, 2, 2)
_ORDER = (0, 3, 6, 4, 7, 2, 1, 5, 8)
case(
    "patches_through_nine_axes",
    lambda b, x: b.reshape(b.transpose(b.reshape(x, (x.shape[0], *_SPLIT)), _ORDER), (-1, 24)),
    lambda x: x.reshape(-1, *_SPLIT).transpose(_ORDER).reshape(-1, 24),
    floats(N, 576),
)


def _on_ten_axes(b, x, y):
    product = b.multiply(b.reshape(x, (x.shape[0], 1, *(2, 1) * 4)), b.reshape(y, (1, y.shape[0], *(1, 2) * 4)))
    turned = b.concat([product, b.slice(b.transpose(product, (0, 1, *range(9, 1, -1))), 5, 1)], 5)
    return b.reduce("sum", turned, (1, 3, 5, 7, 9))


def _on_ten_axes_in_numpy(x, y):
    product = x.reshape(-1, 1, *(2, 1) * 4) * y.reshape(1, -1, *(1, 2) * 4)
    turned = product.transpose(0, 1, *range(9, 1, -1))[:, :, :, :, :, 1:]
    return np.concatenate([product, turned], 5).sum((1, 3, 5, 7, 9))


case("arithmetic_on_ten_axes", _on_ten_axes, _on_ten_axes_in_numpy, floats(N, 16), floats(M, 16))
