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


@pytest.fixture
def builds(monkeypatch):
    """The models that the backend compiles."""
    made, compile_model = [], trtcore.compile
    monkeypatch.setattr(trtcore, "compile", lambda *a, **k: made.append(compile_model(*a, **k)) or made[-1])
    return made


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 0.3

    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x, scale=self.scale).flatten(2) / x.shape[2]


def test_dynamic_sizes_share_an_engine_and_floats_are_followed(place, builds):
    torch.compiler.reset()
    module, settings = Attention(), {"reference": place.device == "cpu", "options": EXACT_FLOAT32}
    model = torch.compile(module, backend="trtcore", dynamic=True, options=settings)
    for scale, length, count in ((0.3, 5, 1), (0.3, 9, 1), (0.3, 3, 1), (0.7, 9, 2), (0.7, 300, 3)):
        module.scale, x = scale, torch.randn(1, 2, length, 8, device=place.device)
        assert_close(model(x), module(x), rtol=1e-4, atol=1e-5)
        assert len(builds) == count


def test_generate_builds_no_engine_for_each_token(compiled, place, builds):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, eos_token_id=None, **sizes))
    ids = torch.tensor([[0, 5, 6, 7], [8, 9, 10, 11]], device=place.device)
    call = {"input_ids": ids, "attention_mask": (ids > 0).long(), "max_new_tokens": 12, "do_sample": False}
    expected = module.eval().to(place.device).generate(**call)
    module.forward = compiled(module.forward)
    assert torch.equal(module.generate(**call), expected)
    assert len(builds) <= 3  # the prompt, the first step, and all later ones


def test_a_graph_that_takes_no_range_gets_an_engine_for_each_shape(place, builds):
    torch.compiler.reset()
    function, settings = (
        lambda x: torch.linalg.eigvalsh(x.diag()),
        {"reference": place.device == "cpu", "options": EXACT_FLOAT32},
    )
    model = torch.compile(function, backend="trtcore", dynamic=True, options=settings)
    x = torch.randn(4, device=place.device)
    with pytest.warns(UserWarning, match="an engine for each shape"):
        assert_close(model(x), function(x), rtol=1e-4, atol=1e-4)
    assert_close(model(x[:3]), function(x[:3]), rtol=1e-4, atol=1e-4)
