"""Each rewrite for speed against the graph that it started from."""

import math

import numpy as np
import pytest

import trtcore
from tests.support import EXACT_FLOAT32, assert_same, graph_of, labels, normal
from trtcore import Dim
from trtcore.api.conversion import build_model
from trtcore.passes.pipeline import Forms, extend, fuse, in_forms, in_precision

ROWS = Dim("rows", 1, 2, 4)
HEADS = dict.fromkeys("qkv", (ROWS, 4, 8, 16))
CAUSAL = np.tri(8, dtype=bool)


def arrays_for(graph):
    return [normal(*shape, seed=seed) for seed, shape in enumerate(graph.interface.input_shapes({"rows": 3}))]


def rewritten(build, **inputs):
    graph = graph_of(build, **inputs)
    fused = fuse(extend(graph), None)
    for actual, expected in zip(*(trtcore.evaluate(each, *arrays_for(graph)) for each in (fused, graph)), strict=True):
        assert_same(actual, expected)
    return labels(fused)


def tanh_gelu(b, x, factor=0.044715):
    inner = b.multiply(math.sqrt(2 / math.pi), b.add(x, b.multiply(factor, b.power(x, 3.0))))
    return b.multiply(b.multiply(0.5, x), b.add(1.0, b.activation("tanh", inner)))


def layer_norm(b, x, axis=-1):
    centred = b.subtract(x, b.reduce("mean", x, axis, keepdim=True))
    spread = b.unary("sqrt", b.add(b.reduce("mean", b.power(centred, 2.0), axis, keepdim=True), 1e-5))
    return b.add(b.multiply(normal(6), b.divide(centred, spread)), normal(6, seed=1))


def attention(b, q, k, v, mask=None, axis=-1):
    scores = b.divide(b.matmul(q, b.move_axis(k, 2, 3)), 4.0)
    return b.matmul(b.softmax(scores if mask is None else b.add(scores, mask), axis), v)


def test_gelu_is_recognised_and_its_lookalikes_are_not():
    def erf_gelu(b, x):
        return b.multiply(b.multiply(x, b.add(b.unary("erf", b.divide(x, math.sqrt(2))), 1.0)), 0.5)

    assert rewritten(tanh_gelu, x=(ROWS, 6)) == ["gelu_tanh"]
    assert "gelu_tanh" in labels(fuse(graph_of(tanh_gelu, x=trtcore.Input((6,), "float16")), None))
    assert rewritten(erf_gelu, x=(ROWS, 6)) == ["gelu_erf"]
    assert "tanh" in rewritten(lambda b, x: tanh_gelu(b, x, 0.045), x=(ROWS, 6))


def test_layer_norm_is_recognised_on_the_last_axis():
    assert rewritten(layer_norm, x=(ROWS, 6, 6)) == ["layer_norm"]
    assert "layer_norm" not in rewritten(lambda b, x: layer_norm(b, x, 1), x=(ROWS, 6, 6))


@pytest.mark.parametrize(
    ("settings", "is_recognised"),
    [
        ({}, True),
        ({"mask": np.where(CAUSAL, 0, -np.inf).astype(np.float32)}, True),
        ({"mask": np.where(np.tri(8, k=-1), 0, -np.inf).astype(np.float32)}, False),
        ({"axis": 2}, False),
    ],
)
def test_attention_is_recognised(settings, is_recognised):
    assert ("attention" in rewritten(lambda b, *each: attention(b, *each, **settings), **HEADS)) == is_recognised


@pytest.mark.parametrize(
    ("repeat", "is_grouped"), [(lambda b, x: b.repeat(x, 2, 1), True), (lambda b, x: b.tile(x, (2, 1, 1)), False)]
)
def test_repeated_heads_become_grouped_attention(repeat, is_grouped):
    inputs = HEADS | dict.fromkeys("kv", (ROWS, 2, 8, 16))
    found = rewritten(lambda b, q, k, v: b.attention(q, repeat(b, k), repeat(b, v)), **inputs)
    assert ("broadcast" not in found) == is_grouped


def test_padding_scale_and_bias_fold_into_a_convolution():
    def build(b, x, fill=0.0, scale=(4, 1, 1)):
        y = b.conv(b.pad(x, [(0, 1), (2, 1)], value=fill), normal(4, 3, 3, 3), strides=2, padding=1)
        return b.multiply(b.add(b.multiply(normal(*scale), y), normal(1, 4, 1, 1, seed=2)), 3.0)

    assert rewritten(build, x=(ROWS, 3, 7, 5)) == ["conv"]
    assert rewritten(lambda b, x: build(b, x, fill=1.0), x=(ROWS, 3, 7, 5)) == ["pad", "conv"]
    assert "multiply" in rewritten(lambda b, x: build(b, x, scale=(4,)), x=(ROWS, 3, 7, 5))


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_scale_of_attention_folds_into_a_projection_that_nothing_else_reads(is_shared):
    def build(b, x, k, v):
        projected = b.linear(x, normal(64, 8) / 3, normal(64))
        query = b.transpose(b.reshape(projected, (-1, 8, 4, 16)), (0, 2, 1, 3))
        return [b.attention(query, k, v), *[projected] * is_shared]

    inputs = {"x": (ROWS, 8, 8), "k": HEADS["k"], "v": HEADS["v"]}
    rewritten(build, **inputs)
    (node,) = (each for each in fuse(graph_of(build, **inputs), None).nodes if each.op.label == "attention")
    assert node.op.scale == (0.25 if is_shared else 1)


