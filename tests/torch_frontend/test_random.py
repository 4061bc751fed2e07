import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn

import trtcore
from tests.torch_frontend.models import Function

COUNT = 20_000
DRAWS = {
    "rand": lambda x: torch.rand(x.shape) + torch.rand_like(x),
    "randn": lambda x: torch.randn(x.shape) - torch.randn_like(x, dtype=torch.float16),
    "randint": lambda x: torch.randint(9, x.shape) + torch.randint(-4, 0, x.shape, dtype=torch.int32),
    "randint_like": lambda x: torch.randint_like(x, 5) * torch.randint_like(x, 2, 4),
    "in_place": lambda x: torch.empty_like(x).uniform_(-2, 1) + torch.empty_like(x).normal_(1, 2),
    "normal": lambda x: torch.normal(x, 2.0) + torch.normal(1.0, x) + torch.normal(x, x) + torch.normal(0, 3, x.shape),
    "bernoulli": lambda x: x.bernoulli() + x.clone().bernoulli_(0.2) + x.clone().bernoulli_(x * x),
    "exponential": lambda x: x.clone().exponential_(3),
    "geometric": lambda x: x.clone().geometric_(0.3),
    "log_normal": lambda x: x.clone().log_normal_(0.5, 0.7),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "dropout": lambda x: F.dropout(x, 0.3),
    "channel_dropout": lambda x: F.dropout1d(x[None, :, None], 0.6).flatten(),
    "gumbel_softmax": lambda x: F.gumbel_softmax(torch.stack([x, -x], 1))[:, 0],
    "multinomial": lambda x: torch.multinomial(torch.stack([x, x * 0, 1 - x, x * 2], 1), 2)[:, 1],
    "replacement": lambda x: torch.multinomial(x[:40], x.shape[0], True),
    "randperm": lambda x: torch.randperm(100)[:, None].expand(100, 200).flatten(),
}


@pytest.mark.filterwarnings("ignore:dropout is in training mode")
@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_torchs_distribution(name):
    torch.manual_seed(0)
    x = torch.rand(COUNT) * 0.8 + 0.1
    graph = trtcore.convert(Function(DRAWS[name]), (x,), dynamic=[{0: trtcore.Dim("n", min=64, max=COUNT)}])
    actual, expected = trtcore.evaluate(graph, x)[0], DRAWS[name](x).numpy()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert stats.ks_2samp(actual, expected, method="asymp").pvalue > 1e-4


class Sampler(nn.Module):
    def __init__(self, factor=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.factor = nn.Linear(8, 64), factor

    def forward(self, x, scale):
        mean = self.layer(x)
        return mean, mean * self.factor + torch.randn_like(mean) * scale


@pytest.fixture(scope="module")
def sampler():
    with warnings.catch_warnings():
        warnings.simplefilter("error", trtcore.AccuracyWarning)
        dynamic = [{0: torch.export.Dim("batch", max=8)}, None]
        return trtcore.compile(Sampler(), (torch.randn(4, 8), torch.tensor(1.0)), dynamic=dynamic, precision="fp16")


@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_verify_passes_the_source_and_fails_another(sampler, scale):
    arguments = torch.randn(5, 8), torch.tensor(scale)
    report = trtcore.verify(sampler, Sampler(), arguments)
    assert report
    assert [bool(each.note) for each in report.outputs] == [False, bool(scale)]
    assert [each.ok for each in trtcore.verify(sampler, Sampler(1.2), arguments).outputs] == [True, False]


def test_verify_fails_a_source_that_chance_cannot_explain():
    class Unfaithful(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x) * (1 if torch.compiler.is_exporting() else 10)

    x = torch.zeros(256)
    assert not trtcore.verify(
        trtcore.compile(Unfaithful(), (x,), options=trtcore.BuildOptions(check=False)), Unfaithful(), (x,)
    )


def test_dropout_in_training_mode_warns():
    with pytest.warns(UserWarning, match=r"call \.eval\(\)"):
        model = trtcore.compile(nn.Sequential(nn.Dropout(0.5), nn.LayerNorm(64)), (torch.randn(4, 64),))
    x = torch.randn(4, 64)
    assert not torch.equal(model.reference(x), model.reference(x))


def test_a_model_that_seeds_torch_is_refused():
    def seeded(x):
        with torch.random.fork_rng([]):
            torch.manual_seed(3)
            return x + torch.rand_like(x)

    torch.manual_seed(3)
    before = torch.get_rng_state()
    with pytest.raises(trtcore.UnsupportedOpError, match="seeds torch's generator"):
        trtcore.compile(Function(seeded), (torch.zeros(4),))
    assert torch.equal(before, torch.get_rng_state())


def test_draws_go_beside_other_state():
    class Walk(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("place", torch.zeros(COUNT))

        def forward(self, x):
            return self.place.add_(torch.randn_like(x)) + x

    x = torch.zeros(COUNT)
    model = trtcore.compile(Walk(), (x,))
    variances = [model.reference(x).var().item() for _ in range(3)]
    np.testing.assert_allclose(variances, [1, 2, 3], rtol=0.05)


def test_the_backend_draws_anew_in_each_graph():
    def twice(x):
        first = torch.rand_like(x)
        torch._dynamo.graph_break()
        return first, torch.rand_like(x)

    compiled, x = torch.compile(twice, backend="trtcore", options={"reference": True}), torch.zeros(64)
    assert len({tuple(each.tolist()) for _ in "ab" for each in compiled(x)}) == 4
