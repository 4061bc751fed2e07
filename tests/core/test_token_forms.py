"""Fewer tokens, more tokens, and a single one."""

import numpy as np
import pytest

import trtcore
from tests.core.test_forms import ROWS, checked
from tests.support import EXACT_FLOAT32, assert_same, graph_of, labels, normal
from trtcore import Dim
from trtcore.ir import resolve

LENGTH = Dim("length", 1, 5, 9)


def linear(b, x, outputs=64, seed=0):
    return b.linear(x, normal(outputs, x.shape[-1], seed=seed) / x.shape[-1] ** 0.5, normal(outputs, seed=seed))


def norm(b, x):
    return b.layer_norm(x, normal(64) / 4 + 1, normal(64, seed=1) / 4)


def block(b, x, **settings):
    batch, length, _ = x.shape
    normed = norm(b, x)
    heads = [b.move_axis(b.reshape(linear(b, normed, seed=seed), (batch, length, 2, 32)), 2, 1) for seed in (1, 2, 3)]
    x = b.add(x, linear(b, b.flatten(b.move_axis(b.attention(*heads, **settings), 1, 2), 2), seed=4))
    return b.add(x, linear(b, b.activation("gelu_erf", linear(b, norm(b, x), 128, seed=5)), seed=6))


def rows_of_layers(final, **dims):
    """For each product with weights, in order."""
    products = (node for node in final.nodes if node.op.label == "matmul")
    layers = (node for node in products if node.operands[1].producer.op.label == "constant")
    return [int(np.prod([resolve(size, dims) for size in node.results[0].shape[:-1]])) for node in layers]


def through_rows(b, x):
    return b.reshape(b.matmul(b.flatten(x, 0, 1), normal(64, 64) / 8), x.shape)


def rms(b, x):
    return b.multiply(x, b.rsqrt(b.reduce("mean", b.multiply(x, x), -1, keepdim=True)))


def both(b, x):
    return b.add(b.select(x, 1, 0), b.select(x, 1, -1))


AFTER_A_LAYER = {  # and whether the layer then has one row for each of the batch
    "nothing": (lambda b, x: x, True),
    "flattened rows": (through_rows, True),
    "a residual": (lambda b, x: b.add(x, linear(b, norm(b, x))), True),
    "a spelt-out norm": (rms, True),
    "softmax of features": (lambda b, x: b.softmax(x, -1), True),
    "positions": (lambda b, x: b.multiply(x, b.unsqueeze(b.iota(x.shape[1], "float32"), 1)), True),
    "split features": (lambda b, x: b.activation("tanh", b.reshape(x, (*x.shape[:2], 2, 32))), True),
    "softmax of tokens": (lambda b, x: b.softmax(x, 1), False),
    "a mean of tokens": (lambda b, x: b.subtract(x, b.reduce("mean", x, 1, keepdim=True)), False),
    "a running sum": (lambda b, x: b.cumulative_sum(x, 1), False),
    "a product of tokens": (lambda b, x: b.matmul(x, x, transpose_b=True), False),
    "merged features": (lambda b, x: b.reshape(b.activation("tanh", b.flatten(x, 1)), x.shape), False),
    "another position": (lambda b, x: b.add(x, b.unsqueeze(both(b, x), 1)), False),
}


@pytest.mark.parametrize("shape", [(3, 7, 64), (ROWS, LENGTH, 64)], ids=["static", "dynamic"])
@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("kind", AFTER_A_LAYER)
def test_a_layer_computes_only_the_position_that_is_used(place, kind, position, shape):
    after, is_narrow = AFTER_A_LAYER[kind]
    graph = graph_of(lambda b, x: b.select(after(b, linear(b, x, seed=7)), 1, position), x=shape)
    model = trtcore.compile(graph, options=EXACT_FLOAT32)
    for x in [normal(3, 7, 64)] + [normal(1, 1, 64)] * (shape[0] is ROWS):
        assert_same(place.run(model)(x), trtcore.evaluate(graph, x)[0])
    assert rows_of_layers(model.graph, rows=3, length=7)[0] == (3 if is_narrow else 21)


