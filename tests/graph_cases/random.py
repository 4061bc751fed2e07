"""Random draws. Each case gives facts about its numbers that hold for all but one seed in a million."""

import numpy as np

from tests.graph_cases.case import M, case, fixed, floats

COUNT = 40_000


def _is_near(b, x, mean, limit):
    return b.less(b.unary("abs", b.subtract(b.reduce("mean", b.cast(x, "float32")), mean)), limit)


def _moments(b, x):
    shape = (x.shape[0], COUNT // 2)
    uniform, normal = b.random_uniform(shape, -1.0, 3.0), b.add(b.random_normal(shape), b.multiply(x, 0))
    few, many = b.random_integers(shape, -3, 4), b.random_integers(shape, 0, 10**12)
    return b.stack(
        [
            _is_near(b, uniform, 1, 0.035),
            _is_near(b, normal, 0, 0.03),
            _is_near(b, b.multiply(normal, normal), 1, 0.045),
            _is_near(b, b.multiply(normal, uniform), 0, 0.05),
            _is_near(b, b.random_exponential(shape), 1, 0.03),
            _is_near(b, b.equal(few, -3), 1 / 7, 0.01),
            _is_near(b, b.less(many, 10**11), 0.1, 0.01),
            _is_near(b, b.random_bernoulli(shape, 0.25), 0.25, 0.013),
            _is_near(b, b.dropout(b.full(shape, 1.0), 0.2)[0], 1, 0.015),
        ]
    )


def _choices(b, weights):
    drawn = b.random_categories(weights, COUNT)
    distinct = b.random_categories(weights, 3, replacement=False)
    shares = [_is_near(b, b.equal(drawn, place), share, 0.015) for place, share in enumerate((0.125, 0, 0.375, 0.5))]
    order = b.top_k(b.random_permutation(50), 50, largest=False)[0]
    return [b.stack(shares), b.top_k(distinct, 3)[0], order]


def _walk(b, start):
    """Steps that were all alike would take it four times as far."""
    (end,) = b.loop(lambda x: [b.add(x, b.random_normal(x.shape))], [b.broadcast_to(start, (COUNT,))], trips=16)
    return _is_near(b, b.multiply(end, end), 16, 0.7)


case("random_moments", _moments, lambda x: np.ones(9, bool), floats(M, 1))
case(
    "random_choices",
    _choices,
    lambda weights: [np.ones(4, bool), np.array([[3, 2, 0]]), np.arange(50)],
    fixed([[1, 0, 3, 4]]),
)
case("random_walk", _walk, lambda start: np.True_, fixed([0]))
