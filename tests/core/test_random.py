import pickle

import numpy as np
import pytest
from scipy import stats

import trtcore
from tests.support import graph_of, normal
from trtcore import Dim

COUNT, UNLIKELY = 50_000, 1e-4


def drawn(build, **inputs):
    return trtcore.evaluate(graph_of(build, **inputs), *(np.zeros(shape, "f") for shape in inputs.values()))[:-1]


def independence(a, b):
    """The p-value of pairs of uniform numbers, on a grid."""
    cells = np.floor(a.astype(float) * 20).astype(int) * 20 + np.floor(b.astype(float) * 20).astype(int)
    return stats.chisquare(np.bincount(cells.ravel(), minlength=400)).pvalue


@pytest.fixture(scope="module")
def noisy():
    return trtcore.compile(graph_of(lambda b, x: b.add(x, b.random_uniform(x.shape)), x=(Dim("n", 0, max=COUNT),)))


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (lambda b: b.random_uniform((COUNT,), -2, 5), stats.uniform(-2, 7)),
        (lambda b: b.random_normal((COUNT,), 3, 0.5), stats.norm(3, 0.5)),
        (lambda b: b.random_normal((COUNT,), dtype="float16"), stats.norm()),
        (lambda b: b.random_exponential((COUNT,)), stats.expon()),
        (lambda b: b.random_integers((COUNT,), -(2**46), 2**46), stats.uniform(-(2**46), 2**47)),
        (lambda b: b.random_integers((COUNT,), 5, 3 * 10**9), stats.uniform(5, 3 * 10**9)),
    ],
)
def test_draws_have_their_distribution(build, law):
    (values,) = drawn(build)
    assert stats.kstest(values.astype(float), law.cdf).pvalue > UNLIKELY
    assert law.support()[0] <= values.min() <= values.max() <= law.support()[1]


@pytest.mark.parametrize("span", [1, 2, 7, 1000, 2500])
def test_integers_fill_their_range_evenly(span):
    (values,) = drawn(lambda b: b.random_integers((COUNT,), -3, span - 3))
    assert (values.min(), values.max()) == (-3, span - 4)
    assert span == 1 or stats.chisquare(np.bincount(values + 3)).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_numbers_stay_below_one(dtype):
    (values,) = drawn(lambda b: b.random_uniform((COUNT,), dtype=dtype))
    assert 0.99 < values.astype(float).max() < 1


@pytest.mark.parametrize("length", [1, 3, 32, 33, 1500])
def test_categories_follow_their_weights(length):
    weights = np.random.default_rng(length).uniform(0.5, 2, (2, length)).astype("f")
    weights[:, 1::3] = 0
    (values,) = drawn(lambda b: b.random_categories(b.constant(weights), COUNT))
    for row, picks in zip(weights.astype(float), values, strict=True):
        counts = np.bincount(picks, minlength=length)
        assert not counts[row == 0].any()
        assert length == 1 or stats.chisquare(counts[row > 0], row[row > 0] / row.sum() * COUNT).pvalue > UNLIKELY


def test_categories_without_replacement_are_drawn_in_turn():
    weights = np.float32([1, 2, 0, 5])
    (values,) = drawn(lambda b: b.random_categories(b.full((COUNT, 4), weights), 2, replacement=False))
    shares = np.array([[(i != j) * x / 8 * y / (8 - x) for j, y in enumerate(weights)] for i, x in enumerate(weights)])
    shares, counts = shares.ravel().astype(float), np.bincount(values[:, 0] * 4 + values[:, 1], minlength=16)
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], shares[shares > 0] / shares.sum() * COUNT).pvalue > UNLIKELY


def test_equal_ops_and_neighbours_are_independent():
    model = trtcore.compile(graph_of(lambda b: [b.random_uniform((2 * COUNT,)) for _ in "ab"]))
    first, second = model.reference()
    assert independence(first, second) > UNLIKELY
    for distance in (1, 2, 256, 32_768):
        assert independence(first[distance:], first[:-distance]) > UNLIKELY


def test_each_call_is_fresh_and_a_seed_repeats_them(noisy, tmp_path):
    x = np.zeros(COUNT, "f")
    noisy.seed(5)
    first, second = noisy.reference(x), noisy.reference(x)
    assert independence(first, second) > UNLIKELY
    noisy.save(tmp_path / "noisy.trtc")
    loaded = trtcore.load(tmp_path / "noisy.trtc")
    loaded.seed(5)
    assert np.array_equal(loaded.reference(x), first)
    assert np.array_equal(pickle.loads(pickle.dumps(loaded)).reference(x), second)
    loaded.seed(6)
    assert independence(loaded.reference(x), first) > UNLIKELY
    assert loaded.reference(x[:0]).shape == (0,)


@pytest.mark.parametrize("seed", [1.5, "1", None, True])
def test_a_seed_is_an_integer(noisy, seed):
    with pytest.raises(trtcore.InputError, match="seed is an integer"):
        noisy.seed(seed)


def test_each_trip_of_nested_loops_and_each_branch_draws_anew():
    def inner(b, flag):
        return b.loop(
            lambda: b.conditional(flag, lambda: [b.random_uniform((COUNT,))], lambda: [b.full((COUNT,), 0.0)]),
            trips=2,
            scans=[trtcore.sdk.Scan()],
        )

    graph = graph_of(lambda b, x: b.loop(lambda: inner(b, x), trips=2, scans=[trtcore.sdk.Scan()]), x=())
    model = trtcore.compile(graph)
    rows = np.concatenate([model.reference(np.float32(1))[0].reshape(4, COUNT) for _ in "ab"])
    assert min(independence(rows[i], rows[j]) for i in range(8) for j in range(i)) > UNLIKELY / 28


def test_a_loop_that_ends_at_random_has_geometric_length():
    def build(b):
        return b.loop(lambda trips: [b.add(trips, 1)], [0], condition=lambda trips: b.random_bernoulli((), 0.75))[0]

    model = trtcore.compile(graph_of(build))
    assert np.mean([model.reference() for _ in range(200)]) == pytest.approx(3, abs=1)


def test_half_precision_draws_the_same_numbers():
    graph = graph_of(lambda b, x: b.matmul(b.random_normal((16, 32)), x), x=(32, 8))
    assert trtcore.verify(trtcore.compile(graph, precision="fp16"), graph, [normal(32, 8)])
