"""Each speed variant is right wherever it says that it is valid, so also on graphs far too small for it to pay."""

import random

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, normal
from trtcore import Dim, Input
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import (
    attention,
    convolutions,
    frames,
    means,
    merged_projections,
    shortcuts,
    stems,
    transposing,
)
from trtcore.passes.variants.gemv import sum_single_rows
from trtcore.passes.variants.padded_tokens import pad_tokens

DRAWS, FEWEST_REWRITTEN = 300, 10


def weights(draw, *shape):
    return (normal(*shape, seed=draw.randrange(999)) / np.prod(shape[1:]) ** 0.5).astype(np.float16)


def parameters(draw, outputs, *shape):
    return weights(draw, outputs, *shape), *[weights(draw, outputs)] * draw.randrange(2)


def batch(draw):
    return draw.choice([1, 1, 2, 3, Dim("batch", 1, 2, 4)])


def geometry(draw):
    window = draw.choice([(1, 1), (1, 1), (2, 2), (2, 2), (3, 3), (2, 4), (3, 2)])
    return window, {
        "strides": draw.choice([(1, 1), (2, 2), window, (1, 3)]),
        "dilations": draw.choice([(1, 1)] * 4 + [(2, 1)]),
        "padding": [[draw.randrange(3) for _ in range(2)] for _ in range(2)] if draw.random() < 0.4 else 0,
        "groups": draw.choice([1] * 4 + [2]),
    }


def convolution(draw):
    (window, settings), inputs = geometry(draw), draw.choice([2, 4, 6, 8])
    sides = draw.choice([(1, 1), (6, 12), (7, 5)] if window == (1, 1) else [(6, 12), (8, 6), (7, 5)])
    added, fill = draw.choice([(0, 0), (0, 0), (1, 1), (0, 2)]), draw.choice([0, 0, 1])

    def build(b, x):
        x = b.pad(x, [added, (0, 0), (0, 0)], value=fill)
        return b.conv(x, *parameters(draw, draw.choice([2, 6]), x.shape[1] // settings["groups"], *window), **settings)

    return build, (batch(draw), inputs, *sides)


def any_convolution(draw, rank=None):
    rank = rank or draw.choice([1, 2, 3])
    window, strides = ([draw.choice(each) for _ in range(rank)] for each in ([1, 2, 3, 5], [1, 1, 2, 2, 3]))
    padding = [[draw.randrange(taps) for _ in range(2)] for taps in window]
    dilations = [draw.choice([1] * 6 + [2]) for _ in range(rank)]

    def build(b, x):
        y = b.conv(x, *parameters(draw, 5, 3, *window), strides=strides, padding=padding, dilations=dilations)
        return b.activation("relu", y) if draw.random() < 0.5 else y

    return build, (batch(draw), 3, *(draw.randrange(9, 13) for _ in range(rank)))


def frames_everywhere(graph):
    stacked = everywhere(frames.stacked_frames)(graph)
    return everywhere(frames.activated_frames)(remove_dead_code(stacked))


def upsampling(draw):
    (window, settings), outputs = geometry(draw), draw.choice([1, 3, 8])
    arrays = weights(draw, 4, outputs, *window), *[weights(draw, outputs * settings["groups"])] * draw.randrange(2)
    return lambda b, x: b.conv_transpose(x, *arrays, **settings), (batch(draw), 4, 5, 6)


def mean(draw):
    def build(b, x):
        x = b.cast(x, draw.choice(["float16", "float32"]))
        x = b.adaptive_average_pool(x, (1, 1)) if draw.random() < 0.5 else b.reduce("mean", x, draw.choice([(2, 3), 3]))
        return b.cast(x, "float16")

    return build, (batch(draw), 3, *draw.choice([(7, 7), (14, 14), (4, 8), (8, 12), (8, 6)]))


def residual(draw):
    def term(b, x):
        return b.conv(x, *parameters(draw, 4, x.shape[1], 1, 1), strides=strides)

    def build(b, x):
        other = draw.choice([x, b.tile(x, (2, 1, 1)), b.reduce("max", x, (2, 3), keepdim=True)])
        return b.add(term(b, x), term(b, other))

    strides = draw.choice([1, 2, (1, 3)])
    return build, (batch(draw), 6, 5, 4)


def self_attention(draw):
    length = draw.choice([1, 2, 5, 32])
    mask = normal(*draw.choice([(length, length), (1, 1, 1, length), (2, 1, length)]), seed=draw.randrange(999))
    mask = draw.choice([None, None, mask > 0, mask > -2, mask > 9, mask.astype(np.float16)])

    def heads(b, x):
        return b.transpose(b.reshape(b.linear(x, *parameters(draw, 32, 32)), (*x.shape[:2], 2, 16)), (0, 2, 1, 3))

    def build(b, x):
        sources = x, x, draw.choice([x, x, b.unary("sin", x)])
        masks = [] if mask is None else [b.constant(mask)]
        seen = b.attention(*(heads(b, each) for each in sources), *masks, causal=draw.random() < 0.2)
        rows = b.add(x, b.reshape(b.transpose(seen, (0, 2, 1, 3)), x.shape))
        return b.softmax(b.linear(rows, *parameters(draw, draw.choice([1, 8]), 32)), draw.choice([1, 2]))

    return build, (batch(draw), length, 32)


def layers_of_one_input(draw):
    def build(b, x):
        return b.concat([b.linear(x, *parameters(draw, draw.choice([1, 3, 8]), x.shape[-1])) for _ in range(2)], -1)

    return build, (*draw.choice([(), (1,), (1, 1), (2,)]), draw.choice([1, 5]))


def everywhere(rule):
    return lambda graph: apply_rules(graph, [rule], everywhere=True)


RULES = {
    convolutions.pixel_gemm: convolution,
    convolutions.split_k: convolution,
    convolutions.im2col: convolution,
    convolutions.paired_columns: convolution,
    convolutions.shifted_taps: convolution,
    convolutions.shuffled_upsampling: upsampling,
    transposing.transposed_convolution: convolution,
    stems.patch_embedding: convolution,
    stems.space_to_depth_stem: convolution,
    means.pooled_mean: mean,
    means.pooled_strips: mean,
    shortcuts.merged_shortcut: residual,
    merged_projections.merged_projections: self_attention,
    attention.decomposed_attention: self_attention,
}
VARIANTS = {rule.name: (everywhere(rule), make) for rule, make in RULES.items()} | {
    "pad_tokens": (lambda graph: pad_tokens(graph, paying=range(999)), self_attention),
    "strided_blocks": (everywhere(transposing.transposed_convolution), any_convolution),
    "stacked_frames": (frames_everywhere, lambda draw: any_convolution(draw, 3)),
    "gemv": (lambda graph: sum_single_rows(graph, pays=lambda layer: True), layers_of_one_input),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_keeps_the_result_wherever_it_is_valid(name):
    (vary, make), rewritten = VARIANTS[name], 0
    for seed in range(DRAWS):
        build, shape = make(random.Random(seed))
        graph = graph_of(build, x=Input(shape, "float16"))
        if (varied := vary(graph)) is graph:
            continue
        rewritten += 1
        x = (normal(*graph.interface.input_shapes({"batch": 3})[0], seed=seed) + 0.5).astype(np.float16)
        (actual,), (expected,) = (trtcore.evaluate(each, x) for each in (varied, graph))
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), seed
        np.testing.assert_allclose(actual, expected, rtol=0, atol=4e-3 * np.abs(expected).max(), err_msg=f"seed {seed}")
    assert rewritten >= FEWEST_REWRITTEN
