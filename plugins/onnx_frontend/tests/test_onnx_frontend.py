import collections

import numpy as np
import onnx
import pytest
from model_texts import BATCH, X, model_of
from node_cases import load_cases, outcomes

import trtcore
from trtcore.conformance import pytest_cases
from trtcore_onnx.converters.windows import Pairs

test_conformance = pytest_cases("onnx", unsupported=[])


@pytest.mark.parametrize(
    ("stride", "whole", "with_fallback"), [(11, 167, 4), pytest.param(1, 1847, 68, marks=pytest.mark.long)]
)
def test_onnx_s_own_node_tests_pass_or_are_refused(stride, whole, with_fallback):
    found = outcomes(sorted(load_cases(), key=lambda case: case.name)[::stride])
    assert {name: why for name, (status, why) in found.items() if status == "wrong"} == {}
    counts = collections.Counter(status for status, _ in found.values())
    assert counts["passed"] >= whole
    assert counts["passed"] + counts["passed with fallback"] >= whole + with_fallback


def test_a_file_with_external_weights_converts_and_verifies(tmp_path):
    model = model_of("y = MatMul(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X.T, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    compiled = trtcore.compile(tmp_path / "m.onnx", [trtcore.Input((BATCH, 3))])
    np.testing.assert_array_equal(compiled.reference(X), X @ X.T)
    assert trtcore.verify(compiled, tmp_path / "m.onnx", [X]).ok
    with pytest.raises(trtcore.ConversionError, match="external weights are not loaded"):
        trtcore.convert(onnx.load(tmp_path / "m.onnx", load_external_data=False))


def test_shapes_are_followed_through_the_comparisons_that_exporters_write():
    body = """shape = Shape(x) open = Constant<value_ints = [-1]>() wanted = Concat<axis = 0>(open, shape)
    is_open = Equal(wanted, open) one = Constant<value_int = 1>() sizes = Where(is_open, one, wanted)
    y = Expand(x, sizes)"""
    assert trtcore.compile(model_of(body), dynamic={"x": {0: BATCH}}).reference(X).tolist() == [X.tolist()]


def test_a_model_s_own_functions_are_expanded():
    function = """<domain: "local", opset_import: ["": 18]>
    Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    model = trtcore.compile(model_of("y = local.Leak<slope = 0.5>(x)", functions=function), [X])
    np.testing.assert_array_equal(model.reference(X), np.maximum(X, X / 2))


def test_old_softmax_spans_all_later_axes():
    result = trtcore.compile(model_of("y = Softmax<axis = 0>(x)", 11), [X]).reference(X)
    np.testing.assert_allclose(result, np.exp(X) / np.exp(X).sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (
            model_of("a = local.Even(x) b = Relu(a) y = local.Odd(b)"),
            [X],
            r"(?s)2 unsupported ops.*Even.*\n    in node 0.*Odd.*node 2",
        ),
        (model_of("y = Relu<tint = 1>(x)"), [X], "tint"),
        (model_of("y = Relu(missing)"), [X], "nothing defines 'missing'"),
        (model_of("y = Relu(x)", 99), [X], "newest opset"),
        (model_of("s = Cast<to = 7>(x) y = Reshape(x, s)"), [X], "comes from data"),
        (model_of("y = Relu(x)"), [X.T], r"float32\['batch', 3\] in the model"),
        (model_of("y = Relu(x)"), [], "no upper limit"),
        (
            model_of("y = local.Again(x)", functions='<domain: "local"> Again (a) => (b) { b = local.Again(a) }'),
            [X],
            "nested more than",
        ),
    ],
)
def test_what_cannot_be_converted_is_refused(model, arguments, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(model, arguments)


@pytest.mark.parametrize("contents", [None, b"", b"not a model", model_of("y = Relu(x)").SerializeToString()[:-20]])
def test_a_bad_file_is_named(tmp_path, contents):
    if contents is not None:
        (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(trtcore.FileError, match=r"bad\.onnx"):
        trtcore.convert(tmp_path / "bad.onnx")


@pytest.mark.parametrize(("length", "size"), [(640, 448), (10, 7), (90, 63), (11, 7)])
def test_a_scaled_size_is_a_float32_product_as_in_onnxruntime(length, size):
    text = f"""<ir_version: 9, opset_import: ["": 18]> scale (float[1, 1, {length}] x) => (float[1, 1, ?] y)
    {{ scales = Constant<value_floats = [1.0, 1.0, 0.7]>() y = Resize<mode = "linear">(x, , scales) }}"""
    assert trtcore.convert(onnx.parser.parse_model(text)).outputs[0].shape == (1, 1, size)


def test_the_released_name_for_padding_is_there():
    assert Pairs([(1, 2)]) == [(1, 2)]


def test_a_graph_ends_at_tensors_of_the_main_graph():
    function = """<domain: "local", opset_import: ["": 18]>
    Twice (a) => (b) { low = Neg(a) inner = Neg(low) b = Add(a, inner) }"""
    body = "low = Relu(x) high = local.Twice(low) lost = local.Unknown(high) y = Neg(lost)"
    graph = trtcore.convert(model_of(body, functions=function), [X])
    results = trtcore.compile(trtcore.end_at(graph, ["high", "low"])).reference(X)
    np.testing.assert_array_equal([results["high"], results["low"]], [2 * np.maximum(X, 0), np.maximum(X, 0)])
    with pytest.raises(trtcore.ConversionError, match="no value named 'inner'"):
        trtcore.end_at(graph, "inner")
    with pytest.raises(trtcore.UnsupportedOpError, match="Unknown"):
        trtcore.compile(trtcore.end_at(graph, "y"))
