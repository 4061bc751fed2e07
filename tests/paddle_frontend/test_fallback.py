from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, normal
from trtcore import Dim, Input

paddle = pytest.importorskip("paddle")
nn = paddle.nn

# Rows of 40 are more than `unique` orders.
MIDDLES = {
    "no_attribute": lambda x: paddle.lgamma(x.exp()),
    "attributes": lambda x: paddle.logcumsumexp(x, 1),
    "two_results": lambda x: x + sum(each.astype("float32") for each in paddle.kthvalue(x, 3, 1, keepdim=True)),
    "an_unread_result": lambda x: paddle.cummax(x, 1)[0],
    "a_list": lambda x: paddle.linalg.multi_dot([x, x.T, x]),
    "size_from_data": lambda x: paddle.unique(x.round().tile([1, 5]), axis=0)[:, :8],
    "only_its_size_is_read": lambda x: (
        x * paddle.shape(paddle.unique(x.round().tile([1, 5]), axis=0))[0].astype("float32")
    ),
}


class Between(nn.Layer):
    def __init__(self, function):
        super().__init__()
        paddle.seed(0)
        self.first, self.function, self.last = nn.Linear(8, 8), function, nn.Linear(8, 2)
        self.eval()

    def forward(self, x):
        return self.last(self.function(self.first(x)))


@pytest.mark.parametrize("rows", [3, Dim("rows", 1, 3, 5)], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", MIDDLES)
def test_a_refused_op_runs_in_paddle(name, rows):
    layer = Between(MIDDLES[name])
    with pytest.raises(trtcore.UnsupportedOpError, match="1 unsupported op"):
        trtcore.compile(layer, [Input((rows, 8))])
    model = trtcore.compile(layer, [Input((rows, 8))], fallback=True)
    assert model.partition.engine_count >= 1
    for count in (3, 3) if rows == 3 else (1, 5):
        x = normal(count, 8, seed=count)
        expected = layer(paddle.to_tensor(x)).numpy()
        assert_same(model.reference(x), expected, 1e-4)
        assert_same(model.reference(paddle.to_tensor(x)).numpy(), expected, 1e-4)


@pytest.mark.parametrize("rows", [3, 4], ids=["its_own_size", "another_size"])
@pytest.mark.filterwarnings("ignore:.*fixes")
def test_a_saved_program_from_several_threads(rows, tmp_path):
    layer, calls = Between(MIDDLES["attributes"]), [normal(rows, 8, seed=seed) for seed in range(16)]
    expected = [layer(paddle.to_tensor(x)).numpy() for x in calls]
    paddle.jit.save(layer, str(tmp_path / "m"), [paddle.static.InputSpec([3, 8], "float32", "x")])
    model = trtcore.compile(tmp_path / "m.json", [Input((rows, 8))], fallback=True)
    assert model.partition.engine_count == (2 if rows == 3 else 1)
    with ThreadPoolExecutor(4) as pool:
        assert_same(np.stack(list(pool.map(model.reference, calls))), np.stack(expected), 1e-4)
    assert paddle.in_dynamic_mode()


def test_what_paddle_rejects_is_named():
    layer = Between(lambda x: paddle.linalg.eigh(x)[1])
    model = trtcore.compile(layer, [paddle.eye(8)], fallback=True)
    with pytest.raises(trtcore.InputError, match=r"Paddle could not run pd_op\.eigh"):
        model.reference(np.full((8, 8), np.nan, np.float32))


def test_an_op_that_writes_in_place_stays_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="lgamma_"):
        trtcore.compile(Between(lambda x: paddle._C_ops.lgamma_(x.exp())), [Input((3, 8))], fallback=True)
