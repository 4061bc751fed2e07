"""Each of TensorRT's faults: the result is right with its workaround, and `compile` warns without it."""

import contextlib
import gc
import warnings

import numpy as np
import pytest

import trtcore
from tests.differential.attention import Attention
from tests.differential.draws import Draws
from tests.gpu.test_fused_kernels import residual_and_gate
from tests.graph_cases import CASES
from tests.support import graph_of, labels, normal
from trtcore.compiler.samples import random_arguments
from trtcore.target.workarounds import Workaround, switched_off


def attention(shape, *sizes, **settings):
    return graph_of(lambda b, x: Attention(*sizes, **settings)(b, Draws(1), x, b.select(x, 2, 0)), x=shape)


def by_int4(b, x):
    levels = np.random.default_rng(0).integers(-8, 8, (64, 4))
    return b.matmul(x, b.quantised_weight(levels, np.abs(normal(2, 4)), format="int4", axis=0, block=32))


def above_the_lowest(b, x):
    x = b.cast(b.multiply(x, 1000), "int64")
    return b.where(b.less(x, 0), b.subtract(b.minimum(x, -1), -(2**63)), x)


def one_key(b, x):
    def heads(x, seed):
        return b.transpose(b.reshape(b.linear(x, normal(32, 32, seed=seed) / 6), (2, -1, 4, 8)), (0, 2, 1, 3))

    memory = b.reduce("mean", x, 1, keepdim=True)
    return b.attention(heads(x, 0), heads(memory, 1), heads(memory, 2))


def marked(b, x):
    """Only the last writes reach the later places."""
    return b.index_put(b.full((400,), 0.0), [b.add(b.floor_divide(b.iota(x.shape[0]), 10), b.greater(x, 9))], 1.0)


def gated(b, x):
    gate, value = b.split(b.linear(x, normal(128, 24) / 5, normal(128)), [64, 64], 2)
    return b.multiply(b.activation("gelu_tanh", gate), value)


def last_gated(b, x):
    gate, value = b.split(b.linear(x, normal(96, 768) / 28, normal(96)), [48, 48], 2)
    return b.slice(b.linear(b.multiply(b.activation("relu", gate), value), normal(768, 48) / 7), 1, -1)


def capped_and_scaled(b, x):
    capped = b.activation("clip", b.conv(x, normal(128, 128, 3, 3) / 4, padding=1), alpha=0, beta=6)
    return b.conv(b.multiply(capped, normal(128, 1, 1)), normal(16, 128, 1, 1))


def pooled_upsampling(b, x):
    return b.average_pool(
        b.conv_transpose(x, normal(1024, 64, 2, 2) / 32, normal(64), strides=2), 3, padding=1, counts_padding=True
    )


def pooled_crop(b, x):
    crop = b.slice(b.pad(b.activation("relu", b.conv(x, normal(8, 8, 3, 3) / 8)), [(1, 2), (2, 0)], "reflect"), 2, 1)
    return b.average_pool(crop, 3, padding=1, counts_padding=True)


def rounded_to_half(b, x):
    rounded = b.cast(b.cast(b.linear(x, normal(24, 24) / 5, normal(24)), "float16"), "float32")
    return b.add(x, rounded)


def widened_by_lowering(b, x):
    """The last convolution runs in float32, and the sum before it is made in float32 and rounded."""
    crop = b.slice(b.pad(x, [(1, 2), (2, 0)]), 2, 1, step=2)
    inner = b.conv(b.conv(crop, normal(16, 1, 5, 5) / 5, padding=2, groups=16), normal(96, 16, 1, 1) / 4)
    branch = b.conv(b.activation("relu", inner), normal(16, 96, 1, 1) / 10)
    return b.conv(b.add(crop, branch), normal(96, 16, 5, 5) / 20, padding=4, dilations=2)


def patches(b, x):
    return b.conv(x, normal(32, 8, 16, 16) / 45, strides=16)


def one_query():
    def attend(b, q, k, v, mask):
        scores = b.reshape(b.divide(b.matmul(q, k), 3.5), (8, 16, 1, 49))
        masked = b.reshape(b.add(scores, b.where(mask, 0.0, -1e4)), (128, 1, 49))
        return b.reshape(b.matmul(b.softmax(masked), v), (8, 16, 1, 12))

    mask = trtcore.Input((8, 1, 1, 49), "bool")
    return graph_of(attend, q=(128, 1, 12), k=(128, 12, 49), v=(128, 49, 12), mask=mask)


def last_query(b, x):
    def heads(seed):
        return b.transpose(b.reshape(b.linear(x, normal(512, 512, seed=seed) / 23), (48, 16, 4, 128)), (0, 2, 1, 3))

    seen = b.transpose(b.attention(b.slice(heads(1), 2, 15, 16), heads(2), heads(3)), (0, 2, 1, 3))
    return b.linear(b.reshape(seen, (48, 1, 512)), normal(512, 512) / 23)