@pytest.mark.parametrize(
    ("mask", "has_mask", "is_causal"), [(CAUSAL, False, True), (CAUSAL | True, False, False), (CAUSAL.T, True, False)]
)
def test_a_known_mask_is_dropped(place, mask, has_mask, is_causal):
    graph = graph_of(lambda b, q, k, v: b.attention(q, k, v, b.broadcast_to(mask, (q.shape[0], 1, 8, 8))), **HEADS)
    model = trtcore.compile(graph, precision="fp16")
    (node,) = (each for each in model.graph.nodes if each.op.label == "attention")
    assert (len(node.operands) == 4, node.op.causal) == (has_mask, is_causal)
    assert_same(place.run(model)(*arrays_for(graph)), trtcore.evaluate(graph, *arrays_for(graph))[0], 1e-2)


def test_transposes_cancel():
    graph = graph_of(lambda b, x: b.unary("abs", b.transpose(b.transpose(x, (1, 2, 0)), (2, 0, 1))), x=(2, 3, 4))
    assert labels(trtcore.compile(graph).graph) == ["abs"]


def transformer_block(b, x, mask=None, is_merged=False):
    def heads(y):
        return b.transpose(b.reshape(y, (-1, 8, 4, 16)), (0, 2, 1, 3))

    if is_merged:
        merged = b.add(b.matmul(b.flatten(x, 0, 1), normal(64, 192) / 8), normal(192))
        parts = b.split(b.reshape(merged, (-1, 8, 192)), [64] * 3, -1)
    else:
        parts = [b.linear(x, normal(64, 64, seed=seed) / 8, normal(64, seed=seed)) for seed in range(3)]
    joined = b.reshape(b.transpose(b.attention(*map(heads, parts), mask), (0, 2, 1, 3)), x.shape)
    return b.add(b.matmul(joined, normal(64, 64) / 8), normal(64))


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(
    ("mask", "biased"),
    [(None, [True, False, False]), (CAUSAL, [True, False, False]), (np.tri(8, k=-1, dtype=bool), [True, False, True])],
)
def test_keys_lose_their_bias_and_so_do_values_if_every_query_sees_one(is_merged, mask, biased):
    def build(b, x):
        return transformer_block(b, x, None if mask is None else b.constant(mask), is_merged)

    rewritten(build, x=(ROWS, 8, 64))
    graph = extend(graph_of(build, x=(ROWS, 8, 64)))
    for precision, expected in ("float16", biased), (None, [True] * 3):
        fused = fuse(graph, precision)
        layers = [node for node in fused.nodes if node.op.label == "linear"]
        assert sorted(len(node.operands) == 3 for node in layers[:3]) == sorted(expected)
        assert_same(*(trtcore.evaluate(each, *arrays_for(graph))[0] for each in (fused, graph)), 1e-4)


@pytest.mark.parametrize("penalty", [-1e4, -np.inf])
def test_attention_looks_for_queries_that_see_nothing_only_if_its_mask_can_be_infinite(place, penalty):
    def build(b, x, kept):
        return transformer_block(b, x, b.where(kept, b.constant(0, "float32"), penalty))

    graph = graph_of(build, x=(2, 8, 64), kept=trtcore.Input((2, 1, 1, 8), "bool"))
    x, kept = normal(2, 8, 64, seed=9), (np.arange(16) < 5).reshape(2, 1, 1, 8)
    model = trtcore.compile(graph, options=EXACT_FLOAT32)
    assert ("equal" in labels(model.graph)) == np.isinf(penalty)
    assert_same(place.run(model)(x, kept), trtcore.evaluate(graph, x, kept)[0], 1e-3)


@pytest.mark.parametrize("mask_shape", [(3, 1, 1, 8), (3, 1, 8, 8)])
@pytest.mark.parametrize("is_spelt_out", [False, True])
def test_both_forms_of_attention_give_zeros_where_nothing_is_seen(place, mask_shape, is_spelt_out):
    graph = graph_of(
        lambda b, x, mask: transformer_block(b, x, mask), x=(3, 8, 64), mask=trtcore.Input(mask_shape, "bool")
    )
    x, mask = normal(3, 8, 64, seed=9), (normal(*mask_shape) > 0) & np.array([True, False, True]).reshape(3, 1, 1, 1)
    precise = in_precision(fuse(extend(graph), "float16"), "float16", (), None)
    final = in_forms(precise, Forms(spelt_out_attention=is_spelt_out), tf32=True)
    assert ("softmax" in labels(final)) == (is_spelt_out and mask_shape[2] == 1)
    assert_same(
        place.run(build_model(final, trtcore.BuildOptions()))(x, mask), trtcore.evaluate(graph, x, mask)[0], 1e-2
    )


@pytest.mark.parametrize("after", [lambda b, y: b.move_axis(b.flatten(y, 2), 1, 2), lambda b, y: b.move_axis(y, 1, 3)])
def test_patches_are_one_product_and_one_transpose(place, after):
    graph = graph_of(
        lambda b, x: after(b, b.conv(x, normal(16, 3, 4, 8) / 9, normal(16), strides=(4, 8))), x=(ROWS, 3, 12, 16)
    )
    model = trtcore.compile(graph, precision="fp16")
    assert [label for label in labels(model.graph) if label in ("conv", "matmul", "transpose")] == [
        "transpose",
        "matmul",
    ]
    assert_same(place.run(model)(*arrays_for(graph)), trtcore.evaluate(graph, *arrays_for(graph))[0], 1e-2)
