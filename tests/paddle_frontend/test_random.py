import numpy as np
import pytest
from scipy import stats

import trtcore

paddle = pytest.importorskip("paddle")
COUNT = 20_000


class Noise(paddle.nn.Layer):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, x):
        return self.draw(x)


def uniform(x):
    return paddle.uniform(paddle.shape(x), min=-2.0, max=3.0) + paddle.rand([COUNT])


def gaussian(x):
    return paddle.normal(1.0, 2.0, [COUNT]) + paddle.randn(paddle.shape(x)) * x


def randint(x):
    return paddle.randint(-3, 9, paddle.shape(x), dtype="int32")


def bernoulli(x):
    return paddle.bernoulli(x)


def multinomial(x):
    return paddle.multinomial(x[:40], COUNT, replacement=True)


def randperm(x):
    return paddle.randperm(500).astype("float32") * x[:500]


def dropout(x):
    return paddle.nn.functional.dropout(x, 0.3) + paddle.nn.functional.dropout(x, 0.6, mode="downscale_in_infer")


def seeded(x):
    return x + paddle.uniform([4], seed=7)


DRAWS = [uniform, gaussian, randint, bernoulli, multinomial, randperm, dropout]


@pytest.mark.filterwarnings("ignore:dropout is in training mode")
@pytest.mark.parametrize("draw", DRAWS)
def test_a_draw_has_paddles_distribution(draw):
    paddle.seed(0)
    x = paddle.to_tensor(np.random.default_rng(0).uniform(0.1, 0.9, COUNT).astype("f"))
    model = trtcore.compile(Noise(draw), (x,))
    actual, expected = model.reference(x.numpy()), draw(x).numpy()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert stats.ks_2samp(actual, expected, method="asymp").pvalue > 1e-4
    assert not np.array_equal(actual, model.reference(x.numpy()))


def test_an_op_with_its_own_seed_is_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="same numbers at each call"):
        trtcore.compile(Noise(seeded), (paddle.zeros([4]),))
