"""Bound calls of models with state."""

import pickle

import pytest
import torch

import trtcore

pytestmark = pytest.mark.gpu


class Remembering(torch.nn.Module):
    """Its cache is written in place, and its counter by a copy."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.ones(1, 2, 16, 64))
        self.register_buffer("at", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.cache.index_copy_(2, self.at, x)
        self.at += 1
        return self.cache.sum(2)


def test_bound_and_plain_calls_share_the_state():
    module, x = Remembering(), torch.randn(1, 2, 1, 64, device="cuda")
    model = trtcore.compile(module, (x.cpu(),))
    assert model.contents().plan.in_place

    def check(call):
        x.normal_()
        torch.testing.assert_close(call().cpu(), module(x.cpu()))

    check(lambda: model(x))
    run, other = model.bind(x), model.bind(x)
    for call in (run, run, lambda: model(x), other, lambda: model(x.cpu()), run):
        check(call)
    check(lambda: pickle.loads(pickle.dumps(model))(x))
    fresh, module = model.with_fresh_state(), Remembering()
    check(lambda: fresh(x))
    model.reset_state()
    module = Remembering()
    for call in (run, lambda: model(x), other):
        check(call)


def test_a_bound_call_with_state_is_captured():
    module, x = Remembering(), torch.randn(1, 2, 1, 64, device="cuda")
    run, graph = trtcore.compile(module, (x.cpu(),)).bind(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    for _ in range(3):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(run.outputs.cpu(), module(x.cpu()))
