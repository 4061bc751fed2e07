"""The smallest model of 32 timm families, with seeded weights."""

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
# Known misses in fp16, with the error that an H100 gave.
BEYOND_FP16 = {("mobilenetv4_conv_small_050", 64): 1.5e-2, ("selecsls42", 64): 1.4e-2}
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


def errors_of(name, side):
    """The largest over two batch sizes."""
    module, x = seeded(name, side), torch.randn(2, 3, side, side)
    graph = trtcore.convert(module, (x,), dynamic=[{0: BATCH}])
    with torch.no_grad():
        expected = module(x)
    models = (trtcore.compile(graph, precision=each) for each in (None, "fp16"))
    return [torch.tensor([relative_error(model(x[:n]), expected[:n]) for n in (2, 1)]).max().item() for model in models]


@pytest.mark.parametrize(("name", "side"), [*MODELS.items(), *BEYOND_FP16])
def test_a_model_matches_torch(name, side, request, record_property):
    """Within the limits that `verify` has for float32 with TF32, and for fp16."""
    single, half = errors_of(name, side)
    record_property("relative_errors", [single, half])
    assert single < 5e-3
    if (name, side) in BEYOND_FP16:  # marked only now, so that float32 must still pass
        request.applymarker(pytest.mark.xfail(reason=f"fp16 is off by {BEYOND_FP16[name, side]}", strict=True))
    assert half < 1e-2
