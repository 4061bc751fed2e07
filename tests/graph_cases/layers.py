import math

import numpy as np
import torch
import torch.nn.functional as F

from tests.graph_cases.case import H, M, N, Spec, bools, case, fixed, floats, in_torch, ints, uniform, weights
from trtcore import Dim

NAN = math.nan
T = torch.from_numpy

for dtype in ("float32", "float16", "bfloat16"):
    case(
        f"reductions_{dtype}",
        lambda b, x: (
            [b.reduce(kind, x, (0, -1)) for kind in ("sum", "mean", "prod", "min", "max")]
            + [b.reduce("sum", x), b.cumulative_sum(x, 1), b.cumulative_sum(x, 0)]
        ),
        lambda x: (
            [getattr(x, kind)((0, -1)) for kind in ("sum", "mean", "prod", "min", "max")]
            + [x.sum(), x.cumsum(1), x.cumsum(0)]
        ),
        uniform(0.5, 1.5, N, M, 3, dtype=dtype),
    )
case(
    "integer_reductions",
    lambda b, k: [b.reduce(kind, k, 1, keepdim=True) for kind in ("sum", "min", "max")] + [b.cumulative_sum(k, 1)],
    lambda k: [getattr(k, kind)(1, keepdims=True) for kind in ("sum", "min", "max")] + [k.cumsum(1)],
    ints(-(2**58), 2**58, N, M),
)
case(
    "bool_reductions",
    lambda b, x: [b.reduce(kind, x, 1) for kind in ("any", "all", "sum", "max")] + [b.cumulative_sum(x, 0)],
    lambda x: [x.any(1), x.all(1), x.sum(1), x.max(1), x.cumsum(0)],
    bools(H, 2),
)
case(
    "long_half_mean",
    lambda b, x: b.reduce("mean", x, 1),
    lambda x: x.mean(1),
    uniform(90, 110, 2, 8192, dtype="float16"),
)
case(
    "extremes_with_nan_and_ties",
    lambda b, x: [b.reduce("min", x, 1), b.reduce("max", x, 1), b.argmax(x, 1), b.argmin(x, 1, keepdim=True)],
    lambda x: [x.min(1), x.max(1), x.argmax(1), x.argmin(1, keepdims=True)],
    fixed([[1, NAN, 3, NAN], [2, 2, 0, 0], [NAN, 1, 2, 3], [-math.inf] * 4, [math.inf] * 4]),
)
case("argmax_of_integers", lambda b, k: b.argmax(k, 0), lambda k: k.argmax(0), ints(0, 3, M, 8))
case(
    "top_k",
    lambda b, x: [*b.top_k(x, 2, 0), *b.top_k(x, x.shape[0], 0, largest=False), *b.top_k(b.flatten(x), 3)],
    in_torch(lambda x: [*x.topk(2, 0), *x.sort(0), *x.flatten().topk(3)]),
    floats(M, 4),
)
case(
    "top_k_of_int64",
    lambda b, k: b.top_k(k, 3),
    in_torch(lambda k: [*k.topk(3)]),
    fixed([[2**60 + 1, -5, 2**60 + 3, 2**60, 2**60 + 2]], "int64"),
)
ORDERS = (0, 0.5, 1, 2, 3, -1, math.inf, -math.inf)
case(
    "norms_and_variance",
    lambda b, x: [b.variance(x, 1, correction=1), *(b.norm(x, order, 1) for order in ORDERS)],
    lambda x: [x.var(1, ddof=1), *(np.linalg.norm(x, order, 1) for order in ORDERS)],
    floats(N, M),
)

W, BIAS = weights(8, 16), weights(8)
for dtype in ("float32", "float16", "bfloat16"):
    case(
        f"matmul_{dtype}",
        lambda b, x, y, v: [b.matmul(x, y), b.matmul(y, x, True, True), b.matmul(x, v), b.matmul(v, y), b.matmul(v, v)],
        lambda x, y, v: [x @ y, y.mT @ x.mT, x @ v, v @ y, v @ v],
        floats(N, 1, 3, M, dtype=dtype),
        floats(2, M, 4, dtype=dtype),
        floats(M, dtype=dtype),
    )
