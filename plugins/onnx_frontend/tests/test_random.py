import numpy as np
import onnx.parser
import pytest
from scipy import stats

import trtcore

ROWS = 20_000


def model_of(body, result="float"):
    header = '<ir_version: 10, opset_import: ["": 18]>'
    return onnx.parser.parse_model(f"{header} main (float[rows, 3] x) => ({result}[] y) {{ {body} }}")


def compiled(source):
    return trtcore.compile(source, [trtcore.Input((trtcore.Dim("rows", min=0, max=ROWS), 3))])


@pytest.mark.parametrize(
    ("body", "dtype", "law"),
    [
        ("y = RandomUniformLike<low=-1.0, high=4.0>(x)", "float32", stats.uniform(-1, 5)),
        ("y = RandomUniform<shape=[20000, 3], seed=3.0>()", "float32", stats.uniform()),
        ("y = RandomNormalLike<mean=2.0, scale=3.0, dtype=10>(x)", "float16", stats.norm(2, 3)),
        ("y = RandomNormal<shape=[20000, 3]>()", "float32", stats.norm()),
    ],
)
def test_draws_have_their_distribution_and_are_fresh(body, dtype, law):
    model, x = compiled(model_of(body)), np.zeros((ROWS, 3), "f")
    first, second = model.reference(x), model.reference(x)
    assert (first.dtype, first.shape) == (dtype, x.shape)
    assert stats.kstest(first.astype(float).ravel(), law.cdf).pvalue > 1e-4
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_bernoulli_and_multinomial_follow_their_operand():
    shares = np.float32([0, 0.25, 0.75])
    flips = compiled(model_of("y = Bernoulli<dtype=9>(x)", "bool")).reference(np.tile(shares, (ROWS, 1)))
    assert flips.dtype == bool
    np.testing.assert_allclose(flips.mean(0), shares, rtol=0.05)
    logits = np.float32([[-np.inf, 100, 100 + np.log(3)]])
    picks = compiled(model_of("y = Multinomial<sample_size=20000>(x)", "int32")).reference(logits)
    assert (picks.dtype, picks.shape) == (np.int32, (1, ROWS))
    np.testing.assert_allclose(np.bincount(picks[0]) / ROWS, shares, rtol=0.05)


def test_dropout_follows_a_flag_from_data():
    body = """
        zero = Constant<value_float=0.0>()  rate = Constant<value_float=0.75>()
        total = ReduceSum<keepdims=0>(x)  training = Greater(total, zero)  y = Dropout(x, rate, training)
    """
    model, x = compiled(model_of(body)), np.ones((ROWS, 3), "f")
    assert np.array_equal(model.reference(-x), -x)
    assert set(np.unique(dropped := model.reference(x))) == {0, 4}
    assert dropped.mean() == pytest.approx(1, abs=0.03)


def test_verify_tells_noise_from_a_fault():
    source, x = model_of("noise = RandomNormalLike(x)  y = Add(x, noise)"), np.ones((100, 3), "f")
    model = compiled(source)
    assert trtcore.verify(model, source, [x])
    assert not trtcore.verify(model, model_of("noise = RandomNormalLike(x)  y = Sub(x, noise)"), [x])
