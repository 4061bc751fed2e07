import pytest
import torch
from torch import nn

import trtcore

pytestmark = pytest.mark.gpu


class Sampler(nn.Module):
    def forward(self, x):
        noise = torch.randn_like(x)
        return x + noise, torch.rand_like(x), torch.randint(0, 10**12, x.shape), noise.square().mean()


@pytest.fixture(scope="module")
def model():
    return trtcore.compile(Sampler(), (torch.zeros(4, 4096),), dynamic=[{0: trtcore.Dim("n", min=0, max=64)}])


def check_fresh(results):
    assert len({tuple(each[1][0, :8].tolist()) for each in results}) == len(results)
    for _, uniform, _, variance in results:
        assert (uniform.mean().item(), variance.item()) == pytest.approx((0.5, 1), abs=0.03)


def copied(results):
    return [each.clone() for each in results]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_calls_draw_what_the_evaluator_draws(model, device):
    model.seed(11)
    for rows in (64, 64, 64, 0, 3, 64):
        x = torch.ones(rows, 4096, device=device)
        actual, expected = model(x), model.reference(x)
        assert torch.equal(actual[1], expected[1])
        assert torch.equal(actual[2], expected[2])
        torch.testing.assert_close(actual[::3], expected[::3], atol=5e-3, rtol=1e-3, equal_nan=True)
    assert model.captured_shapes


def test_bound_calls_are_fresh_and_follow_the_seed(model):
    x = torch.zeros(64, 4096, device="cuda")
    model.seed(3)
    first, second = model.bind(x), model.bind(x)
    results = [copied(each()) for each in (first, first, first, second, lambda: model(x))]
    check_fresh(results)
    model.seed(3)
    assert torch.equal(model.bind(x)()[1], results[0][1])


@pytest.mark.parametrize("is_bound", [False, True])
def test_each_replay_of_a_callers_graph_is_fresh(model, is_bound):
    x, graph = torch.zeros(64, 4096, device="cuda"), torch.cuda.CUDAGraph()
    call = model.bind(x) if is_bound else lambda: model(x)
    results = [copied(call())]
    with torch.cuda.graph(graph):
        outputs = call()
    for _ in range(3):
        graph.replay()
        results += [copied(outputs), copied(call())]
    check_fresh(results)
