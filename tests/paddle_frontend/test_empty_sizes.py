import pytest

import trtcore
from tests.support import normal
from trtcore import Dim

paddle = pytest.importorskip("paddle")
PAST, NEW = Dim("past", min=0, max=40), Dim("new", max=16)


class Step(paddle.nn.Layer):
    def forward(self, past, new, mask):
        keys = paddle.concat([past, new], 1)
        weights = paddle.nn.functional.softmax(paddle.matmul(new, keys, transpose_y=True) + mask.unsqueeze(1))
        return paddle.matmul(weights, keys), past.sum(1), past.reshape([2, past.shape[1], 2, 4])


class Heads(paddle.nn.Layer):
    def forward(self, x):
        return x.reshape([0, 0, 2, 4])


def call(past, new):
    return [paddle.to_tensor(normal(*shape)) for shape in ((2, past, 8), (2, new, 8), (2, past + new))]


@pytest.mark.parametrize("example", [(0, 3), (4, 2)])
def test_a_layer_takes_an_empty_cache_and_a_mask_of_past_plus_new(example):
    model = trtcore.compile(Step(), call(*example), dynamic=[{1: PAST}, {1: NEW}, {1: PAST + NEW}])
    for past, new in ((0, 1), (0, 16), (40, 2)):
        assert trtcore.verify(model, Step(), call(past, new))


def test_a_copied_size_is_refused_where_paddle_would_take_it_for_zero():
    model = trtcore.compile(Heads(), [trtcore.Input((2, PAST, 8))])
    assert trtcore.verify(model, Heads(), call(1, 1)[:1])
    with pytest.raises(trtcore.InputError, match="takes a 0 in the shape literally"):
        model.reference(normal(2, 0, 8))
