import json

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, labels, normal
from trtcore import BuildOptions, Dim, ops
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.passes.pipeline import extend, fuse
from trtcore.passes.precision import sensitivity
from trtcore.passes.precision.histograms import METHODS, Histogram
from trtcore.passes.precision.quantise import quantised_values
from trtcore.sdk import Builder, Location
from trtcore.target import capabilities

ROWS = Dim("rows", 1, 4, 8)
BATCHES = [normal(4, 32, 8, 8, seed=seed) for seed in range(1, 4)]
LIMITS = {"int8": 0.03, "fp8": 0.08, "int4": 0.2}


def network(b, x):
    with b.at(Location("conv", "block")):
        inner = b.activation("relu", b.conv(x, normal(32, 32, 3, 3) / 17, padding=1))
        x = b.activation("relu", b.add(b.conv(inner, normal(32, 32, 1, 1) / 6), x))
    with b.at(Location("linear", "head")):
        hidden = b.linear(b.reshape(x, (-1, 8, 256)), normal(128, 256) / 16, normal(128))
    return b.matmul(b.activation("gelu_erf", hidden), normal(128, 64) / 11)


GRAPH = graph_of(network, x=(ROWS, 32, 8, 8))


def error_of(run):
    x = normal(8, 32, 8, 8, seed=9)
    (expected,) = trtcore.evaluate(GRAPH, x)
    return np.linalg.norm(run(x) - expected) / np.linalg.norm(expected)


def quantised_products(model):
    products = [node for node in model.graph.nodes if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul)]
    return [[getattr(rounding_of(each), "format", None) for each in node.operands[:2]] for node in products]


@pytest.mark.parametrize("precision", LIMITS)
def test_a_quantised_model_is_close_and_its_engine_is_its_graph(place, precision, tmp_path):
    model = trtcore.compile(GRAPH, precision=precision, calibration=iter(BATCHES) if precision != "int4" else None)
    linear = [None, "int4"] if precision == "int4" else [precision] * 2
    has_kernel = precision == "fp8" or (precision == "int8" and capabilities().int8_convolution)
    assert quantised_products(model) == [linear if has_kernel else [None, None]] * 2 + [linear] * 2
    model.save(tmp_path / "m.trtc")
    loaded = trtcore.load(tmp_path / "m.trtc")
    assert (loaded.precision, loaded.scales) == (precision, model.scales)
    assert 3e-3 < error_of(place.run(loaded)) < LIMITS[precision]
    evaluated = model.reference(BATCHES[0])
    assert np.linalg.norm(place.run(loaded)(BATCHES[0]) - evaluated) < np.linalg.norm(evaluated) * LIMITS[precision] / 3
    assert trtcore.verify(loaded, GRAPH, BATCHES[:1]).ok


@pytest.mark.parametrize("method", METHODS)
def test_every_method_calibrates(method):
    model = trtcore.compile(
        GRAPH, precision="int8", calibration=BATCHES, options=BuildOptions(calibration_method=method)
    )
    assert error_of(model.reference) < 0.05
    assert 3 < model.scales.cut_offs["x #0"] <= np.abs(BATCHES).max()


def test_methods_against_numpy_on_data_that_grows():
    parts = [normal(20_000, seed=seed) * scale for seed, scale in enumerate((0.5, 1, 1))] + [
        np.float32([60, 0, np.inf])
    ]
    histogram = Histogram()
    for part in parts:
        histogram.add(part)
    assert histogram.cut_off("minmax", 99) == 60
    assert histogram.cut_off("percentile", 99) == pytest.approx(
        np.percentile(np.abs(np.concatenate(parts[:3])), 99), 0.01
    )
    assert 2 < histogram.cut_off("entropy", 99) < 8


@pytest.mark.gpu
def test_the_gpu_measures_what_the_evaluator_does():
    graph = fuse(extend(GRAPH), "int8")
    evaluated = trtcore.Scales.of(graph, ([x] for x in BATCHES), quantised_values(graph))
    options = BuildOptions(calibration_method="minmax")
    measured = trtcore.compile(GRAPH, precision="int8", calibration=BATCHES, options=options).scales
    assert measured.largest == pytest.approx(evaluated.largest, rel=5e-3)
    assert measured.cut_offs == pytest.approx(evaluated.cut_offs, rel=5e-3)


