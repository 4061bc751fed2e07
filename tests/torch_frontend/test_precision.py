import pytest
import torch
import transformers
from torch import nn

import trtcore
from tests.support import relative_error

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
    options = trtcore.BuildOptions(keep_fp32=pins, check=False)  # most of these overflow on purpose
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
