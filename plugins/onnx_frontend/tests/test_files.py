"""Weights in other files, the model's own names, and what errors advise."""

import importlib.util
import json
import shlex

import numpy as np
import onnx
import pytest
from against_runtime import model_from, normal

import trtcore
from trtcore.cli import main

WEIGHT, X = normal(4, 4), normal(2, 4)
TWO_OUTPUTS = model_from(
    "(float[batch, 4] a, float[batch, 4] b) => (float[] logits, float[] hidden) { logits = Add(a, b) hidden = Relu(a) }"
)


def saved_apart(folder, location="m.onnx_data"):
    folder.mkdir(parents=True)
    model = model_from("(float[2, 4] x) => (float[] y) { y = MatMul(x, w) }", w=WEIGHT)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, size_threshold=0, location="m.onnx_data")
    model.graph.initializer[0].external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def hide_onnxruntime(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "onnxruntime" else find_spec(name, *rest)
    )


@pytest.mark.parametrize("has_runtime", [True, False])
def test_weights_behind_links_as_in_the_hugging_face_cache(tmp_path, monkeypatch, has_runtime):
    path = saved_apart(tmp_path / "snapshots" / "main")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(number))
        file.symlink_to(f"../../blobs/{number}")
    if not has_runtime:
        hide_onnxruntime(monkeypatch)
    model = trtcore.compile(path)
    np.testing.assert_allclose(model.reference(X), X @ WEIGHT, 1e-5)
    assert trtcore.verify(model, path, [X]).ok


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../other", "outside its folder"),
        ("link", "outside its folder"),
        ("lost", "no such file"),
        ("short", "too short"),
    ],
)
def test_weights_that_are_elsewhere_or_cut_short_are_refused(tmp_path, location, message):
    path = saved_apart(tmp_path / "model", location)
    (tmp_path / "other").write_bytes(WEIGHT.tobytes())
    path.with_name("link").symlink_to(tmp_path / "other")
    path.with_name("short").write_bytes(b"1234")
    with pytest.raises(trtcore.FileError, match=message):
        trtcore.convert(path)


