"""Graphs that take each kernel, at the widths of real models and at awkward ones."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

import trtcore
from tests.differential.draws import Draws
from trtcore import Dim
from trtcore.passes.pipeline import extend, fuse
from trtcore.passes.precision.quantise import quantised_values
from trtcore.passes.variants import profit
from trtcore.sdk import Builder

BATCH, SIDE, LENGTH = Dim("batch", 1, 2, 5), Dim("side", 3, 14, 40), Dim("length", 1, 64, 300)
ACTIVATIONS = {
    None: lambda b, x: x,
    "relu": lambda b, x: b.activation("relu", x),
    "relu6": lambda b, x: b.activation("clip", x, alpha=0, beta=6),
    "silu": lambda b, x: b.multiply(x, b.activation("sigmoid", x)),
    "hard_swish": lambda b, x: b.multiply(x, b.activation("hard_sigmoid", x, alpha=1 / 6, beta=0.5)),
    "gelu_tanh": lambda b, x: b.activation("gelu_tanh", x),
    "gelu_erf": lambda b, x: b.activation("gelu_erf", x),
}


def kernels_everywhere():
    """Inside it, `kernels=True` chooses them wherever they are valid. Plain convolutions keep their default."""
    names = "depthwise_kernel", "group_norm_kernel", "cudnn_attention", "library_matmuls"
    return mock.patch.multiple(profit, **dict.fromkeys(names, lambda *arguments: True))


@dataclass
class Case:
    """Each of `titles` is part of the title of one of its steps."""

    build: object
    shape: tuple
    titles: tuple
    precision: str = "fp16"

    def graph(self):
        b = Builder()
        return b.finish(self.build(b, Draws(0), b.input("x", self.shape)))

    def scales(self, graph):
        fused = fuse(extend(graph), "fp8")
        return trtcore.Scales.of(fused, [[x] for x in self.inputs(graph)], quantised_values(fused))

    def inputs(self, graph):
        """At the optimum, the smallest and the largest sizes."""
        dims = graph.interface.dim_sources
        sizes = {tuple((x.name, int(getattr(x, end))) for x in dims) for end in ("optimum", "lowest", "highest")}
        shapes = (graph.interface.input_shapes(dict(each))[0] for each in sorted(sizes))
        return [Draws(1).normal(*shape) for shape in shapes]


def linear(b, draws, x, outputs):
    return b.linear(x, draws.weights(outputs, x.shape[-1]), draws.normal(outputs) / 4)


def pointwise(b, draws, x):
    return b.conv(x, draws.weights(x.shape[1], x.shape[1], *[1] * (x.rank - 2)), draws.normal(x.shape[1]))


def depthwise(window, activation=None, has_bias=True, **settings):
    def build(b, draws, x):
        channels = x.shape[1]
        parameters = draws.weights(channels, 1, *window) * 3, *[draws.normal(channels)] * has_bias
        return ACTIVATIONS[activation](b, b.conv(x, *parameters, groups=channels, **settings))

    return build


def convolution(outputs, window, activation=None, has_bias=True, **settings):
    def build(b, draws, x):
        parameters = draws.weights(outputs, x.shape[1], *window), *[draws.normal(outputs) / 4] * has_bias
        return ACTIVATIONS[activation](b, b.conv(x, *parameters, **settings))

    return build


def basic_block(outputs, stride):
    """With a stride, its shortcut is a convolution too."""

    def build(b, draws, x):
        window, point = (3,) * (x.rank - 2), (1,) * (x.rank - 2)
        x = convolution(x.shape[1], point, "relu")(b, draws, x)
        y = convolution(outputs, window, "relu", strides=stride, padding=1)(b, draws, x)
        y = convolution(outputs, window, padding=1)(b, draws, y)
        return b.activation(
            "relu", b.add(y, x if stride == 1 else convolution(outputs, point, strides=stride)(b, draws, x))
        )

    return build


def sum_with_itself(b, draws, x):
    y = convolution(16, (3, 3), "relu")(b, draws, x)
    return b.add(z := convolution(16, (1, 1))(b, draws, y), z)


def group_norm(groups, activation=None):
    def build(b, draws, x):
        return ACTIVATIONS[activation](b, b.group_norm(x, groups, draws.normal(x.shape[1]), draws.normal(x.shape[1])))

    return build


def residual(layer):
    """Engines on both sides, and an image that passes the kernel by."""

    def build(b, draws, x):
        x = pointwise(b, draws, x)
        return b.add(x, pointwise(b, draws, layer(b, draws, x)))

    return build


def far_from_zero(b, draws, x):
    """The variance is a millionth of the mean's square."""
    return b.cast(b.group_norm(b.add(b.cast(x, "float16"), 1000), 2), "float32")