def attention_and_convolution(b, x):
    def heads(x, seed):
        return b.transpose(b.reshape(b.linear(x, normal(64, 64, seed=seed) / 8), (2, 48, 2, 32)), (0, 2, 1, 3))

    for seed in (0, 10):
        seen = b.transpose(b.attention(*(heads(x, seed + i) for i in range(3))), (0, 2, 1, 3))
        x = b.add(x, b.linear(b.reshape(seen, x.shape), normal(64, 64, seed=seed + 3) / 8))
        inner = b.linear(b.layer_norm(x, 1 + normal(64) / 9, normal(64) / 9), normal(128, 64, seed=seed) / 8)
        image = b.conv(
            b.reshape(b.move_axis(inner, 2, 1), (2, 128, 6, 8)), normal(128, 1, 3, 3) / 3, padding=1, groups=128
        )
        tokens = b.activation("gelu_erf", b.move_axis(b.flatten(image, 2), 1, 2))
        x = b.add(x, b.linear(tokens, normal(64, 128, seed=seed) / 11))
    return b.layer_norm(x, 1 + normal(64) / 9, normal(64) / 9)


def two_pools(b, x):
    return [b.average_pool(x, 3, padding=1, counts_padding=counts) for counts in (True, False)]


W, FEW = Workaround, trtcore.Dim("few", 1, 2, 3)
FAULTS = {  # the workaround, the graph and its precision
    "residual": (W.EARLY_READS, lambda: graph_of(lambda b, x: residual_and_gate(b, x, 3), x=(8, 64, 56, 56)), None),
    "pools": (W.MERGED_POOLS, lambda: graph_of(two_pools, x=(2, 3, 9, 9)), None),
    "loop": (W.SWAPPED_STATES, lambda: CASES["states_that_swap_stay_or_reset"].graph("static"), None),
    "resizes": (W.SKIPPED_ROWS, lambda: CASES["resizes_of_one_tensor"].graph("static"), None),
    "sums": (W.CHAINED_REDUCTIONS, lambda: CASES["sum_over_(0, 1)_after_sum_over_(1,)"].graph("static"), None),
    "one key": (W.SOFTMAX_OF_ONE, lambda: graph_of(one_key, x=(2, 16, 32)), "fp16"),
    "int8": (W.QUANTISED_IN_HALF, lambda: graph_of(lambda b, x: b.linear(x, normal(768, 64) / 8), x=(128, 64)), "int8"),
    "interleaved": (W.SPLIT_PROJECTIONS, lambda: attention((2, 8, 64), cut="interleaved"), None),
    "as many heads as tokens": (W.SPLIT_PROJECTIONS, lambda: attention((2, 4, 64), cut="by_part"), None),
    "multi-query": (W.SHARED_HEADS, lambda: attention((2, 8, 24), 4, 12, 1, form="filled", mask="causal"), "fp16"),
    "gated": (W.GATED_HALVES, lambda: graph_of(gated, x=(1, 8, 24)), "fp16"),
    "last gated": (W.GATED_HALVES, lambda: graph_of(last_gated, x=(1, FEW, 768)), "fp16"),
    "relu6": (W.CAPPED_RELU, lambda: graph_of(capped_and_scaled, x=(FEW, 128, 20, 20)), "fp16"),
    "cast and back": (W.FUSED_CASTS, lambda: graph_of(rounded_to_half, x=(4, 1, 24)), None),
    "cast before a convolution": (W.FUSED_CASTS, lambda: graph_of(widened_by_lowering, x=(6, 16, 3, 4)), "fp16"),
    "cast before a pool": (W.FUSED_CASTS, lambda: graph_of(pooled_upsampling, x=(1, 1024, 10, 10)), "bf16"),
    "patches": (W.LONG_STRIDES, lambda: graph_of(patches, x=(2, 8, 64, 96)), None),
    "one query": (W.SINGLE_ROWS, one_query, "fp16"),
    "one query in float32": (W.SINGLE_ROWS, one_query, None),
    "last query": (W.SLICED_QUERIES, lambda: graph_of(last_query, x=(48, 16, 512)), None),
    "transposed layer": (W.TRANSPOSED_LAYERS, lambda: graph_of(attention_and_convolution, x=(2, 48, 64)), "fp16"),
    "many writes": (W.DROPPED_UPDATES, lambda: graph_of(marked, x=(trtcore.Dim("rows", 1, 3000, 4000),)), None),
    "int4 in float32": (W.INT4_IN_FLOAT32, lambda: graph_of(by_int4, x=(3, 64)), None),
    "lowest subtrahend": (W.LOWEST_SUBTRAHEND, lambda: graph_of(above_the_lowest, x=(4, 16)), None),
    "pooled crop": (W.POOLED_SLICES, lambda: graph_of(pooled_crop, x=(1, 8, 114, 114)), None),
}

UNCHECKED = ["many writes"]  # the check makes up no inputs where indices come from data


