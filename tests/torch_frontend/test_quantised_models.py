"""Models that arrive quantised."""

import warnings

import pytest
import torch
from torch import nn

import trtcore
from tests.support import EXACT_FLOAT32, labels

ROWS = trtcore.Dim("rows", max=8)


class ResidualCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.first, self.second = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Conv2d(8, 8, 1)
        self.head = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))

    def forward(self, x):
        x = self.stem(x)
        y = x + self.first(x)
        z = torch.relu(y + self.second(y))
        joined = torch.cat([y, z], 1)
        return joined, self.head(torch.flatten(nn.functional.adaptive_avg_pool2d(joined, 1), 1))


def quantised(module, converter="convert_fx"):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch means to remove this API
        prepared = quantize_fx.prepare_fx(module.eval(), get_default_qconfig_mapping("x86"), (torch.ones(1, 3, 8, 8),))
        prepared(torch.randn(32, 3, 8, 8))
        return getattr(quantize_fx, converter)(prepared)


@pytest.mark.parametrize("converter", ["convert_fx", "convert_to_reference_fx", "_convert_to_reference_decomposed_fx"])
def test_a_quantised_fx_model_keeps_its_arithmetic(place, converter):
    torch.manual_seed(0)
    module, x = quantised(ResidualCnn(), converter), torch.randn(8, 3, 8, 8)
    assert converter != "convert_fx" or all(op in module.code for op in ("quantized.add(", "quantized.add_relu("))
    model = trtcore.compile(module, (x[:2],), dynamic={"x": {0: ROWS}}, options=EXACT_FLOAT32)
    assert_within_steps(place.run(model)(x), module(x))


def assert_within_steps(results, wanted):
    # The pool's means often lie on halves. It and the two layers after it may each be one step off.
    for actual, expected, steps in zip(results, wanted, (1, 3), strict=True):
        assert (actual - expected).abs().max() <= expected.unique().diff().min() * (steps + 0.01)
    assert (results[0] - wanted[0]).abs().gt(1e-4).float().mean() < 0.01


def test_a_quantised_op_that_is_not_known_is_named():
    module = quantised(nn.Sequential(nn.Conv2d(3, 4, 1), nn.Hardswish()))
    with pytest.raises(trtcore.ConversionError, match="quantised Hardswish at 1"):
        trtcore.convert(module, (torch.ones(1, 3, 8, 8),))


def from_pt2e(symmetric):
    """uint8 activations with zero points, as torchao's x86 recipe has them; or the int8 that TensorRT can run."""
    pt2e = pytest.importorskip("torchao.quantization.pt2e")
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer

    levels = (
        (torch.int8, -128, 127, torch.per_tensor_symmetric)
        if symmetric
        else (torch.uint8, 0, 255, torch.per_tensor_affine)
    )
    activations = QuantizationSpec(levels[0], pt2e.MinMaxObserver, *levels[1:])
    weights = QuantizationSpec(torch.int8, pt2e.PerChannelMinMaxObserver, -128, 127, torch.per_channel_symmetric, 0)
    specs = {"conv2d": (activations, weights), "linear": (activations, weights), "add": (activations, activations)}

    class Recipe(Quantizer):
        def annotate(self, module):
            for node in module.graph.nodes:
                if spec := specs.get(getattr(node.target, "_opname", None)):
                    inputs = dict(zip(node.args, spec, strict=False))
                    node.meta["quantization_annotation"] = QuantizationAnnotation(inputs, _annotated=True)
            return module

        def validate(self, module):
            assert any("quantization_annotation" in node.meta for node in module.graph.nodes)

    torch.manual_seed(0)
    x = torch.randn(8, 3, 8, 8)
    prepared = prepare_pt2e(torch.export.export(ResidualCnn().eval(), (x,)).module(), Recipe())
    prepared(torch.randn(8, 3, 8, 8))
    return convert_pt2e(prepared), x


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_pt2e_model_keeps_its_arithmetic(place, symmetric):
    module, x = from_pt2e(symmetric)
    steps = [node.args[1] for node in module.graph.nodes if "quantize_per_tensor" in str(node.target)]
    zero_points = {node.args[2] for node in module.graph.nodes if "quantize_per_tensor" in str(node.target)}
    assert (zero_points == {0}) == symmetric
    model = trtcore.compile(module, (x,), options=EXACT_FLOAT32)
    assert ("quantize_dequantize" in labels(model.graph)) == symmetric
    for actual, expected in zip(place.run(model)(x), module(x), strict=True):
        assert (actual - expected).abs().max() <= max(steps)
        assert (actual - expected).abs().gt(1e-4).float().mean() < 0.01