def test_pinned_layers_are_not_quantised():
    model = trtcore.compile(GRAPH, precision="fp8", calibration=BATCHES, options=BuildOptions(keep_fp32=["head"]))
    assert [each[0] for each in quantised_products(model)] == ["fp8", "fp8", None, "fp8"]


def test_a_residual_add_reads_the_quantised_shortcut():
    graph = trtcore.compile(GRAPH, precision="fp8", calibration=BATCHES).graph
    first_conv, add = (next(node for node in graph.nodes if node.op.label == label) for label in ("conv", "add"))
    shortcut = add.operands[1]
    assert shortcut is first_conv.operands[0]


@pytest.mark.skipif(capabilities().int8_convolution, reason="this TensorRT has int8 convolutions")
def test_a_missing_kernel_is_said():
    with pytest.warns(UserWarning, match="no int8 convolution, so 2 convolutions"):
        trtcore.compile(GRAPH, precision="int8", calibration=BATCHES)


@pytest.fixture(scope="module")
def calibrated():
    return trtcore.compile(GRAPH, precision="int8", calibration=BATCHES)


def test_saved_scales_give_the_same_model(calibrated, tmp_path):
    calibrated.scales.save(tmp_path / "scales.json")
    for scales in (calibrated.scales, tmp_path / "scales.json"):
        again = trtcore.compile(GRAPH, precision="int8", calibration=scales)
        assert np.array_equal(again.reference(BATCHES[0]), calibrated.reference(BATCHES[0]))
    with pytest.raises(trtcore.ConversionError, match="belong to another model"):
        trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=(2,)), precision="int8", calibration=calibrated.scales)
    with pytest.raises(trtcore.ConversionError, match="no cut-off"):
        trtcore.compile(GRAPH, precision="int8", calibration=trtcore.Scales(calibrated.scales.largest, {}))


@pytest.mark.parametrize("scale", [0, -1.5, float("nan"), float("inf"), "1"])
def test_a_bad_scale_in_a_file_is_named(calibrated, tmp_path, scale):
    calibrated.scales.save(path := tmp_path / "scales.json")
    contents = json.loads(path.read_text())
    contents["cut_offs"]["x #0"] = scale
    path.write_text(json.dumps(contents), "utf-8-sig")
    with pytest.raises(trtcore.FileError, match=r"scales\.json, the scale of 'x #0' must be positive"):
        trtcore.compile(GRAPH, precision="int8", calibration=path)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "needs calibration="),
        ([], "is empty"),
        ([normal(4, 32, 8)], "batch 0 does not fit"),
        ([BATCHES[0], BATCHES[0] * np.nan], "batch 1 has NaN in input 'x'"),
    ],
)
def test_bad_calibration_data_is_refused(calibration, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(GRAPH, precision="int8", calibration=calibration)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either a dynamic range or a step"),
        ({"dynamic_range": 0}, "positive and finite"),
        ({"step": -1}, "positive and finite"),
        ({"step": 1, "zero_point": 200}, "levels of int8"),
        ({"step": np.float32([1, 2]), "axis": 0}, "one for each place"),
    ],
)
def test_a_bad_mark_is_refused(settings, message):
    b = Builder()
    with pytest.raises(trtcore.GraphError, match=message):
        b.mark_int8(b.input("x", (3,)), **settings)


def test_a_marked_product_is_given_to_tensorrt_as_int8():
    graph = graph_of(lambda b, x: b.linear(b.mark_int8(x, dynamic_range=4), normal(16, 32)), x=(8, 32))
    assert labels(trtcore.compile(graph).graph) == ["quantize_dequantize", "quantize_dequantize", "matmul"]


def with_a_weak_spot(b, x):
    """One layer reads a loud channel, which its weights ignore, beside the quiet ones that matter."""
    loudness = np.float32([300] + [1] * 31)
    for index in range(8):
        weight = np.linalg.qr(normal(32, 32, seed=index))[0].astype(np.float32)
        with b.at(Location("linear", f"layer{index}")):
            if index == 5:
                x, weight = b.multiply(b.activation("tanh", x), loudness), weight * (loudness == 1)
            x = b.linear(b.activation("leaky_relu", x, alpha=0.9), weight)
    return x