case(
    "integer_matmul",
    lambda b, x, y: b.matmul(x, y, transpose_b=True),
    lambda x, y: x @ y.T,
    ints(-(2**29), 2**29, N, 3, 4),
    ints(0, 2**29, 5, 4),
)
case("outer_product", lambda b, x, y: b.matmul(x, y), np.matmul, floats(N, 4, 1), floats(1, M))
case(
    "linear", lambda b, x: [b.linear(x, W, BIAS), b.linear(x, W)], lambda x: [x @ W.T + BIAS, x @ W.T], floats(N, M, 16)
)

K1, K2, K3, KB = weights(6, 2, 3), weights(6, 2, 3, 2), weights(6, 4, 2, 3, 2), weights(6)
case(
    "conv_1d_2d_3d",
    lambda b, x, y, z: [
        b.conv(x, K1, KB, strides=2, padding=1, groups=2),
        b.conv(y, K2, KB, strides=(2, 1), padding=[(2, 0), 1], dilations=(1, 2), groups=2),
        b.conv(z, K3),
    ],
    in_torch(
        lambda x, y, z: [
            F.conv1d(x, T(K1), T(KB), 2, 1, groups=2),
            F.conv2d(F.pad(y, (1, 1, 2, 0)), T(K2), T(KB), (2, 1), 0, (1, 2), 2),
            F.conv3d(z, T(K3)),
        ]
    ),
    floats(N, 4, H),
    floats(N, 4, H, M),
    floats(N, 4, 3, H, 4),
)
PATCHES, TUBES = weights(6, 4, 16, 16), weights(6, 4, 2, 16, 16)
case(
    "conv_with_long_strides",
    lambda b, x, y, z: [
        b.conv(x, K1, KB, strides=9, padding=7, groups=2),
        b.conv(y, PATCHES, KB, strides=16),
        b.conv(y, K2, strides=(2, 12), padding=[1, (0, 2)], dilations=(1, 3), groups=2),
        b.conv(z, TUBES, strides=(2, 16, 16)),
    ],
    in_torch(
        lambda x, y, z: [
            F.conv1d(x, T(K1), T(KB), 9, 7, groups=2),
            F.conv2d(y, T(PATCHES), T(KB), 16),
            F.conv2d(F.pad(y, (0, 2, 1, 1)), T(K2), None, (2, 12), 0, (1, 3), 2),
            F.conv3d(z, T(TUBES), None, (2, 16, 16)),
        ]
    ),
    floats(N, 4, H),
    floats(N, 4, 48, Dim("w", min=16, opt=61, max=64)),
    floats(N, 4, 4, 32, 48),
)
case(
    "geometry_as_frameworks_give_it",
    lambda b, x: [
        b.conv(x, K2, padding=b.same_padding(x, (3, 2))),
        b.max_pool(x, 3, strides=2, padding=b.ceil_mode_padding(x, (3, 3), strides=2, padding=1)),
        b.squeeze_ones(b.strided_slice(x, [1, None], [2, -1], [1, 2], [1, 2]), (1, 3)),
    ],
    in_torch(
        lambda x: [
            F.conv2d(F.pad(x, (0, 1, 1, 1)), T(K2)),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            x[:, 1, :-1:2],
        ]
    ),
    floats(N, 2, H, 4),
)
case(
    "conv_with_dynamic_padding",
    lambda b, x: b.conv(x, K2, strides=2, padding=[(0, x.shape[2] % 2 + 1), 0]),
    in_torch(lambda x: F.conv2d(F.pad(x, (0, 0, 0, x.shape[2] % 2 + 1)), T(K2), stride=2)),
    floats(N, 2, H, 4),
)
for dtype in ("float32", "float16", "bfloat16"):
    case(
        f"conv_with_computed_weights_{dtype}",
        lambda b, x, w, c: [b.conv(x, w, c, padding=1), b.conv_transpose(x, w, c, strides=2)],
        in_torch(lambda x, w, c: [F.conv2d(x, w, c, padding=1), F.conv_transpose2d(x, w, c, 2)]),
        floats(N, 4, H, 5, dtype=dtype),
        floats(4, 4, 3, 3, dtype=dtype, scale=0.2),
        floats(4, dtype=dtype),
    )