def compiled(name, context):
    _, make, precision = FAULTS[name]
    graph = make()
    call = random_arguments(graph.interface, graph.interface.optimum)
    with context, warnings.catch_warnings(record=True, action="always") as seen:
        model = trtcore.compile(graph, precision=precision, calibration=[call] if precision == "int8" else None)
    return model, graph, call, [str(each.message) for each in seen if each.category is trtcore.AccuracyWarning]


@pytest.mark.parametrize("name", FAULTS)
def test_the_result_is_right_and_the_check_is_quiet(place, name):
    model, graph, call, messages = compiled(name, contextlib.nullcontext())
    assert messages == []
    assert trtcore.verify(model, graph, call, reference=place.device == "cpu").ok


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in FAULTS if name not in UNCHECKED])
def test_without_its_workaround_the_check_warns(name):
    """If this fails on a new release, that workaround may no longer be needed there."""
    (message,) = compiled(name, switched_off(FAULTS[name][0]))[3]
    assert "departs from the evaluator" in message or "could not be checked" in message


@pytest.mark.gpu
def test_what_a_right_engine_left_in_memory_hides_no_fault():
    """The faulty engine reads rows that it never wrote, and is checked on the same inputs."""
    assert compiled("resizes", contextlib.nullcontext())[3] == []
    gc.collect()
    (message,) = compiled("resizes", switched_off(W.SKIPPED_ROWS))[3]
    assert "departs from the evaluator" in message


@pytest.mark.gpu
@pytest.mark.parametrize("name", UNCHECKED)
def test_without_its_workaround_verify_fails(name):
    model, graph, call, _ = compiled(name, switched_off(FAULTS[name][0]))
    assert not trtcore.verify(model, graph, call).ok


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("batch", [3, FEW])
@pytest.mark.parametrize(
    ("channels", "side", "window", "stride", "planes"), [(3, 224, 16, 8, 64), (64, 15, 3, 1, 64), (96, 30, 2, 2, 1)]
)
def test_a_map_that_all_samples_share_is_added_to_a_convolution(
    place, channels, side, window, stride, planes, batch, precision
):
    def build(b, x):
        y = b.conv(x, normal(64, channels, window, window) / window / channels**0.5, normal(64), strides=stride)
        return b.conv(b.add(y, normal(1, planes, *y.shape[2:])), normal(64, 64, 1, 1) / 8)

    graph, x = graph_of(build, x=(batch, channels, side, side)), normal(3, channels, side, side)
    model = trtcore.compile(graph, precision=precision)
    assert "isnan" in labels(model.graph)
    assert trtcore.verify(model, graph, [x], reference=place.device == "cpu").ok


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("kept", ["1111", "1011", "1101", "1110", "1100", "1001", "1000", "0110", "0001"])
@pytest.mark.parametrize(
    ("batch", "channels", "side", "window", "stride"), [(3, 3, 224, 16, 8), (3, 64, 15, 3, 1), (1, 64, 15, 3, 1)]
)
def test_a_convolution_takes_an_addend_that_is_broadcast_along_any_axes(
    place, batch, channels, side, window, stride, kept, is_constant
):
    whole = (batch, 64, *[(side - window) // stride + 1] * 2)
    addend = normal(*(size if flag == "1" else 1 for size, flag in zip(whole, kept, strict=True)))

    def build(b, x, given):
        y = b.conv(x, normal(64, channels, window, window) / window / channels**0.5, normal(64), strides=stride)
        y = b.add(b.cast(y, "float16"), addend.astype(np.float16) if is_constant else given)
        return b.conv(b.cast(y, "float32"), normal(64, 64, 1, 1) / 8)

    x = normal(batch, channels, side, side)
    graph = graph_of(build, x=x.shape, given=trtcore.Input(addend.shape, "float16"))
    model = trtcore.compile(graph, precision="fp16")
    assert trtcore.verify(model, graph, [x, addend.astype(np.float16)], reference=place.device == "cpu").ok


@pytest.mark.parametrize("channels", [1, 4])
def test_an_fp8_convolution_of_one_small_pixel(place, channels):
    graph = graph_of(lambda b, x: b.conv(x, normal(16, channels, 1, 1), normal(16)), x=(1, channels, 1, 1))
    x, options = normal(1, channels, 1, 1), trtcore.BuildOptions(spare_sensitive=False, check=False)
    model = trtcore.compile(graph, precision="fp8", calibration=[(x,)], options=options)
    assert "quantize_dequantize" in labels(model.graph)
    assert "conv" not in labels(model.graph)
    (expected,) = trtcore.evaluate(graph, x)
    assert np.linalg.norm(place.run(model)(x) - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("tokens", [4, 8])
@pytest.mark.parametrize("cut", ["apart", "columns", "parts_first", "by_head", "head_columns", "strided"])
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_every_cut_of_a_projection_is_right(place, precision, cut, tokens):
    graph, x = attention((4, tokens, 64), cut=cut, form="added"), normal(4, tokens, 64)
    assert trtcore.verify(trtcore.compile(graph, precision=precision), graph, [x], reference=place.device == "cpu").ok
