"""Hypothesis strategies for well-typed graphs, and inputs for them."""

import numpy as np
from hypothesis import strategies as st

from trtcore import Dim
from trtcore.sdk import Builder, Iterate, Scan

BATCH = Dim("batch", 1, 2, 3)
STEPS = []


def step(function):
    STEPS.append(function)


def weights(draw, *shape):
    generator = np.random.default_rng(draw(st.integers(0, 2)))  # few seeds, so that equal constants occur
    return (generator.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(np.float32)


def pick(draw, *choices):
    return draw(st.sampled_from(choices))


# Each step maps float32 images of [batch, 4, 8, 8] to another. All are continuous, so rounding stays small.


@step
def activation(b, draw, x, y):
    return b.activation(pick(draw, "relu", "sigmoid", "tanh", "elu", "gelu_erf", "softplus", "hard_sigmoid"), x)


@step
def function(b, draw, x, y):
    return b.unary(pick(draw, "abs", "negative", "sin", "expm1", "log1p", "erf"), b.activation("sigmoid", x))


@step
def arithmetic(b, draw, x, y):
    other = pick(draw, y, b.activation("tanh", x), 0.5, b.constant(weights(draw, 4, 1, 8)))
    return pick(draw, b.add, b.subtract, b.minimum, b.maximum)(x, other)


@step
def gate(b, draw, x, y):
    return b.multiply(b.power(b.activation("sigmoid", y), pick(draw, 0.5, 1, 2, 3)), x)


@step
def computed_constant(b, draw, x, y):
    return b.add(x, b.reduce("mean", b.unary("cos", weights(draw, 3, 8)), 0))


@step
def integers(b, draw, x, y):
    counts = b.multiply(b.iota(8, pick(draw, "int8", "uint8", "int32", "int64")), 50)
    return b.add(x, b.divide(pick(draw, b.remainder, b.floor_divide)(b.add(counts, x.shape[0]), 7), 40))


@step
def layout(b, draw, x, y):
    moved = b.flip(b.transpose(x, (0, *draw(st.permutations([1, 2, 3])))), pick(draw, 0, 1, -1))
    return b.reshape(b.flatten(moved, 1), x.shape)


@step
def cut_and_join(b, draw, x, y):
    at = draw(st.integers(0, 8))
    return b.concat([b.slice(x, 3, at), b.slice(y, 3, None, at)], 3)


@step
def shift(b, draw, x, y):
    return b.pad(x, [(2, -2), (-1, 1)], pick(draw, "constant", "reflect", "edge", "wrap"))


@step
def convolution(b, draw, x, y):
    window, stride, groups = pick(draw, (1, 1, 1), (3, 1, 1), (3, 1, 4), (5, 2, 1), (7, 2, 1))
    bias = pick(draw, None, b.constant(weights(draw, 4)))
    result = b.conv(
        x, weights(draw, 4, 4 // groups, window, window), bias, strides=stride, padding=window // 2, groups=groups
    )
    result = batch_norm_of(b, draw, result) if draw(st.booleans()) else result
    return result if stride == 1 else b.resize(result, (8, 8), pick(draw, "nearest", "linear", "cubic"), "half_pixel")


def batch_norm_of(b, draw, x):
    return b.batch_norm(x, weights(draw, 4), 1 + weights(draw, 4) ** 2, weights(draw, 4), weights(draw, 4))


@step
def transposed_convolution(b, draw, x, y):
    pooled = pick(draw, b.max_pool, b.average_pool)(x, 3, strides=2, padding=1)
    return batch_norm_of(b, draw, b.conv_transpose(pooled, weights(draw, 4, 2, 2, 2), strides=2, groups=2))


@step
def products(b, draw, x, y):
    return pick(draw, b.linear(x, weights(draw, 8, 8), weights(draw, 8)), b.matmul(b.softmax(x), y))


@step
def attention(b, draw, x, y):
    return b.attention(b.activation("tanh", x), b.activation("tanh", y), x, causal=draw(st.booleans()))


@step
def normalisation(b, draw, x, y):
    return pick(draw, b.layer_norm(x, epsilon=0.5), b.rms_norm(x, epsilon=0.5), b.group_norm(x, 2, epsilon=0.5))


@step
def reduction(b, draw, x, y):
    return b.subtract(y, b.reduce(pick(draw, "mean", "max", "min"), x, pick(draw, (0,), (1, 3), (-1,)), keepdim=True))


@step
def loop(b, draw, x, y):
    def body(state, item):
        state = b.activation("tanh", b.add(b.multiply(state, 0.5), item))
        return [state, state]

    axis, reverse = pick(draw, 0, 1), draw(st.booleans())
    return b.loop(body, [b.select(y, axis, 0)], iterate=[Iterate(x, axis, reverse)], scans=[Scan(axis)])[1]


@step
def branch(b, draw, x, y):
    return b.conditional(b.greater(x.shape[0], 1), lambda: [b.add(x, b.unary("cos", y))], lambda: [b.unary("cos", y)])[
        0
    ]


@st.composite
def graphs(draw):
    """(a graph, its inputs). Steps read any earlier value, so some are dead and some are shared."""
    b, is_dynamic = Builder(), draw(st.booleans())
    values = [b.input(name, (BATCH if is_dynamic else 2, 4, 8, 8)) for name in "xy"]
    for make in draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6)):
        values.append(make(b, draw, pick(draw, *values[::-1]), pick(draw, *values)))
    graph = b.finish([values[-1], *draw(st.lists(st.sampled_from(values), max_size=1))])
    generator, batch = np.random.default_rng(draw(st.integers(0, 9))), pick(draw, 1, 3) if is_dynamic else 2
    return graph, list(generator.standard_normal((2, batch, 4, 8, 8)).astype(np.float32))