TRANSPOSED = [(2, 1, 1, 1), (3, 0, 2, 1), (2, 1, 0, 2), (1, 2, 0, 2)]  # strides, padding, output padding, dilations
for strides, padding, extra, dilations in TRANSPOSED:
    settings = {"padding": padding, "output_padding": extra, "groups": 2}
    case(
        f"conv_transpose_{strides}_{padding}_{extra}_{dilations}",
        lambda b, x, s=strides, d=dilations, rest=settings: b.conv_transpose(
            x, K2, KB[:4], strides=s, dilations=d, **rest
        ),
        in_torch(
            lambda x, s=strides, d=dilations, rest=settings: F.conv_transpose2d(
                x, T(K2), T(KB[:4]), s, dilation=d, **rest
            )
        ),
        floats(N, 6, H, 5),
    )
case(
    "conv_transpose_1d_3d",
    lambda b, x, z: [b.conv_transpose(x, K1, strides=2), b.conv_transpose(z, K3, strides=(1, 2, 1), padding=(0, 1, 0))],
    in_torch(
        lambda x, z: [F.conv_transpose1d(x, T(K1), stride=2), F.conv_transpose3d(z, T(K3), None, (1, 2, 1), (0, 1, 0))]
    ),
    floats(N, 6, M),
    floats(N, 6, 2, 3, 4),
)


def mean_of_what_is_inside(x, padding, window, stride):
    return F.avg_pool2d(F.pad(x, padding), window, stride) / F.avg_pool2d(
        F.pad(torch.ones_like(x), padding), window, stride
    )


for dtype in ("float32", "float16"):
    case(
        f"max_pool_{dtype}",
        lambda b, x: [
            b.max_pool(x, 3, strides=2, padding=1),
            b.max_pool(x, (2, 3), dilations=2),
            b.max_pool(x, 2, strides=2, padding=[(0, x.shape[2] % 2), (0, 1)]),
        ],
        in_torch(
            lambda x: [
                F.max_pool2d(x, 3, 2, 1),
                F.max_pool2d(x, (2, 3), 1, 0, 2),
                F.max_pool2d(x, 2, 2, ceil_mode=True),
            ]
        ),
        uniform(-9, -1, N, 2, H, 7, dtype=dtype),
    )
    case(
        f"average_pool_{dtype}",
        lambda b, x: (
            [b.average_pool(x, 3, strides=2, padding=1, counts_padding=counts) for counts in (False, True)]
            + [
                b.average_pool(x, 3, strides=2, padding=[(1, 2), (0, 1)], counts_padding=counts)
                for counts in (False, True)
            ]
            + [b.average_pool(x, 2, strides=2, padding=[(0, x.shape[2] % 2), 0])]
        ),
        in_torch(
            lambda x: (
                [F.avg_pool2d(x, 3, 2, 1, count_include_pad=counts) for counts in (False, True)]
                + [
                    mean_of_what_is_inside(x, (0, 1, 1, 2), 3, 2),
                    F.avg_pool2d(F.pad(x, (0, 1, 1, 2)), 3, 2),
                    F.avg_pool2d(x, 2, ceil_mode=True),
                ]
            )
        ),
        floats(N, 2, H, 6, dtype=dtype),
    )
