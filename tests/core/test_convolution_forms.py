"""Transposed, merged and paired convolutions, and the type of their sums."""

import numpy as np
import pytest

import trtcore
from tests.core.test_forms import ROWS, checked
from tests.support import graph_of, labels, normal
from trtcore import Dim
from trtcore.runtime.dispatch import HOT_CALLS

WIDTH = Dim("width", 1, 6, 40)


def conv(b, x, outputs, window=(1, 1), seed=0, has_bias=True, **settings):
    shape = (outputs, x.shape[1] // settings.get("groups", 1), *window)
    weight = (normal(*shape, seed=seed) / np.prod(shape[1:]) ** 0.5).astype(np.float16).astype(np.float32)
    return b.conv(x, weight, *[normal(outputs, seed=seed)] * has_bias, **settings)


@pytest.mark.parametrize(
    ("shape", "window", "settings", "is_transposed"),
    [
        ((ROWS, 32, 9, 8), (3, 3), {"padding": 1}, True),
        ((ROWS, 32, 9, 8), (3, 2), {"padding": [(0, 2), (1, 0)], "has_bias": False}, True),
        ((ROWS, 32, 9, 8), (3, 3), {"padding": 1, "strides": 2}, True),
        ((ROWS, 32, 10, 8), (5, 4), {"padding": [(2, 2), (1, 2)], "strides": 2}, True),
        ((ROWS, 32, 10, 8), (2, 2), {"strides": 2}, True),
        ((ROWS, 32, 9, 8), (1, 1), {"strides": (2, 3)}, True),
        ((2, 32, 9, WIDTH), (1, 1), {"strides": 2}, True),
        ((2, 32, 9, WIDTH), (3, 3), {"padding": 1}, True),
        ((2, 32, 9, WIDTH), (3, 3), {"padding": 1, "strides": 2}, False),
        ((ROWS, 32, 9, 8), (3, 3), {"padding": 3}, False),
        ((ROWS, 32, 9, 8), (1, 1), {"padding": 1, "strides": 2}, False),
        ((ROWS, 32, 9, 8), (3, 3), {"strides": 3}, False),
        ((ROWS, 32, 9, 8), (3, 3), {"dilations": 2}, False),
        ((ROWS, 64, 9, 8), (3, 3), {"groups": 2}, False),
        ((ROWS, 24, 9, 8), (3, 3), {}, False),
        ((2, 32, 9, 8), (3, 3), {}, False),
        ((2, 384, 9, 8), (1, 1), {}, True),
    ],
)
def test_a_dynamic_or_wide_convolution_is_transposed(place, shape, window, settings, is_transposed):
    graph = graph_of(lambda b, x: conv(b, x, 256, window, **settings), x=shape)
    (sizes,) = graph.interface.input_shapes({"rows": 3, "width": 7})
    final = checked(place, graph, normal(*sizes, seed=1), float32_sums=False)
    assert ("conv_transpose" in labels(final)) == is_transposed


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "settings", "is_transposed"),
    [
        ((2, 32, 9, 8), 64, (3, 3), {"padding": 1}, True),
        ((2, 100, 9, 8), 3, (3, 3), {"padding": [(0, 2), (1, 0)]}, True),
        ((2, 64, 9, 8), 32, (3, 3), {"padding": 2, "dilations": 2, "groups": 2}, True),
        ((2, 64, 30), 20, (5,), {"padding": 2}, True),
        ((2, 32, 4, 5, 6), 16, (3, 1, 3), {"padding": [1, 0, 1]}, True),
        ((2, 256, 9, 8), 64, (1, 1), {"strides": 2, "groups": 2}, True),
        ((2, 64, 9, 8), 64, (1, 1), {}, False),
        ((2, 64, 9, 8), 64, (3, 3), {"groups": 4}, False),
        ((2, 64, 30), 20, (5,), {"strides": 2}, True),
        ((2, 64, 30), 20, (5,), {"strides": 6}, False),
        ((2, 32, 31, 20), 24, (4, 3), {"strides": (3, 2), "padding": 1}, True),
        ((2, 64, 9, 24, 20), 128, (3, 3, 3), {"strides": 2, "padding": 1}, True),
        ((ROWS, 32, 4, 12, 13), 32, (3, 3, 3), {"strides": (1, 2, 2), "padding": 1}, True),
    ],
)
def test_a_deep_convolution_is_transposed_for_its_sums(place, shape, outputs, window, settings, is_transposed):
    graph = graph_of(lambda b, x: conv(b, x, outputs, window, **settings), x=shape)
    x = normal(*graph.interface.input_shapes({"rows": 3})[0], seed=1)
    assert ("conv_transpose" in labels(checked(place, graph, x, tolerance=1e-3))) == is_transposed


