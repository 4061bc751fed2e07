"""Layers large enough for TensorRT's fused, overlapping kernels, which the small graph cases never reach."""

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, normal

pytestmark = pytest.mark.gpu

MODES = {  # precision, TF32, and the tolerance that `verify` has for them
    "tf32": (None, True, 5e-3),
    "fp32": (None, False, 1e-3),
    "fp16": ("fp16", True, 1e-2),
    "dynamic fp16": ("fp16", True, 1e-2),
    "bf16": ("bf16", True, 5e-2),
}
# Batch, channels, image size and window.
SIZES = [(8, 64, 56, 3), (2, 64, 56, 3), (8, 32, 56, 3), (4, 64, 40, 5), (8, 256, 28, 1), (2, 16, 160, 3)]


def conv(b, x, window, seed, channels=None):
    kernel = normal(channels or x.shape[1], x.shape[1], window, window, seed=seed) / (x.shape[1] ** 0.5 * window)
    return b.conv(x, kernel, normal(len(kernel), seed=seed), padding=window // 2)


def residual_and_gate(b, x, window):
    h = b.activation("relu", conv(b, x, window, 1))
    h = b.activation("relu", b.add(conv(b, h, window, 2), h))
    return conv(b, b.multiply(conv(b, h, window, 3), conv(b, h, window, 4)), window, 5)


def distant_residual(b, x, window):
    h = b.activation("relu", conv(b, x, window, 1))
    narrow = b.activation("relu", conv(b, b.activation("relu", conv(b, h, 1, 2, 16)), 1, 3, x.shape[1]))
    return conv(b, b.activation("relu", b.add(conv(b, narrow, window, 4), h)), 1, 5)


def linear_residual(b, x, window):
    width = x.shape[1]
    h = b.activation("relu", b.linear(b.reshape(x, (-1, width)), normal(width, width, seed=1) / width**0.5))
    return b.add(b.linear(h, normal(width, width, seed=2) / width**0.5), h)


def computed_kernel(b, x, window):
    h, width = b.activation("relu", conv(b, x, window, 1)), x.shape[1]
    kernel = b.reshape(b.slice(b.flatten(h), 0, -((width * window) ** 2)), (width, width, window, window))
    return conv(b, b.conv(h, b.divide(kernel, width * window)), 1, 2)


@pytest.mark.parametrize(("batch", "channels", "size", "window"), SIZES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("build", [residual_and_gate, distant_residual, linear_residual, computed_kernel])
def test_every_call_is_right(build, mode, batch, channels, size, window):
    precision, tf32, tolerance = MODES[mode]
    count = trtcore.Dim("count", batch, batch, 2 * batch) if "dynamic" in mode else batch
    graph = graph_of(lambda b, x: build(b, x, window), x=(count, channels, size, size))
    model = trtcore.compile(graph, precision=precision, options=trtcore.BuildOptions(tf32=tf32))
    x = normal(batch, channels, size, size)
    (expected,) = trtcore.evaluate(graph, x)
    first = model(x)
    assert np.linalg.norm(first - expected) / np.linalg.norm(expected) < tolerance
    for _ in range(20):
        model(-x)  # what a kernel reads too early must not happen to be right
        assert np.array_equal(model(x), first)