case(
    "pool_1d_3d",
    lambda b, x, z: [
        b.max_pool(x, 2),
        b.average_pool(x, 3, strides=2),
        b.max_pool(z, 2),
        b.average_pool(z, 2, padding=1),
    ],
    in_torch(
        lambda x, z: [
            F.max_pool1d(x, 2, 1),
            F.avg_pool1d(x, 3, 2),
            F.max_pool3d(z, 2, 1),
            F.avg_pool3d(z, 2, 1, 1, count_include_pad=False),
        ]
    ),
    floats(N, 2, H),
    floats(N, 2, 3, M, 4),
)
POOLED = [(1, 1), (4, 3), (5, 8)]
case(
    "adaptive_pools",
    lambda b, x: [pool(x, sizes) for pool in (b.adaptive_average_pool, b.adaptive_max_pool) for sizes in POOLED],
    in_torch(lambda x: [pool(x, sizes) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for sizes in POOLED]),
    floats(N, 2, H, 6),
)

RESIZES = {
    "nearest": ("nearest", "asymmetric", {"mode": "nearest"}),
    "nearest_exact": ("nearest", "half_pixel", {"mode": "nearest-exact"}),
    "linear": ("linear", "half_pixel", {"mode": "bilinear"}),
    "linear_corners": ("linear", "align_corners", {"mode": "bilinear", "align_corners": True}),
    "cubic": ("cubic", "half_pixel", {"mode": "bicubic"}),
    "cubic_corners": ("cubic", "align_corners", {"mode": "bicubic", "align_corners": True}),
}


def resize_case(name, mode, coordinates, settings):
    def targets(x):
        return [(x.shape[2] * 2, 24), (9, 4), (1, 17)]

    case(
        f"resize_{name}",
        lambda b, x: [b.resize(x, sizes, mode, coordinates) for sizes in targets(x)],
        in_torch(lambda x: [F.interpolate(x, sizes, **settings) for sizes in targets(x)]),
        uniform(1, 2, N, 2, H, 6),
    )


for name, arguments in RESIZES.items():
    resize_case(name, *arguments)
