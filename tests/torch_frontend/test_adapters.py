"""Adapters and other new weights in an accelerated module: which need no build, and that none is missed."""

import diffusers
import peft
import pytest
import torch
import transformers
from torch import nn

import trtcore_torch
from tests.kernels import conftest as kernel_fixtures
from tests.torch_frontend import accelerating
from tests.torch_frontend.accelerating import assert_close, original, quietly
from trtcore import BuildOptions, ops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
builds, fast, seeded = accelerating.builds, accelerating.fast, accelerating.seeded_with_no_gradients
with_libraries = kernel_fixtures.with_libraries


def small_unet():
    blocks = {
        "down_block_types": ("CrossAttnDownBlock2D",),
        "up_block_types": ("UpBlock2D",),
        "mid_block_type": None,
        "block_out_channels": (32,),
    }
    return diffusers.UNet2DConditionModel(8, layers_per_block=1, cross_attention_dim=48, **blocks).eval()


def lora(rank, *targets, **settings):
    return peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(targets), init_lora_weights=False, **settings)


@pytest.mark.parametrize("starts_with_one", [False, True])
def test_the_life_of_a_lora_in_a_unet_needs_no_build(fast, builds, place, starts_with_one):
    unet = small_unet().to(place.device)
    call = [each.to(place.device) for each in (torch.randn(2, 4, 8, 8), torch.tensor(500), torch.randn(2, 5, 48))]
    if starts_with_one:
        unet.add_adapter(lora(2, "to_k", "proj_out"), "first")
    handle = fast(unet.eval(), lambda: unet(*call))
    everywhere = "to_q", "to_v", "to_out.0", "proj_in", "proj_out", "ff.net.2", "time_emb_proj"
    steps = [
        lambda: unet.add_adapter(lora(4, *everywhere), "a"),
        lambda: unet.add_adapter(lora(8, "to_k", "to_v"), "b"),
        lambda: unet.set_adapters(["a", "b"], [0.3, 0.7]),
        lambda: [unet.set_adapters("a"), unet.fuse_lora()],
        lambda: [unet.unfuse_lora(), unet.disable_lora()],
        unet.enable_lora,
        unet.unload_lora,
    ]
    last = unet(*call).sample
    for step in steps:
        step()
        with quietly():
            results = [unet(*call).sample for _ in range(2)]
        torch.testing.assert_close(results, [original(unet, *call).sample] * 2, rtol=1e-3, atol=2e-3)
        assert not torch.allclose(results[0], last, atol=1e-2)
        last = results[0]
    assert (len(builds), handle.eager_calls) == (1, 0)


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_scale_that_comes_with_the_call_is_merged_in(fast, builds, place):
    unet, scale = small_unet().to(place.device), {"cross_attention_kwargs": {"scale": 0.25}}
    call = [each.to(place.device) for each in (torch.randn(1, 4, 8, 8), torch.tensor(9), torch.randn(1, 5, 48))]
    fast(unet, lambda: unet(*call, **scale))
    unet.add_adapter(lora(4, "to_v"))
    actual = unet(*call, **scale).sample
    torch.testing.assert_close(actual, original(unet, *call, **scale).sample, rtol=1e-3, atol=2e-3)
    assert not torch.allclose(actual, original(unet, *call).sample, atol=1e-2)
    assert len(builds) == 1


ADAPTERS = {
    "dora": lambda names: lora(2, *names, use_dora=True),
    "ia3": lambda names: peft.IA3Config(target_modules=names, feedforward_modules=names[1:], init_ia3_weights=False),
    "loha": lambda names: peft.LoHaConfig(r=2, target_modules=names, init_weights=False),
    "lora with a bias": lambda names: lora(2, *names, lora_bias=True),
}
SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "use_cache": False}
TARGETS = {"bert": ["value", "intermediate.dense"], "gpt2": ["c_attn", "c_fc"]}


@pytest.mark.parametrize(("family", "adapter"), [*(("bert", each) for each in ADAPTERS), ("gpt2", "dora")])
def test_other_adapters_in_a_dynamic_engine(fast, builds, place, family, adapter):
    config = transformers.AutoConfig.for_model(family, **SIZES)
    model = transformers.AutoModel.from_config(config).eval().to(place.device)
    short, long, unseen = (torch.randint(50, shape, device=place.device) for shape in ((2, 3), (3, 5), (4, 9)))
    handle, before = fast(model, lambda: [model(short), model(long)]), model(unseen)[0]
    peft.inject_adapter_in_model(ADAPTERS[adapter](TARGETS[family]), model).eval()
    for ids in short, unseen:
        torch.testing.assert_close(model(ids)[0], original(model, ids)[0], rtol=1e-3, atol=1e-3)
    assert not torch.allclose(model(unseen)[0], before, atol=1e-3)
    assert (len(builds), handle.eager_calls) == (1, 0)


class Wrapped(nn.Module):
    def __init__(self, base, change):
        super().__init__()
        self.base, self.change = base, change
        self.table = nn.Parameter(torch.randn(4, 8, device=base.weight.device))

    def forward(self, x):
        return self.change(self, x, self.base(x))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.longest = nn.Linear(8, 8), nn.Linear(8, 8), 100

    def forward(self, x):
        y = self.second(self.first(x).tanh())
        return y if len(x) <= self.longest else -y


# The first five are too slight for the check of an engine to notice.
NOT_AFFINE = {
    "clamped": lambda self, x, y: y.clamp(max=50),
    "squared": lambda self, x, y: y + 1e-6 * y * y,
    "by position": lambda self, x, y: y + 1e-6 * self.table,
    "mixes rows": lambda self, x, y: y + 1e-6 * y.roll(1, 0),
    "rounded": lambda self, x, y: (y * 1e6).int().float() / 1e6,
    "scaled by a size": lambda self, x, y: y / len(x),
}