def attention(heads, size, key_heads=None, mask=None, keys=None, causal=False):
    def split(b, draws, x, count):
        return b.move_axis(b.reshape(linear(b, draws, x, count * size), (*x.shape[:2], count, size)), 2, 1)

    def build(b, draws, x):
        context = x if keys is None else b.narrow(x, 1, 0, keys)
        key, value = (split(b, draws, context, key_heads or heads) for _ in range(2))
        seen = b.attention(split(b, draws, x, heads), key, value, mask and mask(b, draws, x), causal=causal)
        return linear(b, draws, b.flatten(b.move_axis(seen, 1, 2), 2), x.shape[-1])

    return build


def padding(b, draws, x):
    """The first sample sees no key at all."""
    is_later = b.unsqueeze(b.greater(b.iota(x.shape[0], "int32"), 0), 1)
    return b.unsqueeze(b.logical_and(b.greater(b.cast(b.select(x, 2, 0), "float16"), -1), is_later), (1, 2))


def position_bias(b, draws, x):
    return b.constant(draws.normal(1, 4, x.shape[1], x.shape[1]))


def triangle(b, draws, x):
    return b.constant(np.tri(x.shape[1], dtype=bool))


def feed_forward(activation, is_gated=False):
    def build(b, draws, x):
        hidden = ACTIVATIONS[activation](b, linear(b, draws, x, 2 * x.shape[-1]))
        hidden = b.multiply(hidden, linear(b, draws, x, 2 * x.shape[-1])) if is_gated else hidden
        return linear(b, draws, hidden, x.shape[-1])

    return build


def layer_norm(b, draws, x):
    return b.layer_norm(x, 1 + draws.normal(x.shape[-1]) / 4, draws.normal(x.shape[-1]) / 4)


def rms_norm(b, draws, x):
    return b.rms_norm(x, 1 + draws.normal(x.shape[-1]) / 4)


def block(mix, feed, norm, is_pre_norm):
    def build(b, draws, x):
        x = linear(b, draws, x, x.shape[-1])
        for layer in (mix, feed):
            x = b.add(x, layer(b, draws, norm(b, draws, x) if is_pre_norm else x))
            x = x if is_pre_norm else norm(b, draws, x)
        return x

    return build


def float32_stream(b, draws, x):
    for _ in range(3):
        x = b.add(x, feed_forward("relu")(b, draws, layer_norm(b, draws, x)))
    return x


def many_outputs(b, draws, x):
    y = linear(b, draws, x, 32)
    return [y, b.flatten(y), x, b.constant(draws.normal(3)), b.unary("sin", y)]


ENCODER = block(attention(12, 64, mask=padding), feed_forward("gelu_erf"), layer_norm, False)
DECODER = block(attention(8, 128, 2, causal=True), feed_forward("silu", True), rms_norm, True)
MLP = block(feed_forward("relu"), feed_forward("gelu_tanh"), layer_norm, True)
DEPTHWISE, GROUP_NORM, CUDNN = ("depthwise",), ("group norm",), ("cuDNN",)
CONVOLUTION = ("cuDNN convolution",)

