"""What ONNX Runtime's optimisers write."""

import math

import numpy as np
import pytest
from against_runtime import check, compiled, integers, model_from, normal

import trtcore

WIDTH = 64
WEIGHTS = {"g": normal(WIDTH), "c": normal(WIDTH), "d": normal(WIDTH), "m": normal(WIDTH, WIDTH, scale=0.1)}
TOKENS = f"float[n, s, {WIDTH}]"
SIZES = ((1, 1), (3, 7))


def outputs(names):
    return ", ".join(each if " " in each else f"float[] {each}" for each in names.split(","))


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("a = ms.Gelu(x) b = ms.BiasGelu(a, c) y = ms.FastGelu(b, d) v = ms.QuickGelu(z)", "y,v"),
        ("y, , , v = ms.SkipLayerNormalization(x, z, g, c, d)", "y,v"),
        ("y, , , v = ms.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, z, g, d)", "y,v"),
        ("y = SimplifiedLayerNormalization(x, g) v = LayerNormalization(z, g, c)", "y,v"),
        ("y = ms.FusedMatMul<alpha = 0.5, transB = 1>(x, z) v = ms.FusedMatMul<transA = 1>(x, z)", "y,v"),
        ("y = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, z)", "y"),
        ('f = Flatten<axis = 2>(x) y = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3>(f, m, c)', "y"),
    ],
)
def test_norms_activations_and_matmuls(body, names):
    model = model_from(f"({TOKENS} x, {TOKENS} z) => ({outputs(names)}) {{ {body} }}", 14, **WEIGHTS)
    # One result is a single sum, which may be small beside TF32's rounding of its terms.
    check(model, *([normal(*size, WIDTH), normal(*size, WIDTH)] for size in SIZES), tf32="transBatch" not in body)


@pytest.mark.parametrize("activation", ['"Relu"', '"Clip", activation_params = [-1.0, 0.5]'])
def test_a_convolution_with_its_addend_and_activation(activation):
    text = f"""(float[n, 8, h, w] x) => (float[] y)
    {{ y = ms.FusedConv<pads = [1, 1, 1, 1], activation = {activation}>(x, k, c, x) }}"""
    check(model_from(text, k=normal(8, 8, 3, 3, scale=0.1), c=normal(8)), [normal(2, 8, 5, 9)])


def test_the_ops_of_diffusion_models():
    text = """(float[n, 3, 5, 16] x, float[n, 16] t) => (float[] y, float[] u, float[] z) {
    y, u = ms.SkipGroupNorm<groups = 4, activation = 1>(x, g, c, t, c)
    a = ms.BiasAdd(x, c, x) z = ms.BiasSplitGelu(a, g) }"""
    g, c = normal(16), normal(16)

    def expected(x, t):
        total = x + c + t[:, None, None]
        groups = total.reshape(len(x), 15, 4, 4)
        y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        y = y.reshape(x.shape) * g + c
        value, gate = np.split(2 * x + c + g, 2, -1)
        return [y / (1 + np.exp(-y)), total, value * gate / 2 * (1 + np.vectorize(math.erf, "f")(gate / 2**0.5))]

    check(model_from(text, g=g, c=c), [normal(2, 3, 5, 16), normal(2, 16)], expected=expected)


def right_padded(batch, length):
    return (np.arange(length) < integers(np.int32, batch, 1, low=1, high=length + 1)).astype(np.int32)


def test_embeddings_and_their_mask_feed_attention():
    text = """(int32[n, s] ids, int32[n, s] kinds, int32[n, s] mask) => (float[] y, int32[] counts) {
    x, counts = ms.EmbedLayerNormalization(ids, kinds, words, places, segments, g, c, mask)
    y = ms.Attention<num_heads = 4>(x, qkv, biases, counts) }"""
    tables = {"words": normal(50, WIDTH), "places": normal(24, WIDTH), "segments": normal(2, WIDTH)}
    model = model_from(text, qkv=normal(WIDTH, 3 * WIDTH, scale=0.1), biases=normal(3 * WIDTH), **tables, **WEIGHTS)
    calls = [[*(integers(np.int32, *size, low=0, high=top) for top in (50, 2)), right_padded(*size)] for size in SIZES]
    check(model, *calls)
    check(model, calls[1], precision="fp16", tolerance=1e-2)


@pytest.mark.parametrize("settings", ["", ", unidirectional = 1", ", scale = 0.1, mask_filter_value = -2.0"])
def test_attention_with_a_past(settings):
    text = f"""({TOKENS} x, int32[n, t] mask, float[2, n, 4, p, 16] past) => (float[] y, float[] present)
    {{ y, present = ms.Attention<num_heads = 4{settings}>(x, qkv, biases, mask, past) }}"""
    model = model_from(text, qkv=normal(WIDTH, 3 * WIDTH, scale=0.1), biases=normal(3 * WIDTH))
    sizes = ((2, 5, 0), (3, 1, 6), (2, 3, 4))
    check(model, *([normal(n, s, WIDTH), right_padded(n, s + p), normal(2, n, 4, p, 16)] for n, s, p in sizes))


