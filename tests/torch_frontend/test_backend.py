import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from tests.torch_frontend.test_effects import Counter
from trtcore_torch.layer import CompiledLayer


@pytest.fixture
def compiled(place):
    torch.compiler.reset()
    settings = {"reference": place.device == "cpu", "options": EXACT_FLOAT32}
    with torch.no_grad():
        yield lambda module, **more: torch.compile(module, backend="trtcore", options=settings | more)


def test_new_shapes_and_new_weights_are_followed(compiled, place):
    module = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.GELU()).eval().to(place.device)
    model = compiled(module)
    for rows in (2, 5, 3):
        x = torch.randn(rows, 4, device=place.device)
        assert_close(model(x), module(x), rtol=1e-4, atol=1e-5)
        module[0].weight.mul_(2)
        module[1].running_mean.add_(1)
        assert_close(model(x), module(x), rtol=1e-4, atol=1e-5)


def test_buffers_that_change_are_written_back(compiled, place):
    module, twin, x = Counter().to(place.device), Counter().to(place.device), torch.randn(2, 3, device=place.device)
    model = compiled(module)
    for _ in range(3):
        assert_close(model(x), twin(x))
    assert_close(module.cache, twin.cache)


def test_an_unsupported_op_needs_fallback(compiled, place):
    module, x = Function(lambda x: x.lgamma() + 1), torch.rand(3, device=place.device)
    with pytest.raises(trtcore.UnsupportedOpError, match="lgamma"):
        compiled(module)(x)
    assert_close(compiled(module, fallback=True)(x), module(x))


def test_a_compiled_model_sits_inside_a_module(place):
    inner, x = nn.Linear(4, 3), torch.randn(2, 4)
    layer = CompiledLayer(place.run(trtcore.compile(inner, (x,), options=EXACT_FLOAT32)))
    outer = nn.Sequential(nn.Tanh(), layer, nn.ReLU()).to(place.device).eval()
    assert_close(outer(x.to(place.device)).cpu(), inner(x.tanh()).relu(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.copy_(torch.randn_like(weight)),
        lambda weight: weight[37, 5].add_(1),
        lambda weight: weight.neg_(),
        lambda weight: weight.copy_(weight.flip(0)),
    ],
    ids=["all", "one", "signs", "order"],
)
def test_a_weight_that_is_written_through_data_is_followed(compiled, place, write):
    module, x = nn.Linear(64, 64).to(place.device), torch.randn(2, 64, device=place.device)
    model = compiled(module)
    model(x)
    write(module.weight.data)
    assert_close(model(x), module(x), rtol=1e-4, atol=1e-5)
