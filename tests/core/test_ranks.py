import numpy as np
import pytest

import trtcore
from tests.support import EXACT_FLOAT32, assert_same, graph_of, normal
from trtcore import Dim
from trtcore.passes import prepare_for_lowering
from trtcore.sdk import Builder


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def random_step(rng, x):
    """The same op on the builder and in NumPy."""
    rank, axis = x.ndim, int(rng.integers(x.ndim))
    order, axes = rng.permutation(rank).tolist(), tuple(np.flatnonzero(rng.random(rank) < 0.5).tolist()) or (0,)
    other = rng.standard_normal([1 if each in axes else size for each, size in enumerate(x.shape)]).astype("f")
    picks, places = rng.integers(0, x.shape[axis], 2), rng.integers(0, x.shape[axis], x.shape)
    padding = [(1, 0) if each == axis else (0, int(each == order[0])) for each in range(rank)]
    matrices = rng.standard_normal((*other.shape[:-2], x.shape[-1], 2)).astype("f")
    weight = rng.standard_normal((2, x.shape[-1])).astype("f")
    steps = [
        (lambda b, y: b.transpose(y, order), lambda: x.transpose(order)),
        (lambda b, y: b.multiply(y, other), lambda: x * other),
        (lambda b, y: b.where(b.greater(y, other), y, 0.5), lambda: np.where(x > other, x, np.float32(0.5))),
        (lambda b, y: b.activation("tanh", y), lambda: np.tanh(x)),
        (
            lambda b, y: b.broadcast_to(b.reduce("max", y, axes, True), y.shape),
            lambda: np.broadcast_to(x.max(axes, keepdims=True), x.shape),
        ),
        (lambda b, y: b.add(y, b.reduce("mean", y, axes, True)), lambda: x + x.mean(axes, keepdims=True)),
        (lambda b, y: b.concat([y, b.slice(y, axis, -1)], axis), lambda: np.concatenate([x, x.take([-1], axis)], axis)),
        (lambda b, y: b.flip(y, axes), lambda: np.flip(x, axes)),
        (lambda b, y: b.softmax(y, axis), lambda: softmax(x, axis)),
        (lambda b, y: b.cumulative_sum(y, axis), lambda: x.cumsum(axis)),
        (lambda b, y: b.gather(y, picks, axis), lambda: x.take(picks, axis)),
        (lambda b, y: b.gather_elements(y, places, axis), lambda: np.take_along_axis(x, places, axis)),
        (lambda b, y: b.top_k(y, 1, axis)[0], lambda: x.max(axis, keepdims=True)),
        (lambda b, y: b.pad(y, padding, value=2), lambda: np.pad(x, padding, constant_values=2)),
        (lambda b, y: b.matmul(y, b.constant(matrices)), lambda: x @ matrices),
        (lambda b, y: b.linear(y, b.constant(weight)), lambda: x @ weight.T),
    ]
    build, expected = steps[rng.integers(len(steps))]
    return build, expected()


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_ops_on_many_axes_match_numpy(seed):
    rng, b = np.random.default_rng(seed), Builder()
    shape = rng.choice([1, 2, 2, 2, 3], rng.integers(9, 13)).tolist()
    given = normal(int(np.prod(shape)), seed=seed)
    x, y = given.reshape(shape), b.reshape(b.input("x", given.shape), shape)
    for _ in range(4):
        build, x = random_step(rng, x)
        y = build(b, y)
    final = prepare_for_lowering(b.finish(b.flatten(y)))
    assert max(value.rank for node in final.nodes for value in node.results) <= 8
    np.testing.assert_allclose(trtcore.evaluate(final, given)[0], x.reshape(-1), 1e-4, 1e-4)


def reversed_axes(b, x):
    return b.flatten(b.transpose(b.reshape(x, (x.shape[0], *[2] * 10)), range(10, -1, -1)))


@pytest.mark.parametrize("fallback", [False, True])
def test_a_dynamic_permutation_of_eleven_axes_is_one_engine(fallback):
    graph = graph_of(reversed_axes, x=(Dim("n", min=0, max=5), 1024))
    model = trtcore.compile(graph, fallback=fallback, options=EXACT_FLOAT32)
    assert len(model.plans) == 1
    assert not fallback or model.partition.is_whole
    for count in (0, 1, 5):
        x = normal(count, 1024)
        assert_same(model.reference(x), x.reshape(count, *[2] * 10).T.reshape(-1))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda b, x: b.flatten(b.unary("exp", x)), (2,) * 9),
        (lambda b, x: b.reshape(b.unary("exp", x), (2,) * 9), (512,)),
        (lambda b, x: x, (2,) * 9),
        (lambda b, x: b.flatten(b.loop(lambda y: [b.add(y, y)], [b.reshape(x, (2,) * 9)], trips=2)[0]), (512,)),
    ],
)
def test_too_many_axes_at_a_border_are_refused(build, shape):
    with pytest.raises(trtcore.ConversionError, match=r"(?s)at most 8.*merge some with a reshape"):
        trtcore.compile(graph_of(build, x=shape))


def test_fallback_takes_an_output_of_many_axes():
    graph = graph_of(lambda b, x: b.reshape(b.matmul(x, x), (2,) * 10), x=(32, 32))
    model, x = trtcore.compile(graph, fallback=True, options=EXACT_FLOAT32), normal(32, 32)
    assert model.partition.engine_count == 1
    assert_same(model.reference(x), (x @ x).reshape((2,) * 10), 1e-3)