def test_the_one_value_that_rounding_spoils_is_spared(tmp_path):
    graph, x = graph_of(with_a_weak_spot, x=(64, 32)), normal(64, 32, seed=20)
    (expected,) = trtcore.evaluate(graph, x)

    def compiled(calibration, **settings):
        model = trtcore.compile(graph, precision="int8", calibration=calibration, options=BuildOptions(**settings))
        return model, np.linalg.norm(model.reference(x) - expected) / np.linalg.norm(expected)

    calls = [normal(64, 32, seed=seed) for seed in range(10, 14)]
    with pytest.warns(UserWarning, match="1 of 8 values are spared from int8"):
        model, error = compiled(calls)
    assert model.scales.spared == ("layer5 leaky_relu #0",)
    assert [each == ["int8"] * 2 for each in quantised_products(model)] == [index != 5 for index in range(8)]
    assert error < 0.06 < 0.3 < compiled(calls, spare_sensitive=False)[1]
    assert compiled(calls, keep_fp32=["layer5"])[0].scales.spared == ()
    model.scales.save(tmp_path / "scales.json")
    model.save(tmp_path / "m.trtc")
    assert compiled(tmp_path / "scales.json")[1] == error
    assert trtcore.load(tmp_path / "m.trtc").scales == model.scales
    with pytest.raises(trtcore.ConversionError, match="names that have cut-offs"):
        trtcore.Scales(model.scales.largest, model.scales.cut_offs, ["layer9"])


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_model_with_a_spared_value_is_close(place, precision):
    graph, x = graph_of(with_a_weak_spot, x=(64, 32)), normal(64, 32, seed=20)
    with pytest.warns(UserWarning, match="1 of 8 values are spared"):
        scales = trtcore.compile(graph, precision="int8", calibration=[normal(64, 32, seed=10)]).scales
    model = trtcore.compile(graph, precision=precision, calibration=scales)
    assert [each == [precision] * 2 for each in quantised_products(model)] == [index != 5 for index in range(8)]
    limit = 2 * LIMITS[precision]  # for twice the layers
    (expected,) = trtcore.evaluate(graph, x)
    assert np.linalg.norm(place.run(model)(x) - expected) < np.linalg.norm(expected) * limit


@pytest.mark.parametrize("runs", [1, 4])
def test_a_search_that_is_cut_short_says_so(runs, monkeypatch):
    graph = graph_of(with_a_weak_spot, x=(64, 32))
    monkeypatch.setattr(sensitivity, "_MOST_FLOPS", trtcore.estimate(graph).flops * runs)
    with pytest.warns(UserWarning, match="too large to search the whole model"):
        assert trtcore.compile(graph, precision="int8", calibration=[normal(64, 32)]).scales.spared == ()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"x #0": 2.0', '"x #0": true', "must be positive and finite, not True"),
        ('"x #0": 2.0', '"x #0": 2.0,', r"its JSON is broken: .* line \d+ column"),
        ('"spared"', '"spare"', "'spare' is no key of scales"),
        ('"x #0": 2.0', '"x #O": 2.0', "a cut-off for 'x #O'"),
        ('"x #0": 2.0', '"x #0": 2.0, "x #0": 1.0', "'x #0' is given 2 times"),
    ],
)
def test_a_slip_in_an_edited_file_of_scales_is_named(tmp_path, old, new, message):
    trtcore.Scales({"x #0": 3.0}, {"x #0": 2.0}).save(path := tmp_path / "scales.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(trtcore.FileError, match=message):
        trtcore.Scales.load(path)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_model_that_arrives_quantised_is_scaled_in_float32(place, precision):
    graph = graph_of(lambda b, x: b.linear(b.mark_int8(x, step=1 / 32), normal(256, 256) / 16), x=(64, 256))
    model = trtcore.compile(graph, precision=precision)
    assert {node.results[0].dtype for node in model.graph.nodes if node.op.label == "quantize_dequantize"} == {
        "float32"
    }
    assert trtcore.verify(model, graph, [normal(64, 256)], tolerance=2e-2, reference=place.device == "cpu").ok
