"""Each kind of layer in each precision, at the widths of real models."""

import numpy as np
import pytest

from tests.differential.attention import Attention
from tests.differential.draws import Draws
from tests.differential.networks import MODES, Network
from tests.differential.trials import trial
from trtcore.sdk import Builder

TOKENS, IMAGES = (2, 128, 768), (2, 256, 28, 28)


def conv(*window, outputs=256, groups=1, **settings):
    def build(b, draws, x):
        kernel = draws.weights(outputs, x.shape[1] // groups, *window)
        return b.conv(x, kernel, draws.normal(outputs), groups=groups, **settings)

    return build


def linear(outputs):
    return lambda b, draws, x: b.linear(x, draws.weights(outputs, x.shape[-1]), draws.normal(outputs))


def attention(**settings):
    return lambda b, draws, x: Attention(12, 64, **{"key_heads": 12, **settings})(b, draws, x, b.select(x, 2, 0))


def embedding(b, draws, x):
    return linear(768)(b, draws, b.gather(b.constant(draws.normal(4096, 768)), b.cast(b.greater(x, 0), "int32"), 0))


def then_mixed(layer):
    """So that its operand and its result are in the precision under test."""
    return lambda b, draws, x: conv(1, 1)(b, draws, layer(b, draws, conv(1, 1)(b, draws, x)))


LAYERS = {
    "linear": (linear(3072), TOKENS),
    "deep linear": (linear(768), (128, 3072)),
    "one row": (linear(2048), (1, 2048)),
    "product of activations": (lambda b, draws, x: b.matmul(x, b.activation("tanh", x), transpose_b=True), TOKENS),
    "embedding": (embedding, (2, 128)),
    "attention": (attention(mask="padding"), TOKENS),
    "grouped causal attention": (attention(key_heads=4, mask="causal", rotary=True), (1, 512, 768)),
    "written attention": (attention(form="added", mask="bias", cut="parts_first"), TOKENS),
    "layer norm": (lambda b, draws, x: linear(768)(b, draws, b.layer_norm(linear(768)(b, draws, x))), TOKENS),
    "convolution": (conv(3, 3, padding=1), IMAGES),
    "pointwise": (conv(1, 1, outputs=1024), IMAGES),
    "stem": (conv(7, 7, outputs=64, strides=2, padding=3), (2, 3, 224, 224)),
    "depthwise": (conv(7, 7, groups=256, padding=3), IMAGES),
    "grouped and dilated": (conv(3, 3, groups=4, dilations=2), IMAGES),
    "one axis": (conv(3, outputs=512), (1, 512, 1500)),
    "three axes": (conv(3, 3, 3, outputs=64), (1, 64, 8, 28, 28)),
    "transposed": (lambda b, draws, x: b.conv_transpose(x, draws.normal(256, 128, 4, 4) / 32, strides=2), IMAGES),
    "group norm": (then_mixed(lambda b, draws, x: b.group_norm(x, 32)), IMAGES),
    "pools": (then_mixed(lambda b, draws, x: b.average_pool(b.max_pool(x, 3, padding=1), 2, strides=2)), IMAGES),
    "resize": (then_mixed(lambda b, draws, x: b.resize(x, (56, 56), "linear", "half_pixel")), IMAGES),
}


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "fp16 float32 sums"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_is_as_right_as_on_the_evaluator(kind, mode):
    (build, shape), b, draws = LAYERS[kind], Builder(), Draws(0)
    graph = b.finish(build(b, draws, b.input("x", shape)))
    verdict = trial(Network(graph, mode, [[np.float32(draws.normal(*shape))]]), on_gpu=True)
    assert verdict.kind == "right", verdict.detail