case(
    "resize_by_scale",
    lambda b, x: b.resize(x, (x.shape[2] * 3 // 2,), "linear", "half_pixel", [1.5]),
    in_torch(lambda x: F.interpolate(x, scale_factor=1.5, mode="linear")),
    uniform(1, 2, N, 2, H),
)
case(
    "resize_asymmetric",
    lambda b, x: b.resize(x, (12,), "linear", "asymmetric"),
    lambda x: np.float32(np.interp(np.arange(12) * x.size / 12, np.arange(x.size), x.ravel()))[None, None],
    uniform(1, 2, 1, 1, M),
)
case(
    "nearest_on_pixel_edges",
    lambda b, x: [b.resize(x, (size,), "nearest", "asymmetric") for size in (21, 35, 77, 82, 110, 154)],
    in_torch(lambda x: [F.interpolate(x, size) for size in (21, 35, 77, 82, 110, 154)]),
    floats(1, 1, Dim("w", 14, 66, 123)),
)

SCALE, SHIFT, VARIANCE = weights(8, seed=2), weights(8, seed=3), np.abs(weights(8, seed=4)) + 0.1
for dtype, spread in {"float32": 1, "float16": 900, "bfloat16": 1}.items():
    case(
        f"normalisations_{dtype}",
        lambda b, x: [
            b.layer_norm(x, SCALE, SHIFT, epsilon=0.1),
            b.layer_norm(x, axis=1),
            b.layer_norm(x, axis=0),
            b.rms_norm(x, SCALE),
            b.group_norm(x, 2, SCALE, SHIFT),
            b.batch_norm(x, SHIFT, VARIANCE, SCALE, BIAS),
        ],
        in_torch(
            lambda x: [
                F.layer_norm(x, (8,), T(SCALE), T(SHIFT), 0.1),
                F.layer_norm(x, x.shape[1:]),
                F.layer_norm(x, x.shape),
                F.rms_norm(x, (8,), T(SCALE), 1e-6),
                F.group_norm(x, 2, T(SCALE), T(SHIFT)),
                F.batch_norm(x, T(SHIFT), T(VARIANCE), T(SCALE), T(BIAS)),
            ]
        ),
        floats(N, 8, M, 8, dtype=dtype, scale=spread),
    )
    case(
        f"softmax_{dtype}",
        lambda b, x: [b.softmax(x), b.softmax(x, 0), b.softmax(b.flatten(x)), b.log_softmax(x, 1)],
        in_torch(lambda x: [x.softmax(-1), x.softmax(0), x.flatten().softmax(0), x.log_softmax(1)]),
        floats(N, M, 4, dtype=dtype, scale=3),
    )
MIXING = weights(8, 8, 1, 1, seed=5)
case(
    "group_norm_between_convolutions",
    lambda b, x: b.conv(b.group_norm(b.conv(x, MIXING), 2, SCALE, SHIFT), MIXING),
    in_torch(lambda x: F.conv2d(F.group_norm(F.conv2d(x, T(MIXING)), 2, T(SCALE), T(SHIFT)), T(MIXING))),
    floats(N, 8, M, 8),
)
case(
    "layer_norm_far_from_zero",
    lambda b, x: b.layer_norm(x),
    in_torch(lambda x: F.layer_norm(x.double(), (64,)).float()),
    uniform(299, 301, 4, 64),
    tolerance=1e-3,  # float32 holds these inputs' mean to 3e-5; a one-pass variance would be off by 1e-2
)


def with_a_blind_query(generator, shape):
    mask = generator.random(shape) > 0.4
    mask[..., 0, :] = False
    return mask


def attention_case(name, dtype, size, *mask, key_heads=4, causal=False, additive=False):
    def build(b, q, k, v, allowed=None):
        mask = b.cast(b.where(allowed, 0.5, -math.inf), dtype) if additive else allowed
        return b.attention(q, k, v, mask, causal=causal, scale=0.2 if mask is None else None)

    def expected(q, k, v, allowed=None):
        if causal and allowed is not None:
            return F.scaled_dot_product_attention(q, k, v, allowed.tril(), enable_gqa=True)
        scale = 0.2 if allowed is None else None
        return F.scaled_dot_product_attention(q, k, v, allowed, is_causal=causal, scale=scale, enable_gqa=True)

    keys = floats(N, key_heads, H, size, dtype=dtype)
    case(
        f"attention_{name}_{dtype}_{size}",
        build,
        in_torch(expected),
        floats(N, 4, M, size, dtype=dtype),
        keys,
        keys,
        *mask,
    )


for dtype, size in (("float32", 16), ("float16", 32), ("float16", 12), ("bfloat16", 64)):
    blind = Spec((N, 1, M, H), "bool", with_a_blind_query)
    attention_case("plain", dtype, size)
    attention_case("causal_grouped", dtype, size, key_heads=2, causal=True)
    attention_case("masked", dtype, size, blind)
    attention_case("key_mask", dtype, size, bools(N, 1, 1, H))
    attention_case("additive", dtype, size, blind, additive=True)
    attention_case("masked_causal", dtype, size, blind, causal=True)
case(
    "attention_of_other_ranks",
    lambda b, x, y: [b.attention(x, x, x), b.attention(y, y, y)],
    in_torch(lambda x, y: [F.scaled_dot_product_attention(each, each, each) for each in (x, y)]),
    floats(N, M),
    floats(2, N, 2, 3, 8),
)


def small_network(b, x):
    features = b.activation("relu", b.batch_norm(b.conv(x, K2, KB), KB, np.abs(KB) + 1))
    return b.softmax(b.linear(b.reduce("mean", features, (2, 3)), W[:, :6]))


def small_network_in_torch(x):
    features = F.batch_norm(F.conv2d(x, T(K2), T(KB)), T(KB), T(KB).abs() + 1).relu()
    return F.linear(features.mean((2, 3)), T(W[:, :6])).softmax(-1)


for precision, tolerance in {"fp32": None, "fp16": 4e-3, "bf16": 3e-2}.items():
    case(
        f"network_in_{precision}",
        small_network,
        in_torch(small_network_in_torch),
        floats(N, 2, H, 6),
        precision=precision,
        tolerance=tolerance,
    )


def twins(b, x):
    """Layers on one tensor that differ in one setting, which TensorRT must not merge."""
    return [
        *(b.activation("leaky_relu", x, alpha=alpha) for alpha in (0.1, 0.3)),
        *(b.activation("clip", x, alpha=0, beta=beta) for beta in (0.5, 1)),
        *(b.layer_norm(x, epsilon=epsilon) for epsilon in (1e-5, 1)),
        *(b.conv(x, K2, padding=padding) for padding in ([(2, 0), 0], [(0, 2), 0])),
        *(b.max_pool(x, 2, padding=padding) for padding in ([(1, 0), 0], [(0, 1), 0])),
        *(b.resize(x, (9, 9), "linear", coordinates) for coordinates in ("half_pixel", "align_corners")),
        *(b.cumulative_sum(x, axis) for axis in (2, 3)),
        *(b.top_k(x, 2, largest=largest)[0] for largest in (False, True)),
    ]


def twins_in_torch(x):
    return [
        *(F.leaky_relu(x, alpha) for alpha in (0.1, 0.3)),
        *(x.clamp(0, beta) for beta in (0.5, 1)),
        *(F.layer_norm(x, (6,), eps=epsilon) for epsilon in (1e-5, 1)),
        *(F.conv2d(F.pad(x, padding), T(K2)) for padding in ((0, 0, 2, 0), (0, 0, 0, 2))),
        *(F.max_pool2d(F.pad(x, padding, value=-math.inf), 2, 1) for padding in ((0, 0, 1, 0), (0, 0, 0, 1))),
        *(F.interpolate(x, (9, 9), mode="bilinear", align_corners=corners) for corners in (False, True)),
        *(x.cumsum(axis) for axis in (2, 3)),
        *(x.topk(2, largest=largest)[0] for largest in (False, True)),
    ]


case("twins", twins, in_torch(twins_in_torch), floats(N, 2, 6, 6))
case(
    "product_with_infinity",
    lambda b, x: b.matmul(x, np.float32([[1, -0.3], [0.7, 2]])),
    lambda x: x @ np.float32([[1, -0.3], [0.7, 2]]),
    fixed([[math.inf, 1], [2, NAN], [0.1, 0.2]]),
)


def stem_case(channels, window, padding):
    kernel = weights(6, channels, window, window)
    case(
        f"stem_{channels}_{window}_{padding}",
        lambda b, x: b.conv(x, kernel, KB, strides=2, padding=padding),
        in_torch(lambda x: F.conv2d(x, T(kernel), T(KB), 2, padding)),
        floats(N, channels, Dim("even", 8, 12, 20, multiple_of=2), 10),
        precision="fp16",
        tolerance=4e-3,
    )


for geometry in ((3, 7, 3), (4, 6, 2), (3, 5, 2), (3, 7, 0)):
    stem_case(*geometry)

case(
    "attention_of_one_head_query_or_key",
    lambda b, one_head, one, x: [
        b.attention(one_head, one_head, one_head),
        b.attention(one, x, x),
        b.attention(x, one, one),
    ],
    in_torch(
        lambda head, one, x: [F.scaled_dot_product_attention(q, k, k) for q, k in ((head, head), (one, x), (x, one))]
    ),
    floats(N, 1, M, 16, dtype="float16"),
    floats(N, 2, 1, 16, dtype="float16"),
    floats(N, 2, M, 16, dtype="float16"),
)

case(
    "attention_on_one_key",
    lambda b, x: b.move_axis(b.attention(x, x, b.multiply(x, 2)), 1, 2),
    lambda x: np.moveaxis(x * 2, 1, 2),
    floats(N, 8, 1, 4, dtype="float16"),
)
