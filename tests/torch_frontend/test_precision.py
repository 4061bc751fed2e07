import warnings

import pytest
import torch
import transformers
from torch import nn

import trtcore
from tests.support import EXACT_FLOAT32, relative_error

ROWS = trtcore.Dim("rows", max=8)


@pytest.fixture
def overflowing():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(8, 8), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 4)
    )
    for layer in module[:2]:
        layer.weight.data *= 2000
    return module, torch.randn(4, 8)


def in_fp16(module, x, *pins, **settings):
    options = trtcore.BuildOptions(keep_fp32=pins)
    return trtcore.compile(module, (x,), dynamic=[{0: ROWS}], precision="fp16", options=options, **settings)


def product_types(model):
    return [node.results[0].dtype for node in model.graph.nodes if node.op.label == "matmul"]


def test_calibration_keeps_in_float32_only_what_would_overflow(overflowing, place):
    module, x = overflowing
    assert not in_fp16(module, x).reference(x).isfinite().all()
    model = in_fp16(module, x, calibration=iter([torch.randn(8, 8), (x[:1],), {"input": x.numpy()}]))
    assert product_types(model) == ["float16", "float32", "float32", "float16"]
    assert relative_error(place.run(model)(x), module(x)) < 2e-2


@pytest.mark.parametrize(
    ("pins", "wide"),
    [(["1", "3"], [1, 2]), (["[05]"], [0, 3]), (["linear"], [0, 1, 2, 3]), (["aten.linear"], [0, 1, 2, 3])],
)
def test_ops_are_pinned_by_layer_or_by_type(overflowing, pins, wide, tmp_path):
    model = in_fp16(*overflowing, *pins)
    assert [place for place, dtype in enumerate(product_types(model)) if dtype == "float32"] == wide
    model.save(tmp_path / "m.trtc")
    assert trtcore.load(tmp_path / "m.trtc").options == model.options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"calibration": []}, "is empty"),
        ({"calibration": torch.ones(2, 8)}, "iterable of calls"),
        ({"calibration": [torch.ones(4, 8), torch.ones(4, 9)]}, "batch 1 does not fit"),
        ({"calibration": [torch.full((4, 8), torch.nan)]}, "batch 0 has NaN in input 'input'"),
        ({"calibration": [torch.ones(4, 8)], "precision": None}, "are for the precisions"),
        ({"options": trtcore.BuildOptions(keep_fp32=["7"])}, "'7', which is no op or layer"),
    ],
)
def test_bad_calibration_data_and_pins_are_refused(overflowing, settings, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(overflowing[0], overflowing[1], **{"precision": "fp16", **settings})


@pytest.mark.parametrize("step", [0.0, -1.0, float("nan")])
def test_a_bad_quantisation_step_is_refused(step):
    b = trtcore.sdk.Builder()
    with pytest.raises(trtcore.GraphError, match="must be positive and finite"):
        b.quantize(b.input("x", (2,)), step)


@pytest.mark.pretrained
def test_t5_stays_accurate_in_fp16(record_property):
    name = "google-t5/t5-small"
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        "translate English to German: The ferry leaves at six.", return_tensors="pt"
    ).input_ids
    call = {"input_ids": ids, "decoder_input_ids": torch.tensor([[0, 316, 377, 1864]]), "use_cache": False}
    error = relative_error(
        trtcore.compile(module, kwargs=call, precision="fp16").reference(**call).logits, module(**call).logits
    )
    record_property("relative_error", error)
    assert error < 2e-2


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
    # The pool's means often lie on halves. It and the two layers after it may each be one step off.
    for actual, expected, steps in zip(place.run(model)(x), module(x), (1, 3), strict=True):
        assert (actual - expected).abs().max() <= expected.unique().diff().min() * (steps + 0.01)
    assert (place.run(model)(x)[0] - module(x)[0]).abs().gt(1e-4).float().mean() < 0.01


def test_a_quantised_op_that_is_not_known_is_named():
    module = quantised(nn.Sequential(nn.Conv2d(3, 4, 1), nn.Hardswish()))
    with pytest.raises(trtcore.ConversionError, match="quantised Hardswish at 1"):
        trtcore.convert(module, (torch.ones(1, 3, 8, 8),))
