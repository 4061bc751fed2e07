"""Each rewrite for speed against the graph that it started from."""

import math

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, labels, normal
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


@pytest.mark.parametrize("choice", vars(Forms()))
def test_every_other_form_gives_the_same_results(place, choice):
    def build(b, image, mask):
        x = b.reshape(b.conv(image, normal(64, 3, 5, 5) / 9, strides=2, padding=2), (-1, 16, 64))
        heads = b.transpose(b.reshape(b.linear(x, normal(64, 64) / 8), (-1, 16, 4, 16)), (0, 2, 1, 3))
        shared = b.narrow(heads, 1, 0, 2)
        return b.attention(heads, shared, shared, b.greater(mask, 1.2))  # which leaves some rows no key

    graph = graph_of(build, image=(ROWS, 3, 8, 8), mask=(ROWS, 1, 16, 16))
    precise = in_precision(fuse(extend(graph), "float16"), "float16", (), None)
    usual, other = (
        in_forms(precise, forms, tf32=True) for forms in (Forms(), Forms(**{choice: not getattr(Forms(), choice)}))
    )
    assert str(usual) != str(other)
    result = place.run(build_model(other, trtcore.BuildOptions()))(*arrays_for(graph))
    assert_same(result, trtcore.evaluate(graph, *arrays_for(graph))[0], 2e-2)