@pytest.mark.parametrize(
    ("declared", "mask"),
    [
        ("n, s, s", integers(np.int32, 2, 5, 5, low=0, high=2) | np.eye(5, dtype=np.int32)),
        ("4", np.int32([4, 5, 0, 2])),
    ],
)
def test_attention_with_other_masks_a_bias_and_wider_values(declared, mask):
    text = f"""(float[2, s, 64] x, int32[{declared.replace("n", "2")}] mask, float[1, 4, s, s] bias) => (float[] y)
    {{ y = ms.Attention<num_heads = 4, qkv_hidden_sizes = [32, 32, 64]>(x, qkv, biases, mask, , bias) }}"""
    model = model_from(text, qkv=normal(WIDTH, 128, scale=0.1), biases=normal(128))
    check(model, [normal(2, 5, WIDTH), mask, normal(1, 4, 5, 5)])


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(causal):
    past = "float[n, 4, p, 16]"
    text = f"""({TOKENS} q, {TOKENS} k, {TOKENS} v, int32[n, t] mask, {past} pk, {past} pv) => ({outputs("y,nk,nv")})
    {{ y, nk, nv = ms.MultiHeadAttention<num_heads = 4, unidirectional = {causal}>(q, k, v, c, mask, , pk, pv) }}"""
    calls = (
        [*normal(3, n, s, WIDTH), right_padded(n, s + p), *normal(2, n, 4, p, 16)]
        for n, s, p in ((2, 5, 0), (3, 1, 6), (2, 3, 4))
    )
    check(model_from(text, c=normal(3 * WIDTH)), *calls)


def test_cross_attention_to_keys_that_are_heads_already():
    text = f"""({TOKENS} q, float[n, 4, t, 16] k, float[n, 4, t, 16] v) => (float[] y)
    {{ y = ms.MultiHeadAttention<num_heads = 4>(q, k, v, c) }}"""
    check(model_from(text, c=normal(3 * WIDTH)), [normal(2, 3, WIDTH), *normal(2, 2, 4, 9, 16)])


ANGLES = np.outer(np.arange(64), 0.5 ** np.arange(8)).astype(np.float32)


@pytest.mark.parametrize(
    ("settings", "pairs"),
    [("interleaved = 0", 8), ("interleaved = 1", 8), ("num_heads = 4, rotary_embedding_dim = 8", 4)],
)
def test_rotary_embedding(settings, pairs):
    text = f"""({TOKENS} x, float[n, 4, s, 16] heads, int64[n, s] places, int64[1] first) => (float[] y, float[] z) {{
    y = ms.RotaryEmbedding<{settings}>(x, places, cos, sin)
    z = ms.RotaryEmbedding<{settings}>(heads, first, cos, sin) }}"""
    model = model_from(text, cos=np.cos(ANGLES[:, :pairs]), sin=np.sin(ANGLES[:, :pairs]))
    check(model, [normal(2, 5, WIDTH), normal(2, 4, 5, 16), integers(np.int64, 2, 5, low=0, high=64), np.array([9])])


def grouped_attention(settings="", operands="q, k, v", more=""):
    """With the lengths taken from a mask, as ONNX Runtime's model builder does."""
    past, keys = "float[n, 2, p, 16]", "float[n, s, 32]"
    text = f"""({TOKENS} q, {keys} k, {keys} v, {past} pk, {past} pv, int32[n, t] mask) => ({outputs("y,nk,nv")}) {{
    counts = ReduceSum<keepdims = 0>(mask, axes) last = Sub(counts, one) packed = Concat<axis = 2>(q, k, v)
    shape = Shape(mask) length = Gather(shape, one) total = Cast<to = 6>(length)
    y, nk, nv = ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{settings}>
        ({operands}, pk, pv, last, total{more}) }}"""
    tables = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES), "sinks": normal(4)}
    return model_from(text, axes=[1], one=np.int32(1), **tables)


def step(batch, new, past, mask):
    return [normal(batch, new, WIDTH), *normal(2, batch, new, 32), *normal(2, batch, 2, past, 16), np.int32(mask)]


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"settings": ", do_rotary = 1", "operands": "packed, , ", "more": ", cos, sin"},
        {"settings": ", do_rotary = 1, rotary_interleaved = 1, local_window_size = 3", "more": ", cos, sin"},
        {"settings": ", softcap = 1.5, scale = 0.3, smooth_softmax = 1"},
        {"more": ", , , , , sinks"},
    ],
)
def test_grouped_attention_over_a_prompt_and_its_steps(form):
    uneven = np.arange(7) < np.array([[7], [3], [5]])
    calls = step(2, 6, 0, np.ones((2, 6))), step(3, 1, 6, uneven), step(1, 3, 5, np.ones((1, 8)))
    check(grouped_attention(**form), *calls, step(1, 1, 20, np.ones((1, 6))))


def test_a_total_length_from_data_is_checked():
    text = """(float[1, 1, 128] x, float[1, 2, 5, 16] past, int32[1] last, int32 total)
    => (float[] y, float[] k, float[] v)
    { y, k, v = ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, , , past, past, last, total) }"""
    arrays = [normal(1, 1, 128), normal(1, 2, 5, 16), np.int32([5])]
    model = check(model_from(text), [*arrays, np.array(6, np.int32)])
    with pytest.raises(trtcore.InputError, match="total length"):
        model.reference(*arrays, np.array(4, np.int32))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (grouped_attention(', k_quant_type = "PER_TENSOR"'), "plain cache"),
        (
            model_from(f"({TOKENS} x) => (float[] y) {{ y = ms.Attention<num_heads = 4, do_rotary = 1>(x, x) }}"),
            "do_rotary",
        ),
        (model_from("(float[2] x) => (float[] y) { y = ms.nchwc.ReorderInput(x) }"), "ORT_ENABLE_EXTENDED"),
    ],
)
def test_other_forms_are_refused(model, message):
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        compiled(model)
