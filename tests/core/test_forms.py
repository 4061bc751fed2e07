"""The other forms of convolutions, means and attention, each against the float32 graph that it started from."""

import numpy as np
import pytest

import trtcore
from tests.core.test_rewrites import transformer_block
from tests.support import graph_of, labels, normal
from trtcore import Dim, Input

ROWS = Dim("rows", 1, 2, 4)


def checked(place, graph, *arrays, precision="fp16", tolerance=3e-3, **options):
    """The final graph, once its results are known to be close, and the same at every call."""
    model = trtcore.compile(graph, precision=precision, options=trtcore.BuildOptions(**options))
    (expected,) = trtcore.evaluate(graph, *arrays)
    run = place.run(model)
    first = run(*arrays)
    assert first.shape == expected.shape
    assert np.linalg.norm(first - expected) < tolerance * np.linalg.norm(expected)
    for _ in range(5 if place.device == "cuda" else 0):
        run(-arrays[0], *arrays[1:])  # what a kernel reads too early must not happen to be right
        assert np.array_equal(run(*arrays), first)
    return model.graph


@pytest.mark.parametrize(
    ("outputs", "window", "settings", "is_shuffled"),
    [
        (1, (2, 2), {}, True),
        (3, (2, 4), {}, True),
        (8, (2, 2), {}, False),
        (3, (3, 3), {"strides": 2}, False),
        (3, (2, 2), {"padding": 1}, False),
        (3, (2, 2), {"groups": 2}, False),
    ],
)
def test_upsampling_to_few_channels_is_a_shuffle(place, outputs, window, settings, is_shuffled):
    def build(b, x):
        bias = normal(outputs * settings.get("groups", 1))
        return b.conv_transpose(x, normal(8, outputs, *window) / 3, bias, **{"strides": window, **settings})

    final = checked(place, graph_of(build, x=(ROWS, 8, Dim("height", 1, 5, 9), 6)), normal(3, 8, 7, 6))
    assert ("conv_transpose" not in labels(final)) == is_shuffled


@pytest.mark.parametrize(
    ("batch", "channels", "padding", "is_product"),
    [(1, 24, 0, True), (8, 24, 0, True), (16, 24, 0, False), (16, 1024, 0, True), (1, 24, 1, False)],
)
def test_a_convolution_of_one_pixel_is_a_product(place, batch, channels, padding, is_product):
    def build(b, x):
        return b.conv(x, normal(channels, channels, 1, 1) / channels**0.5, normal(channels), padding=padding)

    final = checked(place, graph_of(build, x=(batch, channels, 1, 1)), normal(batch, channels, 1, 1, seed=1))
    assert ("conv" not in labels(final)) == is_product


@pytest.mark.parametrize(
    ("shape", "window", "settings", "groups"),
    [
        ((1, 256, 7, 7), 3, {"padding": 1}, 4),
        ((2, 256, 14, 13), 3, {"strides": 2, "padding": [(0, 1), (2, 2)], "dilations": (1, 2)}, 4),
        ((2, 256, 14, 14), 3, {"padding": 1}, 1),
        ((1, 128, 7, 7), 3, {"padding": 1}, 1),
        ((1, 264, 7, 7), 3, {"padding": 1}, 1),
        ((1, 1024, 14, 14), 1, {}, 4),
        ((1, 512, 14, 14), 1, {}, 1),
    ],
)
def test_a_deep_convolution_at_few_positions_is_split(place, shape, window, settings, groups):
    def build(b, x):
        return b.conv(x, normal(64, shape[1], window, window) / 48, normal(64), **settings)

    final = checked(place, graph_of(build, x=shape), normal(*shape, seed=1), tolerance=5e-3, float32_sums=False)
    assert [node.op.groups for node in final.nodes if node.op.label == "conv"] == [groups]
    by_default = checked(place, graph_of(build, x=shape), normal(*shape, seed=1), tolerance=1e-3)
    assert ("matmul" in labels(by_default)) == (
        window == 3 and shape[1] >= 256 and by_default.outputs[0].type.element_count <= 64 * 256
    )


def test_a_convolution_may_have_no_output_channel_but_needs_an_input_channel():
    model = trtcore.compile(graph_of(lambda b, x: b.conv(x, normal(0, 8, 1, 1)), x=(1, 8, 4, 4)), precision="fp16")
    assert model.reference(normal(1, 8, 4, 4)).shape == (1, 0, 4, 4)
    for build in (lambda b, x: b.conv(x, normal(8, 0, 1, 1)), lambda b, x: b.conv_transpose(x, normal(0, 8, 1, 1))):
        with pytest.raises(trtcore.TrtcoreError, match="it needs an input channel"):
            graph_of(build, x=(1, 0, 4, 4))


@pytest.mark.parametrize(
    ("shape", "is_pooled"),
    [
        ((4, 32, 96, 88), True),
        ((32, 768, 7, 7), True),
        ((32, 192, 14, 14), True),
        ((4, 32, 96, 90), True),
        ((4, 32, 97, 89), False),
        ((1, 32, 96, 88), False),
    ],
)
@pytest.mark.parametrize("centre", [0, 30_000])
def test_the_mean_of_a_large_image_is_pooled_first_and_does_not_overflow(place, shape, is_pooled, centre):
    def build(b, x):
        if centre:
            return b.cast(b.adaptive_average_pool(x, (1, 1)), "float32")
        return b.cast(b.cast(b.reduce("mean", b.cast(x, "float32"), (2, 3), keepdim=True), "float16"), "float32")

    x = (normal(*shape) + normal(*shape[:2], 1, 1) + centre).astype(np.float16)
    final = checked(place, graph_of(build, x=Input(shape, "float16")), x)
    assert ("average_pool" in labels(final)) == is_pooled


def test_a_mean_that_stays_in_float32_is_not_pooled():
    graph = graph_of(lambda b, x: b.reduce("mean", b.cast(x, "float32"), (2, 3)), x=Input((4, 32, 96, 88), "float16"))
    assert "average_pool" not in labels(trtcore.compile(graph).graph)


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(("batch", "projections"), [(3, 1), (129, 3)])
def test_the_projections_of_few_tokens_are_one_product(place, is_merged, batch, projections):
    graph = graph_of(lambda b, x: transformer_block(b, x, is_merged=is_merged), x=(batch, 8, 64))
    final = checked(place, graph, normal(batch, 8, 64, seed=9), tolerance=5e-3)
    assert labels(final).count("matmul") == projections + 3


@pytest.mark.parametrize("mask_shape", [None, (3, 1, 1, 21), (3, 8, 1, 21), (1, 8, 1, 21)])
@pytest.mark.parametrize("keys", [21, Dim("keys", 1, 16, 64)], ids=["static", "dynamic"])
def test_a_decoding_step_with_grouped_heads_has_the_fused_kernel(place, mask_shape, keys):
    shapes = {"q": (3, 8, 1, 32), "k": (3, 2, keys, 32), "v": (3, 2, keys, 32)}
    arrays = [normal(3, 8, 1, 32), normal(3, 2, 21, 32, seed=1), normal(3, 2, 21, 32, seed=2)]
    if mask_shape:
        shapes["mask"] = Input((*mask_shape[:3], keys), "bool")
        arrays.append(normal(*mask_shape) > 0)
        arrays[-1][-1, -1] = False
    final = checked(place, graph_of(lambda b, *each: b.attention(*each), **shapes), *arrays)
    assert "attention" in labels(final)
