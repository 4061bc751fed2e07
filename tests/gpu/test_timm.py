"""The smallest model of 32 timm families, with seeded weights."""

import copy

import pytest
import torch

import trtcore
from tests.support import relative_error

pytestmark = pytest.mark.gpu

SMALL_IMAGES = """resnet10t convnext_atto regnetx_002 rexnet_100 mnasnet_small lcnet_050 repvgg_a0 hardcorenas_a dla46_c
ese_vovnet19b_slim cs3darknet_focus_s vgg11 starnet_s050 fasternet_t0 poolformer_s12 tinynet_e skresnet18 pvt_v2_b0
mobilenetv3_small_050 ghostnet_050 hgnetv2_b0 test_nfnet test_byobnet edgenext_xx_small"""
# Each with the side of its images.
MODELS = {
    **dict.fromkeys(SMALL_IMAGES.split(), 64),
    **dict.fromkeys(["test_vit", "test_mambaout", "selecsls42"], 160),
    **dict.fromkeys(["mixer_s32_224", "pit_ti_224", "resmlp_12_224", "levit_128s"], 224),
}
# At 64 pixels, these magnify each rounding the most.
SENSITIVE = "mobilenetv4_conv_small_050", "selecsls42"
# The precision, whether TF32 is on, and the limit that `verify` has for them.
MODES = {"fp32": (None, False, 1e-3), "tf32": (None, True, 5e-3), "fp16": ("fp16", True, 1e-2)}
BATCH = trtcore.Dim("batch", 1, 2, 4)


def seeded(name, side):
    """New models have layers that start at zero, and would hide a fault in all before them."""
    torch.manual_seed(0)
    module = pytest.importorskip("timm").create_model(name, num_classes=64).train()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.constant_(layer.bias, 1.5)
            torch.nn.init.constant_(layer.weight, 0.5)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.abs().max() < 1e-3:
                parameter.normal_(0, 0.02)
        module(torch.randn(32, 3, side, side))
    return module.eval()


def errors_of(name, side, modes):
    """For each mode, the largest over two batch sizes."""
    module, x = seeded(name, side), torch.randn(2, 3, side, side)
    graph = trtcore.convert(module, (x,), dynamic=[{0: BATCH}])
    with torch.no_grad():
        expected = module(x)
    settings = (MODES[mode] for mode in modes)
    models = (trtcore.compile(graph, precision=p, options=trtcore.BuildOptions(tf32=tf32)) for p, tf32, _ in settings)
    return [torch.tensor([relative_error(model(x[:n]), expected[:n]) for n in (2, 1)]).max().item() for model in models]


@pytest.mark.parametrize(("name", "side"), MODELS.items())
def test_a_model_matches_torch(name, side, record_property):
    single, half = errors_of(name, side, ["tf32", "fp16"])
    record_property("relative_errors", [single, half])
    assert single < MODES["tf32"][2]
    assert half < MODES["fp16"][2]


@pytest.mark.parametrize("name", SENSITIVE)
def test_a_sensitive_model_matches_torch(name, record_property):
    single, half = errors_of(name, 64, ["fp32", "fp16"])
    record_property("relative_errors", [single, half])
    assert single < MODES["fp32"][2]
    assert half < MODES["fp16"][2]


@pytest.mark.parametrize("name", SENSITIVE)
@pytest.mark.filterwarnings("ignore::trtcore.AccuracyWarning")
def test_tf32_misses_its_limit_only_where_torch_does_too_and_verify_tells(name, record_property):
    module, x = seeded(name, 64), torch.randn(2, 3, 64, 64)
    model = trtcore.compile(module, (x,), dynamic=[{0: BATCH}])
    with torch.no_grad():
        ours, theirs = (relative_error(run(x), module(x)) for run in (model, with_tf32_operands(module)))
    record_property("relative_errors", [ours, theirs])
    assert ours < MODES["tf32"][2] or MODES["tf32"][2] < theirs
    assert ours < 2 * theirs
    assert trtcore.verify(model, module, (x,)).ok == (ours < MODES["tf32"][2])


def with_tf32_operands(module):
    """A copy that rounds the operands of its products as the format does, and is exact in all else."""

    def rounded(x):
        return ((x.contiguous().view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)

    module = copy.deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and getattr(layer, "groups", 1) == 1:
            layer.weight.data = rounded(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return module