@pytest.mark.parametrize(
    ("shape", "window", "strides", "is_stacked"),
    [
        ((2, 3, 8, 64, 48), (5, 7, 7), (1, 2, 2), True),
        ((ROWS, 3, 9, 33, 48), (7, 7, 7), 2, True),
        ((2, 3, 4, 64, 48), (1, 7, 7), (1, 2, 2), True),
        ((1, 256, 4, 6, 6), (3, 3, 3), 1, True),
        ((2, 4, 8, 16, 16), (3, 3, 3), 1, False),
        ((2, 128, 8, 16, 16), (3, 3, 3), 1, False),
    ],
)
def test_a_stem_or_a_small_volume_is_convolved_frame_by_frame(place, shape, window, strides, is_stacked):
    def build(b, x):
        return b.activation("relu", conv(b, x, 64, window, strides=strides, padding=[each // 2 for each in window]))

    graph = graph_of(build, x=shape)
    final = checked(place, graph, normal(*graph.interface.input_shapes({"rows": 3})[0], seed=1))
    layers = [node for node in final.nodes if node.op.label in ("conv", "conv_transpose")]
    assert all(node.results[0].rank == 4 for node in layers) == is_stacked


@pytest.mark.parametrize(("side", "outputs", "is_shifted"), [(448, 3, True), (448, 4, False), (64, 3, False)])
def test_a_large_convolution_to_few_channels_is_a_matmul(place, side, outputs, is_shifted):
    graph = graph_of(lambda b, x: conv(b, x, outputs, (3, 3), padding=1), x=(1, 32, side, side))
    assert ("conv_transpose" not in labels(checked(place, graph, normal(1, 32, side, side, seed=1)))) == is_shifted


def test_convolutions_of_a_dynamic_channel_axis_stay_as_they_are():
    def build(b, x):
        return b.add(*(b.conv(x, normal(64, 32, 1, 1, seed=seed) / 6) for seed in (1, 2)))

    graph, x = graph_of(build, x=(2, Dim("channels", 32, 32, 64), 5, 5)), normal(2, 32, 5, 5)
    model, (expected,) = trtcore.compile(graph, precision="fp16"), trtcore.evaluate(graph, x)
    assert labels(model.graph).count("conv") == 2
    assert np.linalg.norm(model.reference(x) - expected) < 3e-3 * np.linalg.norm(expected)


def test_a_dynamic_side_that_is_even_can_be_strided(place):
    graph = graph_of(lambda b, x: conv(b, b.tile(x, (2,)), 32, (3, 3), padding=1, strides=2), x=(2, 32, 9, WIDTH))
    assert "conv_transpose" in labels(checked(place, graph, normal(2, 32, 9, 7, seed=1)))


@pytest.mark.parametrize("first", [(1, 1, 1), (4, 40, 40), (2, 1, 9)])
def test_transposed_convolutions_are_right_at_every_shape_whichever_comes_first(place, first):
    def build(b, x):
        h = b.activation("relu", conv(b, x, 64, (3, 3), padding=1))
        return conv(b, b.add(conv(b, conv(b, h, 32, seed=1), 64, (3, 3), 2, padding=1), h), 32, seed=3, strides=2)

    graph = graph_of(build, x=(ROWS, 32, Dim("height", 1, 6, 40), WIDTH))
    run = place.run(trtcore.compile(graph, precision="fp16"))
    for count, height, width in (first, (3, 17, 5), (1, 1, 1), (4, 40, 40), (1, 2, 33)):
        (expected,) = trtcore.evaluate(graph, x := normal(count, 32, height, width))
        for _ in range(3):
            assert np.linalg.norm(run(x) - expected) < 2e-3 * np.linalg.norm(expected)


DEEP_SUMS = {
    "conv": (lambda b, x: conv(b, x, 64, (3, 3), padding=1), (512, 4, 4)),
    "strided": (lambda b, x: conv(b, x, 64, (3, 3), padding=1, strides=2), (512, 8, 8)),
    "pointwise": (lambda b, x: conv(b, x, 64), (4096, 8, 8)),
    "linear": (lambda b, x: b.linear(x, (normal(64, 4096) / 64).astype(np.float16).astype(np.float32)), (8, 4096)),
    "grouped": (lambda b, x: conv(b, x, 64, (3, 3), padding=1, groups=2), (1024, 4, 4)),
    "dilated": (lambda b, x: conv(b, x, 64, (3, 3), padding=2, dilations=2), (512, 8, 8)),
    "volume": (lambda b, x: conv(b, x, 64, (3, 3, 3), padding=1), (256, 4, 4, 4)),
}


@pytest.mark.parametrize(
    ("kind", "count", "options"),
    [
        *((kind, 16, options) for kind in DEEP_SUMS for options in ({}, {"float32_sums": True})),
        *((kind, ROWS, {}) for kind in ("conv", "strided", "pointwise", "linear")),
    ],
)
def test_float32_sums_leave_only_the_rounding_of_the_result(place, kind, count, options):
    """Sums in half are off by over 1e-3 at this depth."""
    build, shape = DEEP_SUMS[kind]
    x = normal(3 if count is ROWS else count, *shape, seed=1).astype(np.float16).astype(np.float32)
    checked(place, graph_of(build, x=(count, *shape)), x, tolerance=4e-4, **options)


@pytest.mark.parametrize("count", [2, ROWS], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("outputs", "shortcut", "is_read_again", "convolutions"),
    [
        (64, {"strides": 2}, False, 2),
        (64, {"strides": 2, "has_bias": False}, False, 2),
        (64, {"strides": 2}, True, 3),
        (32, {"strides": 2}, False, 3),
        (64, {"strides": 2, "window": (3, 3), "padding": 1}, False, 3),
    ],
)
def test_a_shortcut_joins_the_last_convolution_of_its_block(
    place, count, outputs, shortcut, is_read_again, convolutions
):
    def build(b, x):
        last = conv(b, b.activation("relu", conv(b, x, 16, (3, 3), padding=1, strides=2)), outputs, seed=1)
        result = b.activation("relu", b.add(last, conv(b, x, outputs, seed=2, **shortcut)))
        return b.multiply(result, last) if is_read_again else result

    final = checked(place, graph_of(build, x=(count, 32, 13, 14)), normal(2, 32, 13, 14, seed=3))
    assert sum(label.startswith("conv") for label in labels(final)) == convolutions


@pytest.mark.parametrize(("count", "window", "channels"), [(16, 7, 32), (1, 7, 16), (16, 5, 16)])
def test_the_stem_of_a_large_batch_takes_two_pixels_at_once(place, count, window, channels):
    graph = graph_of(lambda b, x: conv(b, x, 8, (window,) * 2, padding=window // 2, strides=2), x=(count, 3, 224, 224))
    final = checked(place, graph, normal(count, 3, 224, 224, seed=1))
    assert [node.operands[0].shape[1] for node in final.nodes if node.op.label == "conv"] == [channels]


def classifier(b, x, seed):
    last = conv(b, b.activation("relu", conv(b, x, 32, (3, 3), seed, padding=1, strides=2)), 64, seed=seed + 1)
    x = b.reduce("mean", b.activation("relu", b.add(last, conv(b, x, 64, seed=seed + 2, strides=2))), (2, 3))
    return b.concat([b.linear(x, normal(n, 64, seed=seed + n) / 8, normal(n, seed=seed)) for n in (16, 8)], 1)


@pytest.mark.gpu
@pytest.mark.parametrize("float32_sums", [False, None, True])
@pytest.mark.parametrize("count", [1, ROWS], ids=["static", "dynamic"])
def test_weights_in_these_forms_can_be_refitted(count, float32_sums):
    old, new = (graph_of(lambda b, x, seed=seed: classifier(b, x, seed), x=(count, 32, 8, 8)) for seed in (0, 100))
    options = trtcore.BuildOptions(refittable=True, float32_sums=float32_sums)
    model, x = trtcore.refit(trtcore.compile(old, precision="fp16", options=options), new), normal(1, 32, 8, 8)
    (expected,) = trtcore.evaluate(new, x)
    assert np.linalg.norm(model(x) - expected) < 3e-3 * np.linalg.norm(expected)


@pytest.mark.gpu
def test_a_hot_shape_of_transposed_convolutions_stays_right():
    graph = graph_of(lambda b, x: classifier(b, x, 0), x=(ROWS, 32, 8, 8))
    model, x = trtcore.compile(graph, precision="fp16"), normal(3, 32, 8, 8)
    for _ in range(HOT_CALLS):
        model(x)
    model.wait_for_builds()
    (expected,) = trtcore.evaluate(graph, x)
    assert model.specialised_shapes == [(x.shape,)]
    assert np.linalg.norm(model(x) - expected) < 3e-3 * np.linalg.norm(expected)