def test_a_layer_whose_whole_result_is_returned_too_stays_whole():
    graph = graph_of(lambda b, x: (h := linear(b, x), b.select(linear(b, h, seed=1), 1, 0)), x=(3, 7, 64))
    model, x = trtcore.compile(graph), normal(3, 7, 64)
    assert rows_of_layers(model.graph) == [21, 3]
    for actual, expected in zip(model.reference(x), trtcore.evaluate(graph, x), strict=True):
        assert_same(actual, expected)


def test_a_transformer_is_narrow_after_its_last_attention(place):
    graph = graph_of(lambda b, x: b.select(block(b, block(b, x)), 1, -1), x=(3, 16, 64))
    assert rows_of_layers(checked(place, graph, normal(3, 16, 64, seed=9))) == [48] * 5 + [3] * 3


@pytest.mark.parametrize(("batch", "length", "rows"), [(1, 197, 256), (1, 255, 256), (1, 192, 192), (2, 197, 394)])
@pytest.mark.parametrize("settings", [{}, {"causal": True}])
def test_a_sequence_just_short_of_a_round_length_is_padded(place, batch, length, rows, settings):
    graph = graph_of(lambda b, x: block(b, block(b, x, **settings), **settings), x=(batch, length, 64))
    assert set(rows_of_layers(checked(place, graph, normal(batch, length, 64, seed=9)))) == {rows}


MIXING = [each for each in AFTER_A_LAYER if each != "split features"]


@pytest.mark.parametrize("kind", MIXING)
def test_added_tokens_reach_no_result(place, kind):
    graph = graph_of(lambda b, x: AFTER_A_LAYER[kind][0](b, block(b, x)), x=(1, 197, 64))
    assert 256 in rows_of_layers(checked(place, graph, normal(1, 197, 64, seed=9), tolerance=5e-3))


def one_token(b, x):
    """Layers of unlike sizes on one input, then of like ones."""
    x = rms(b, x)
    x = b.concat([linear(b, x, 48, seed=1), linear(b, x, 8, seed=2), b.linear(x, normal(8, 64) / 8)], -1)
    return linear(b, b.multiply(b.activation("sigmoid", linear(b, x, 96, seed=3)), linear(b, x, 96, seed=4)), 5)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("shape", "products"), [((64,), 0), ((1, 1, 64), 0), ((2, 64), 6), ((ROWS, 64), 6)])
def test_layers_on_one_row_are_sums(place, shape, products, precision):
    x = normal(*(1 if size is ROWS else size for size in shape))
    tolerance = 3e-3 if precision == "fp16" else 3e-2
    final = checked(place, graph_of(one_token, x=shape), x, precision=precision, tolerance=tolerance)
    assert labels(final).count("matmul") == products


def test_one_row_of_a_very_large_layer_stays_a_product():
    graph = graph_of(lambda b, x: b.linear(x, np.ones((9000, 1024), np.float32)), x=(1, 1024))
    assert "matmul" in labels(trtcore.compile(graph, precision="fp16").graph)


def test_a_row_sum_keeps_its_weights_in_half_and_its_terms_in_float32(place):
    weight = np.tile(np.float32([[300, -300], [2**-12, 2**-12]]), (512, 512))
    model = trtcore.compile(graph_of(lambda b, x: b.linear(x, weight), x=(1, 1024)), precision="fp16")
    assert len(model.plans[0]) < 0.6 * weight.nbytes
    for value in (256, 2**-14):
        x = np.full((1, 1024), value, np.float32)
        np.testing.assert_array_equal(place.run(model)(x), x @ weight.T)
    x[0, 5] = np.nan
    assert np.isnan(place.run(model)(x)).all()
