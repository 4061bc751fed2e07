import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32, labels
from tests.torch_frontend.models import Function

ROWS = trtcore.Dim("rows", 2, max=8)


def nested(x):
    def step(count, y):
        return count + 1, torch.cond(count % 2 == 0, lambda y: y * x, lambda y: y + 1, (y,))

    return while_loop(
        lambda count, y: count < x.shape[0], step, (torch.zeros((), dtype=torch.int64, device=x.device), x.cos())
    )


def from_item(x):
    place = x[:, 0].argmax().item()
    torch._check(place >= 0)
    torch._check(place < x.shape[0])
    return x[place] * x.max().item(), x[x[:, 1].argmin()]


FUNCTIONS = {
    "nested": nested,
    "from_item": from_item,
    "on_a_size": lambda x: torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,)),
    "map": lambda x: map_rows(lambda row, other: (row * other).cumsum(0), x, x.sum(0)),
    "scan_backwards": lambda x: scan(
        lambda total, y: (total + y, total * y), x.new_ones(x.shape[0]), x, dim=1, reverse=True
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_control_flow_matches_torch(place, name):
    model = trtcore.compile(Function(FUNCTIONS[name]), (torch.randn(3, 4),), dynamic=[{0: ROWS}])
    for rows in (2, 8):
        x = torch.randn(rows, 4)
        assert_close(place.run(model)(x.to(place.device)), FUNCTIONS[name](x), check_device=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [lambda: nn.LSTM(4, 6, 2, proj_size=3, bidirectional=True), lambda: nn.RNN(4, 3, nonlinearity="relu", bias=False)],
    ids=["projected_lstm", "plain_relu"],
)
def test_recurrent_layers_are_loops(place, make):
    module, x = make().eval(), torch.randn(7, 2, 4)
    model = trtcore.compile(module, (x[:3],), dynamic=[{0: ROWS}], options=EXACT_FLOAT32)
    assert "loop" in labels(model.graph)
    assert_close(place.run(model)(x), module(x), rtol=1e-4, atol=1e-5)


def test_an_exported_recurrent_layer_is_a_loop():
    module, x = nn.GRU(4, 3).eval(), torch.randn(5, 2, 4)
    model = trtcore.compile(torch.export.export(module, (x,)))
    assert "loop" in labels(model.graph)
    assert_close(model.reference(x), module(x))