OWN_KERNELS = {
    "7x7": Case(residual(depthwise((7, 7), padding=3)), (8, 96, 56, 56), DEPTHWISE),
    "7x7 on a smaller image": Case(depthwise((7, 7), "gelu_erf", padding=3), (3, 768, 5, 6), DEPTHWISE),
    "5x5 strided": Case(depthwise((5, 5), "silu", strides=2, padding=2), (16, 144, 56, 56), ("+ silu",)),
    "3x3 strided": Case(depthwise((3, 3), "relu6", strides=2, padding=[(0, 1)] * 2), (4, 96, 112, 112), ("relu6",)),
    "3x3 odd": Case(depthwise((3, 3), "hard_swish", False), (2, 6, 37, 23), ("hard_swish",)),
    "1x11": Case(depthwise((1, 11), "relu", padding=(0, 5)), (2, 64, 30, 45), ("relu",), "bf16"),
    "depthwise dynamic": Case(residual(depthwise((3, 3), padding=1)), (BATCH, 32, SIDE, SIDE), DEPTHWISE),
    "group norm": Case(residual(group_norm(32, "silu")), (1, 128, 192, 192), ("group norm + silu",)),
    "groups of ten": Case(residual(group_norm(32)), (2, 320, 64, 64), GROUP_NORM),
    "groups of many channels": Case(residual(group_norm(32, "silu")), (2, 2560, 8, 8), GROUP_NORM, "bf16"),
    "instance norm": Case(residual(group_norm(24, "relu")), (3, 24, 9, 17, 11), GROUP_NORM),
    "one group of a sequence": Case(residual(group_norm(1, "gelu_tanh")), (300, 8, 7), GROUP_NORM),
    "a large mean": Case(far_from_zero, (1, 16, 300, 300), GROUP_NORM),
    "group norm dynamic": Case(residual(group_norm(4, "silu")), (BATCH, 64, SIDE, SIDE), GROUP_NORM),
}
LIBRARY_CALLS = {
    "basic block": Case(
        basic_block(64, 1), (4, 64, 56, 56), ("cuDNN convolution + relu", "convolution + residual + relu")
    ),
    "strided block": Case(basic_block(136, 2), (3, 72, 15, 22), ("cuDNN convolution + residual + relu",), "bf16"),
    "volume": Case(basic_block(64, 2), (2, 32, 7, 20, 18), ("cuDNN convolution + residual + relu",)),
    "dilated": Case(
        convolution(24, (3, 5), "silu", False, dilations=(4, 2), padding=(4, 0)), (2, 8, 33, 20), CONVOLUTION
    ),
    "one pixel": Case(convolution(256, (1, 1), "relu"), (5, 1024, 1, 1), CONVOLUTION),
    "a sum with itself": Case(sum_with_itself, (1, 16, 9, 9), CONVOLUTION),
    "attention": Case(attention(8, 40), (2, 1024, 320), CUDNN),
    "odd lengths": Case(attention(12, 64), (1, 257, 768), CUDNN, "bf16"),
    "cross attention": Case(attention(8, 80, keys=77), (2, 256, 640), CUDNN),
    "padding": Case(attention(4, 64, mask=padding), (3, 136, 256), CUDNN),
    "position bias": Case(attention(4, 32, mask=position_bias), (5, 64, 128), CUDNN),
    "constant causal mask": Case(attention(4, 64, 1, mask=triangle), (2, 99, 256), CUDNN),
    "causal and padded": Case(attention(4, 64, mask=padding, causal=True), (3, 128, 256), CUDNN),
    "encoder": Case(ENCODER, (4, 128, 768), ("cuDNN", "cuBLASLt matmul + gelu", "residual + layer norm")),
    "decoder": Case(DECODER, (1, 512, 1024), ("cuDNN", "silu + gate", "residual + rms norm")),
    "decoder in bf16": Case(DECODER, (2, 100, 1024), ("cuDNN", "silu + gate", "residual + rms norm"), "bf16"),
    "matmuls dynamic": Case(MLP, (BATCH, LENGTH, 272), ("matmul + relu", "residual + layer norm")),
    "short rows": Case(MLP, (3, 37, 48), ("residual + layer norm",)),
    "float32 stream": Case(float32_stream, (2, 100, 384), ("residual + layer norm",)),
    "outputs": Case(many_outputs, (4, 48, 64), ("cuBLASLt", "copy")),
    "encoder in fp8": Case(ENCODER, (4, 128, 768), ("fp8 matmul + gelu_tanh + quantise", "norm + quantise"), "fp8"),
    "decoder in fp8": Case(DECODER, (1, 512, 1024), ("silu + gate + quantise", "rms norm + quantise"), "fp8"),
    "fp8 dynamic": Case(MLP, (BATCH, LENGTH, 272), ("fp8 matmul + relu + quantise",), "fp8"),
}
CASES = OWN_KERNELS | LIBRARY_CALLS
