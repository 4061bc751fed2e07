"""The accumulation type: how it is chosen, evaluated, lowered and saved."""

import dataclasses
import json

import numpy as np
import pytest

import trtcore
from tests.core.test_convolution_forms import conv
from tests.support import graph_of, normal
from trtcore import BuildOptions, Dim, Input, ops
from trtcore.compiler.building import build_key
from trtcore.compiler.matching import matching_graph
from trtcore.compiler.rebuilding import Rebuilder
from trtcore.ir import DType
from trtcore.ir.codec import Encoder
from trtcore.lowering.build import define_network
from trtcore.passes import extend, prepare_for_lowering
from trtcore.passes.precision.accumulation import clear_accumulation

HALF, SINGLE = DType.FLOAT16, DType.FLOAT32
LAYERS = {
    "linear": (lambda b, x: b.linear(x, normal(32, 64)), (128, 64)),
    "few rows": (lambda b, x: b.linear(x, normal(32, 64)), (8, 64)),
    "short conv": (lambda b, x: conv(b, x, 8, (3, 3), strides=3), (2, 8, 9, 9)),
    "deep conv": (lambda b, x: conv(b, x, 8, (3, 3), strides=4), (2, 40, 9, 9)),
    "depthwise": (lambda b, x: conv(b, x, 8, (3, 3), groups=8), (2, 8, 9, 9)),
    "attention": (lambda b, x: b.attention(x, x, x, causal=True), (2, 2, 16, 32)),
}


def layer(kind):
    build, shape = LAYERS[kind]
    return graph_of(build, x=shape)


def types_in(graph):
    return [node.op.accumulation for node in graph.body.walk() if hasattr(node.op, "accumulation")]


def layers_of(graph, float32_sums):
    _builder, network = define_network(graph, [], float32_sums)
    return [(each.type, each.get_output(0).dtype) for each in network.definition]


def summed_in_half(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float16)
    with np.errstate(over="ignore"):
        for start in range(0, len(b), 16):
            total = (total + np.float64(a[:, start : start + 16]) @ b[start : start + 16]).astype(np.float16)
    return total


def evaluated(op, *arrays):
    inputs = {f"x{index}": Input(array.shape, "float16") for index, array in enumerate(arrays)}
    return trtcore.evaluate(graph_of(lambda b, *operands: b.emit(op, *operands), **inputs), *arrays)[0]


def integers(*shape, seed):
    """Their sums are exact in float32, in any order."""
    return np.random.default_rng(seed).integers(-60, 60, shape).astype(np.float16)


@pytest.mark.parametrize(
    ("kind", "by_default", "if_true", "if_false"),
    [
        ("linear", SINGLE, SINGLE, HALF),
        ("few rows", SINGLE, SINGLE, SINGLE),
        ("short conv", HALF, SINGLE, HALF),
        ("deep conv", SINGLE, SINGLE, HALF),
        ("depthwise", None, None, None),
        ("attention", SINGLE, SINGLE, HALF),
    ],
)
def test_the_option_sets_the_type_and_the_text_shows_it(kind, by_default, if_true, if_false):
    for float32_sums, expected in ((None, by_default), (True, if_true), (False, if_false)):
        final = prepare_for_lowering(layer(kind), HALF, float32_sums=float32_sums)
        assert types_in(final) == [expected]
        assert f"accumulation={expected}" in str(final) if expected else "accumulation" not in str(final)


@pytest.mark.parametrize("precision", [None, DType.BFLOAT16])
def test_only_fp16_layers_have_one_even_if_the_source_is_a_final_graph(precision):
    final = prepare_for_lowering(layer("short conv"), HALF)
    assert types_in(prepare_for_lowering(final, precision or SINGLE)) == [None]


@pytest.mark.parametrize("scale", [2.0**-18, 1, 2], ids=["subnormal", "normal", "overflowing"])
def test_a_half_sum_is_rounded_after_every_16_terms(scale):
    a, b = integers(40, 200, seed=1) * np.float16(scale), integers(200, 30, seed=2) * np.float16(min(1, scale * 256))
    expected = summed_in_half(a, b)
    assert np.isinf(expected).any() == (scale == 2)
    np.testing.assert_array_equal(evaluated(ops.MatMul(accumulation=HALF), a, b), expected)
    np.testing.assert_array_equal(evaluated(ops.MatMul(True, True, accumulation=HALF), a.T, b.T), expected)
    pointwise = ops.Conv((1,), ((0, 0),), (1,), 1, accumulation=HALF)
    np.testing.assert_array_equal(evaluated(pointwise, b[None], a[..., None])[0], expected)


@pytest.mark.parametrize("accumulation", [None, SINGLE])
def test_any_other_sum_is_rounded_once(accumulation):
    a, b = integers(40, 200, seed=1), integers(200, 30, seed=2)
    expected = (np.float64(a) @ b).astype(np.float16)
    np.testing.assert_array_equal(evaluated(ops.MatMul(accumulation=accumulation), a, b), expected)


def test_attention_sums_its_values_in_its_type():
    query, values = np.zeros((1, 1, 4, 8), np.float16), integers(1, 1, 256, 8, seed=1) * 16 + np.float16(1001)
    result = evaluated(ops.Attention(1.0, accumulation=HALF), query, values, values)
    np.testing.assert_array_equal(result[0, 0], summed_in_half(np.full((4, 256), 1 / 256), values[0, 0]))


@pytest.mark.parametrize("kind", ["linear", "deep conv", "attention"])
def test_lowering_follows_the_type_or_else_the_option(kind):
    wide, narrow = (prepare_for_lowering(layer(kind), HALF, float32_sums=each) for each in (True, False))
    assert layers_of(wide, True) != layers_of(narrow, False)
    for final, float32_sums in ((wide, True), (narrow, False)):
        expected = layers_of(final, float32_sums)
        assert layers_of(final, not float32_sums) == layers_of(clear_accumulation(final), float32_sums) == expected


def test_the_type_is_saved_and_in_the_cache_key_only_where_it_is_set(tmp_path):
    final = prepare_for_lowering(layer("linear"), HALF)
    trtcore.save_graph(final, tmp_path / "final.trtg")
    assert types_in(trtcore.load_graph(tmp_path / "final.trtg")) == [SINGLE]
    unset = clear_accumulation(final)
    assert "accumulation" not in json.dumps(Encoder().encode(unset))
    assert build_key("plan", final, BuildOptions()) != build_key("plan", unset, BuildOptions())


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("float32_sums", [None, False])
def test_a_saved_model_is_rebuilt_and_refitted_by_its_option(is_old, float32_sums):
    def linear(rows):
        return graph_of(LAYERS["linear"][0], x=(rows, 64))

    options, source = BuildOptions(float32_sums=float32_sums), linear(Dim("rows", max=128))
    saved = trtcore.compile(source, precision="fp16", options=options).contents()
    expected = layers_of(saved.graph, float32_sums)
    saved = dataclasses.replace(saved, graph=clear_accumulation(saved.graph), recipe=None) if is_old else saved
    rebuilder = Rebuilder(saved.graph, None, options, None)
    assert layers_of(rebuilder.final_graph(None), float32_sums) == expected
    assert layers_of(matching_graph(saved, extend(source))[1], float32_sums) == expected
    few_rows = prepare_for_lowering(linear(8), HALF, float32_sums=float32_sums)
    assert layers_of(rebuilder.final_graph({"rows": 8}), float32_sums) == layers_of(few_rows, float32_sums)
