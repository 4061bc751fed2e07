"""Small models of several steps, each with what it should give in NumPy."""

import numpy as np

import trtcore
from tests.support import graph_of, normal
from trtcore import Dim, ops
from trtcore.api.model import model_of
from trtcore.compiler.programs import build_program
from trtcore.passes import Partition, extend
from trtcore.sdk import Iterate, Scan

ROWS = Dim("rows", 1, 4, 8)
WIDE = 4000
UP, DOWN = normal(WIDE, 16) / 4, normal(16, WIDE, seed=1) / 64
LAYERS = [normal(16, 16, seed=seed) / 4 for seed in range(4)]


def dilated_pool(b, x):
    """Which TensorRT cannot do."""
    return b.emit(ops.Pool((1,), ((0, 2),), (2,), "average_pool", (2,), True), x)


def pooled(x):
    return (x + np.pad(x[..., 2:], [(0, 0)] * (x.ndim - 1) + [(0, 2)])) / 2


def pooling_graph(layers_after=0):
    """An engine, a pool on the host, and another engine."""

    def build(b, x):
        x = dilated_pool(b, b.unsqueeze(b.linear(x, b.weight("up", UP)), 1))
        x = b.linear(b.squeeze(x, 1), b.weight("down", DOWN))
        for weight in LAYERS[:layers_after]:
            x = b.linear(b.unary("sin", x), weight)
        return x

    return graph_of(build, x=(ROWS, 16))


def pooling_result(x, layers_after=0):
    x = pooled(x @ UP.T) @ DOWN.T
    for weight in LAYERS[:layers_after]:
        x = np.sin(x) @ weight.T
    return x


def masking_graph():
    """The second engine gets the rows whose first element is positive, which may be none."""

    def build(b, x):
        y = b.linear(x, LAYERS[0])
        kept = b.nonzero(b.greater(b.reshape(b.slice(y, 1, 0, 1), (-1,)), 0))
        rows = Iterate(b.gather(y, b.reshape(kept, kept.shape[:1])))  # a loop needs their true number
        return b.loop(lambda row: [b.linear(row, LAYERS[1])], iterate=[rows], scans=[Scan()])[0]

    return graph_of(build, x=(ROWS, 16))


def masking_result(x):
    y = x @ LAYERS[0].T
    return y[y[:, 0] > 0] @ LAYERS[1].T


def stack_graph(depth):
    """Its last layer also reads the input and the first layer's result, which is an output too."""

    def build(b, x):
        first = y = b.linear(x, LAYERS[0])
        for weight in LAYERS[1:depth]:
            y = b.linear(b.unary("sin", y), weight)
        return {"last": b.add(b.add(y, first), x), "first": first}

    return graph_of(build, x=(ROWS, 16))


def stack_result(x, depth):
    first = y = x @ LAYERS[0].T
    for weight in LAYERS[1:depth]:
        y = np.sin(y) @ weight.T
    return {"last": y + first + x, "first": first}


def cut_at_each(label, graph, **options):
    """A model in which each such op starts a new engine."""
    graph = extend(graph)
    parts = Partition(graph, [node for node in graph.nodes if node.op.label == label])
    return model_of(build_program(parts, None, None, exact(**options), lambda step, done: None))


def with_fallback(graph, **options):
    return trtcore.compile(graph, fallback=True, options=exact(**options))


def exact(**options):
    return trtcore.BuildOptions(tf32=False, **options)


def assert_close(actual, expected):
    """Float32 with no TF32, for results of about 1."""
    for name, wanted in expected.items() if isinstance(expected, dict) else [(None, expected)]:
        got = actual if name is None else actual[name]
        np.testing.assert_allclose(got.cpu() if hasattr(got, "cpu") else got, wanted, rtol=1e-4, atol=1e-4)
