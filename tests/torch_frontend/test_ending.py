"""Ending a graph at layers. The expected values come from torch's forward hooks."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import trtcore
from tests.torch_frontend.models import Function
from trtcore import ConversionError, Dim, UnsupportedOpError


class Block(nn.Module):
    """It starts with an op that changes nothing, and ends with a module that others share."""

    def __init__(self, activation):
        super().__init__()
        self.linear, self.drop, self.activation = nn.Linear(4, 4), nn.Dropout(), activation

    def forward(self, x):
        return self.activation(self.linear(self.drop(x.clone())))


class Pair(nn.Module):
    def forward(self, x):
        return (x + 1).reshape(-1, 2, 2), x * 2


class Model(nn.Module):
    def __init__(self, tail):
        super().__init__()
        activation = nn.Tanh()
        self.first, self.second, self.pair, self.tail = Block(activation), Block(activation), Pair(), tail

    def forward(self, x):
        y = self.first(x)
        left, right = self.pair(self.second(y) + y)
        return self.tail(left.reshape(-1, 4) + right)


X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
TAILS = {
    "no converter": torch.lgamma,
    "complex": lambda x: torch.fft.fft(x).acosh().abs(),
    "size from data": lambda x: x.reshape(1, -1).repeat(2, 40).unique(dim=0).max(),
}


def hooked(module, name, x):
    seen = []
    handle = module.get_submodule(name).register_forward_hook(lambda _, args, result: seen.append(result))
    with torch.no_grad():
        module(x)
    handle.remove()
    return seen[0]


def imported(module):
    return trtcore.convert(module.eval(), (X,), dynamic=[{0: Dim("n", 2, 3, 8)}])


@pytest.mark.parametrize("tail", TAILS)
def test_layers_give_what_their_hooks_see_and_later_ops_are_dropped(tail, tmp_path):
    module, names = Model(Function(TAILS[tail])), ["pair", "second", "first.linear"]
    graph = imported(module)
    trtcore.compile(trtcore.end_at(graph, names)).save(tmp_path / "m.trtc")
    x = torch.randn(5, 4)
    results = trtcore.load(tmp_path / "m.trtc").reference(x)
    assert list(results) == names
    torch.testing.assert_close(results, {name: hooked(module, name, x) for name in names})
    with pytest.raises(UnsupportedOpError):
        trtcore.compile(graph)


@pytest.mark.parametrize("tail", TAILS)
def test_a_refused_op_before_the_end_is_still_refused(tail):
    with pytest.raises(UnsupportedOpError):
        trtcore.compile(trtcore.end_at(imported(Model(Function(TAILS[tail]))), "tail"))


def test_a_layer_that_is_called_twice_gives_both_results():
    module = nn.Sequential(relu := nn.ReLU(), linear := nn.Linear(4, 4), nn.Sigmoid())
    twice = Function(lambda x: twice.inner(twice.inner(x) - 1))
    twice.inner = module
    first = torch.sigmoid(linear(relu(X)))
    results = trtcore.evaluate(trtcore.end_at(imported(twice), "inner"), X)
    np.testing.assert_allclose(results, [first.detach(), twice(X).detach()], atol=1e-6)


def test_state_is_still_updated_and_is_no_result_of_its_layer():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            return x + self.total.add_(x.sum(0))

    model = trtcore.compile(trtcore.end_at(trtcore.convert(nn.Sequential(Total(), nn.Tanh()), (X,)), "0"))
    for calls in (1, 2):
        torch.testing.assert_close(model.reference(X), {"0": X + calls * X.sum(0)})


def test_bad_names_are_refused(tmp_path):
    graph = imported(Model(nn.Tanh()))
    with pytest.raises(ConversionError, match="no value named 'secnd'; the closest are 'second'"):
        trtcore.end_at(graph, "secnd")
    with pytest.raises(ConversionError, match="at least one name"):
        trtcore.end_at(graph, [])
    with pytest.raises(ConversionError, match="takes a Graph"):
        trtcore.end_at(Model(nn.Tanh()), "second")
    trtcore.save_graph(graph, tmp_path / "m.trtg")
    with pytest.raises(ConversionError, match="it was saved"):
        trtcore.end_at(trtcore.load_graph(tmp_path / "m.trtg"), "second")


def test_the_command_line_ends_a_model_before_an_op_that_only_torch_runs(command, tmp_path):
    module, source, saved = Model(Function(torch.lgamma)).eval(), tmp_path / "m.pt2", tmp_path / "m.trtc"
    torch.export.save(torch.export.export(module, (X,)), source)
    refusal = command("convert", source, "-o", saved, "--fallback")
    assert (refusal.code, saved.exists()) == (1, False)
    assert all(part in refusal.err for part in ("cannot be saved", "aten.lgamma", "--end-at"))
    report = json.loads(command("inspect", source, "--end-at", "second", "--json").out)
    assert (report["unsupported"], [each["name"] for each in report["outputs"]]) == ([], ["second"])
    assert {"first.linear", "second", "pair"} <= set(report["names"])
    result = command("convert", source, "-o", saved, "--end-at", "second", "--precision", "fp16", "--json")
    check = json.loads(result.out)["check"]
    assert (check["problems"], "against the imported graph" in check["notes"][0]) == ([], True)
    expected = {"second": hooked(module, "second", X)}
    torch.testing.assert_close(trtcore.load(saved).reference(X), expected, atol=5e-3, rtol=0)