@pytest.mark.parametrize("change", NOT_AFFINE.values(), ids=NOT_AFFINE)
def test_a_wrapper_that_is_no_affine_map_takes_a_build(fast, builds, place, change):
    net, x = Stack().to(place.device), torch.randn(4, 8, device=place.device)
    handle = fast(net, lambda: net(x))
    net.first = Wrapped(net.first, change)
    with pytest.warns(UserWarning, match="changed"):
        assert_close(net(x * 100), original(net, x * 100))
    assert (len(builds), handle.eager_calls) == (2, 0)


@pytest.mark.parametrize(
    "change",
    [lambda self, x, y: y + 1e-6 * torch.randn(8, device=y.device), lambda self, x, y: y + self.count.add_(1e-6)],
    ids=["random", "counts its calls"],
)
def test_a_wrapper_with_an_effect_runs_in_torch(fast, place, change):
    net, x = Stack().to(place.device), torch.randn(4, 8, device=place.device)
    handle = fast(net, lambda: net(x))
    net.first = Wrapped(net.first, change)
    net.first.register_buffer("count", torch.zeros((), device=place.device))
    with pytest.warns(UserWarning, match="changed"):
        net(x)
    assert (handle.engine_calls, handle.eager_calls) == (0, 1)


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_setting_that_bears_only_on_other_shapes_is_followed(fast, place):
    net, (few, some, many) = Stack().to(place.device), (torch.randn(n, 8, device=place.device) for n in (2, 3, 9))
    fast(net, lambda: [net(few), net(some)])
    net.longest = 5
    for x in few, many, some:
        assert_close(net(x), original(net, x))


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_weight_that_is_also_read_outside_its_layer_is_followed(fast, place):
    class Tied(Stack):
        def forward(self, x):
            return super().forward(x) + 1e-3 * x @ self.first.weight

    net, x = Tied().to(place.device), torch.randn(4, 8, device=place.device)
    fast(net, lambda: net(x))
    for _ in range(3):
        net.first.weight.normal_()
        assert_close(net(x), original(net, x))


@pytest.mark.parametrize(
    "change",
    [lambda spare: spare.base.weight.mul_(-1), lambda spare: setattr(spare, "gain", 3)],
    ids=["weight", "setting"],
)
def test_a_change_is_followed_in_a_module_that_the_recorded_call_skipped(fast, place, change):
    class Sparse(Stack):
        def __init__(self):
            super().__init__()
            self.spare = Wrapped(nn.Linear(8, 8), lambda self, x, y: y * self.gain)
            self.spare.gain = 1

        def forward(self, x):
            if not torch.compiler.is_compiling() and not (x > 9).any():
                return super().forward(x)
            return torch.where(x > 9, self.spare(x), super().forward(x))

    net, x = Sparse().to(place.device), torch.randn(4, 8, device=place.device)
    handle = fast(net, lambda: net(x))
    change(net.spare)
    with pytest.warns(UserWarning, match="changed"):
        net(x)
    assert_close(net(x + 10), original(net, x + 10))
    assert handle.engine_calls == 2


def test_what_changes_outside_the_layers_takes_one_build_and_then_none(fast, builds, place):
    net, x = nn.Sequential(Stack(), nn.LayerNorm(8)).to(place.device), torch.randn(4, 8, device=place.device)
    handle = fast(net, lambda: net(x))
    net[1].weight.normal_()
    with pytest.warns(UserWarning, match=r"1\.weight changed"):
        assert_close(net(x), original(net, x))
    for weight in net[1].weight, net[0].first.weight, net[1].weight:
        weight.normal_()
        assert_close(net(x), original(net, x))
    assert (len(builds), handle.eager_calls) == (2, 0)


def test_saved_engines_take_an_adapter_before_their_first_call(fast, builds, place, tmp_path):
    net, x = Stack().to(place.device), torch.randn(4, 8, device=place.device)
    fast(net, lambda: net(x)).save(tmp_path)
    other = Stack().to(place.device)
    handle = trtcore_torch.load_accelerated(other, tmp_path, reference=place.device == "cpu")
    peft.inject_adapter_in_model(lora(2, "second"), other)
    assert_close(other(x), original(other, x))
    assert (len(builds), handle.engine_calls) == (1, 1)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(64, 64, bias=bias) for bias in (True, False, True))

    def forward(self, x):
        return (self.query(x) @ self.key(x).mT / 8).softmax(-1) @ self.value(x)


@pytest.mark.parametrize("kernels", [False, True])
def test_layers_of_one_input_stay_one_matmul_in_the_asked_precision(fast, builds, place, kernels, request):
    if place.device == "cpu":
        request.getfixturevalue("with_libraries")
    net, x = Attending().to(place.device), torch.randn(2, 128, 64, device=place.device)
    fast(net, lambda: net(x), precision="fp16", options=BuildOptions(kernels=kernels))
    net.key.weight.mul_(-2)
    torch.testing.assert_close(net(x), original(net, x), rtol=0, atol=5e-3)
    (model,) = builds
    assert [str(each) for each in model.interface.inputs[1:]] == ["float16[192, 64]", "float16[192]"]
    layers = [node.op for node in model.graph.body.walk() if isinstance(node.op, ops.MatMul | ops.Linear)]
    assert len(layers) == 3
    assert str(model.steps).count("cuBLASLt matmul") == kernels