def test_a_model_of_over_2_gb_is_imported_without_reading_it(tmp_path):
    rows, model = 3 << 26, model_from("(int64[2] ids) => (float[] y) { y = Gather(table, ids) }")
    table = model.graph.initializer.add(
        name="table", dims=[rows, 4], data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    table.external_data.add(key="location", value="data")
    with (tmp_path / "data").open("wb") as file:
        file.seek(16 * (rows - 4))  # a sparse file
        file.write(WEIGHT.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (result,) = trtcore.evaluate(trtcore.convert(tmp_path / "m.onnx"), np.array([rows - 1, 0]))
    np.testing.assert_array_equal(result, [WEIGHT[-1], np.zeros(4)])


def test_verify_uses_onnxruntime_where_onnx_s_evaluator_is_wrong(monkeypatch):
    source = model_from("(float[2, 2, 2] x) => (float[] y) { y = LogSoftmax<axis = 1>(x) }", 11)
    model, x = trtcore.compile(source), normal(2, 2, 2)
    assert trtcore.verify(model, source, [x]).ok
    hide_onnxruntime(monkeypatch)
    fused = model_from("(float[2, 4] x) => (float[] y) { y = ms.FastGelu(x) }")
    with pytest.raises(trtcore.ConversionError, match="install onnxruntime"):
        trtcore.verify(trtcore.compile(fused), fused, [X])


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture
def two_outputs(tmp_path):
    onnx.save(TWO_OUTPUTS, tmp_path / "my model.onnx")
    return tmp_path / "my model.onnx"


@pytest.mark.parametrize(
    ("flags", "dims"),
    [
        (["-i", "a:1..8x4"], ["batch"]),
        (["-i", "b:1..8x4", "-i", "a:1..8x4"], ["batch"]),
        (["--minShapes", "b:1x4", "--maxShapes", "b:8x4"], ["batch"]),
        (["-i", "a:1..8x4", "-i", "b:2..9x4"], ["batch", "b_0"]),
        (["-i", "a:[rows=1..8]x4"], ["rows"]),
        (["-i", "a:3x4"], []),
    ],
)
def test_axes_of_one_name_are_one_dim(two_outputs, flags, dims):
    assert not command("convert", two_outputs, "-o", two_outputs.with_suffix(".trtc"), "--graph-only", *flags)
    assert [dim.name for dim in trtcore.load_graph(two_outputs.with_suffix(".trtc")).interface.dim_sources] == dims


def test_outputs_have_their_own_names_and_still_their_numbers(two_outputs, tmp_path, capsys):
    model = trtcore.compile(two_outputs, dynamic={"a": {0: trtcore.Dim("n", max=8)}})
    assert [port.name for port in model.interface.signature.outputs] == ["logits", "hidden"]
    assert isinstance(model.reference(X, X), list)
    model.save(tmp_path / "m.trtc")
    assert not command("run", tmp_path / "m.trtc", "--reference", "-o", tmp_path / "out.npz", "--json")
    assert set(json.loads(capsys.readouterr().out)["outputs"]) == {"logits", "hidden", "output.0", "output.1"}
    with np.load(tmp_path / "out.npz") as results:
        np.testing.assert_array_equal(
            [results["logits"], results["hidden"]], [results["output.0"], results["output.1"]]
        )
    assert not command("export", tmp_path / "m.trtc", "--engine", tmp_path / "m.plan", "--numbered-outputs")
    assert b"output.1" in (tmp_path / "m.plan").read_bytes()


@pytest.mark.filterwarnings("ignore:Triton's TensorRT backend")
def test_a_new_version_in_triton_keeps_the_names_that_its_clients_use(tmp_path):
    model = trtcore.compile(TWO_OUTPUTS, [X])
    assert '"hidden"' in (trtcore.export_triton(model, tmp_path, "named") / "config.pbtxt").read_text()
    folder = trtcore.export_triton(model, tmp_path, "numbered", numbered_outputs=True)
    trtcore.export_triton(model, tmp_path, "numbered", 2)
    assert '"output.1"' in (folder / "config.pbtxt").read_text()
    assert b"output.1" in (folder / "2" / "model.plan").read_bytes()
    assert b"output.1" not in (tmp_path / "named" / "1" / "model.plan").read_bytes()


def test_the_advised_command_works_as_it_is_printed(tmp_path, capsys):
    text = """(int64[batch, new] ids, float[batch, past_length, 4] past, float[batch, total, 1] mask, bool[1] cached)
    => (float[] y) { shape = Shape<start = 1>(ids) zero = Constant<value_ints = [0]>()
    first = Slice(places, zero, shape)
    words = Gather(table, ids) x = Add(words, first) all = Concat<axis = 1>(past, x) y = Mul(all, mask) }"""
    model = model_from(text, table=WEIGHT, places=normal(77, 4))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past_length + new"
    onnx.save(model, tmp_path / "my model.onnx")
    assert (
        command("convert", tmp_path / "my model.onnx", "-o", tmp_path / "m.trtc", "--no-tf32", "-i", "cached=true") == 1
    )
    advised = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert "ids:[batch=1..8]x[new=1..77]" in advised
    assert not command(*advised[1:])
    built = trtcore.load(tmp_path / "m.trtc")
    assert not built.options.tf32
    assert built.reference(np.zeros((1, 3), int), normal(1, 0, 4), normal(1, 3, 1), True).shape == (1, 3, 4)


def refusal(body, **settings):
    with pytest.raises(trtcore.UnsupportedOpError) as caught:
        trtcore.compile(model_from(f"(float[2, 4] x) => (float[] y) {body}", 26, axis=np.int64(0)), **settings)
    return caught.value


def test_ops_after_a_refused_one_are_tried_and_counted():
    error = refusal("""<float[2, 4] d> { a = CumProd(x, axis) b = Relu<tint = 1>(a) c = CumProd(b, axis)
    d = ms.Unknown(c) e = Relu<tint = 1>(d) y = CumProd(e, axis) }""")
    assert {op.name: op.count for op in error.ops} == {"CumProd": 3, "Relu": 2, "Unknown": 1}
    assert "not tried" not in str(error)
    assert "2 later ops were not tried" in str(refusal("{ a = ms.Unknown(x) b = Relu(a) y = Neg(b) }"))


def test_fallback_is_advised_only_where_it_is_off_and_would_help():
    assert "fallback=True" in str(refusal("{ y = CumProd(x, axis) }"))
    assert "fallback" not in str(refusal("{ y = ms.Unknown(x) }"))
    assert "fallback" not in str(refusal("{ a = CumProd(x, axis) y = ms.Unknown(a) }", fallback=True))


def test_no_one_is_told_to_give_up_the_only_input():
    assert "initializers" not in str(refusal("{ s = Cast<to = 7>(x) y = Reshape(x, s) }"))
    with pytest.raises(trtcore.UnsupportedOpError, match=r"make initializers of the inputs \['s'\]"):
        trtcore.compile(model_from("(float[2, 4] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }"))
