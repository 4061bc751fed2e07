"""Kernels that a converter brings: CUDA C++, PTX and cubins."""

import json
import re

import numpy as np
import pytest

import trtcore
from tests.graph_cases.kernels import AXPY, axpy
from trtcore import BuildOptions, Dim, sdk
from trtcore.cli.profiles import read_profile
from trtcore.cost import predict_latency
from trtcore.runtime.gpu import cuda
from trtcore.target.nvrtc import compile_cuda

ROWS = Dim("rows", 1, 4, 40)
SOURCE = """
extern "C" __global__ void squares(const float* x, float* squared, long long count, double shift, bool adds) {
  long long i = blockIdx.x * 32LL + threadIdx.x;
  if (i < count) squared[i] = x[i] * x[i] + (adds ? shift : 0);
}
extern "C" __global__ void row_sums(const float* squared, float* sums, int columns, const int* unused) {
  if (!unused) atomicAdd(sums + blockIdx.x, squared[blockIdx.x * columns + threadIdx.x]);
}
"""
WEIGHT = np.random.default_rng(0).standard_normal((16, 16)).astype(np.float32) / 4


def sums_of_squares(b, x, code=SOURCE, language="cuda"):
    """Two launches, a temporary between them, and an output that starts as zeros."""
    count = x.type.element_count
    squared, sums = sdk.Temporary(4 * count), sdk.Output(x.type.with_shape([x.shape[0], 1]), 0)
    first, second = (sdk.KernelCode(code, name, language) for name in ("squares", "row_sums"))
    launches = [
        first.launch(x, squared, count, 0.5, True, grid=sdk.ceil_divide(count, 32), block=32),
        second.launch(squared, sums, x.shape[1], None, grid=x.shape[0], block=x.shape[1]),
    ]
    return b.kernel("sums of squares", launches, [sums])[0]


def network(has_meaning=False, rows=ROWS):
    b = sdk.Builder()
    x = b.input("x", (rows, 16))
    with b.at(sdk.Location("linear", "first")):
        hidden = b.linear(x, b.weight("weight", WEIGHT))
    with b.at(sdk.Location("axpy", "middle")):
        hidden = axpy(b, hidden, x, has_meaning)
    return b.finish(b.activation("relu", hidden))


def expected_of_network(x):
    return np.maximum(3 * x @ WEIGHT.T + x, 0)


def sample(rows):
    return np.random.default_rng(rows).standard_normal((rows, 16)).astype(np.float32)


def titles(model):
    return [step.title.partition(" (")[0] for step in model.steps.steps]


def test_a_kernel_with_a_meaning_runs_only_on_request():
    assert titles(trtcore.compile(network(True))) == ["engine"]
    model = trtcore.compile(network(True), options=BuildOptions(kernels=True))
    assert titles(model) == ["engine", "axpy", "engine"]
    np.testing.assert_allclose(model.reference(sample(3)), expected_of_network(sample(3)), atol=1e-5)


def test_a_meaning_may_read_what_the_launches_do_not():
    b = sdk.Builder()
    x = b.input("x", (4,))
    doubled, y = b.multiply(x, 2), sdk.Output(x.type, 0)
    launch = AXPY.launch(doubled, y, 3, grid=4, block=1)
    graph = b.finish(b.kernel("axpy", [launch], [y], meaning=lambda: b.multiply(x, 6)))
    np.testing.assert_array_equal(trtcore.evaluate(graph, np.arange(4, dtype=np.float32))[0], [0, 6, 12, 18])


@pytest.mark.parametrize(
    "settings",
    [{}, {"fallback": True}, {"precision": "fp16"}, {"options": BuildOptions(specialise=[{"rows": 2}], kernels=True)}],
)
@pytest.mark.parametrize("lean", [False, True])
def test_a_kernel_with_no_meaning_always_runs_and_is_saved(settings, lean, tmp_path):
    trtcore.save_graph(network(), tmp_path / "graph.trtc")
    trtcore.compile(tmp_path / "graph.trtc", **settings).save(tmp_path / "model.trtc", lean=lean)
    assert titles(trtcore.load(tmp_path / "model.trtc")) == ["engine", "axpy", "engine"]


def test_what_needs_a_meaning_says_so(tmp_path):
    model = trtcore.compile(network())
    for use in (
        lambda: model.reference(sample(2)),
        lambda: trtcore.verify(model, network(), (sample(2),), reference=True),
        lambda: trtcore.export_engine(model, tmp_path / "model.plan"),
    ):
        with pytest.raises(trtcore.TrtcoreError, match=r"axpy.* meaning"):
            use()


def test_calibration_with_no_gpu_needs_a_meaning(no_gpu):
    with pytest.raises(trtcore.TrtcoreError, match="axpy has no meaning"):
        trtcore.compile(network(), precision="int8", calibration=[sample(4)])


def test_a_meaning_is_costed_once_and_its_absence_is_told():
    plain = trtcore.estimate(network(True))
    cut = trtcore.estimate(trtcore.compile(network(True), options=BuildOptions(kernels=True)).graph)
    assert (cut.flops, cut.parameters) == (plain.flops, plain.parameters) == (4 * 16 * (2 * 16 + 3), 256)
    assert cut.by_op()["axpy"].bytes_moved == 3 * 4 * 16 * 4
    assert [each.flops for each in predict_latency(cut).kernels] == [4 * 16 * 2 * 16, 4 * 16 * 2, 4 * 16]
    with pytest.warns(UserWarning, match="cost is unknown: axpy"):
        assert trtcore.estimate(network()).by_op()["axpy"].bytes_moved == 3 * 4 * 16 * 4


def test_a_kernel_with_no_meaning_is_refused_inside_a_branch():
    b = sdk.Builder()
    x = b.input("x", (4,))
    with pytest.raises(sdk.UnsupportedFormError, match="inside a loop or a branch"):
        b.conditional(b.input("flag", (), "bool"), lambda: [axpy(b, x, x, False)], lambda: [x])


def test_a_kernel_on_float64_is_refused():
    b, code = sdk.Builder(), sdk.KernelCode('extern "C" __global__ void f(double* y) {}', "f")
    y = sdk.Output(sdk.TensorType(sdk.DType.FLOAT64, (1,)))
    with pytest.raises(sdk.UnsupportedFormError, match="float64"):
        b.kernel("f", [code.launch(y, grid=1, block=1)], [y])


def test_numbers_take_the_types_of_their_parameters():
    cubin = compile_cuda(SOURCE, cuda.current_architecture() or 86)
    for code in (SOURCE, "cuda"), (cubin, "cubin"):
        b = sdk.Builder()
        kernel = sums_of_squares(b, b.input("x", (ROWS, 16)), *code).producer.op
        kinds = [[each.kind for each in call.arguments] for call in kernel.calls[1:]]
        assert kinds == [["buffer", "buffer", "int64", "float64", "int8"], ["buffer", "buffer", "int32", "null"]]
    assert kernel.oldest_architecture == (cuda.current_architecture() or 86)


SQUARES = sdk.KernelCode(SOURCE, "squares")
ONE = {"grid": 1, "block": 1}
MISTAKES = {
    "has 5 parameters, and is given 2": lambda b, x, y: SQUARES.launch(x, y, **ONE),
    "float16[4], and the code takes a pointer to float32": lambda b, x, y: SQUARES.launch(
        b.cast(x, "float16"), y, 4, 0, 0, **ONE
    ),
    "is an address, and the code takes a number": lambda b, x, y: SQUARES.launch(x, y, x, 0, 0, **ONE),
    "is 4, and the code takes a pointer": lambda b, x, y: SQUARES.launch(x, 4, 4, 0, 0, **ONE),
    "is 4.5, and the code takes no float": lambda b, x, y: SQUARES.launch(x, y, 4.5, 0, 0, **ONE),
    "which an int8 cannot hold": lambda b, x, y: SQUARES.launch(x, y, 4, 0, 300, **ONE),
    "must be a Value, an Output": lambda b, x, y: AXPY.launch(x, y, "3", **ONE),
    "the grid of axpy must be whole": lambda b, x, y: AXPY.launch(x, y, 3, grid=4 / 2, block=1),
    "the grid of axpy must be from 0": lambda b, x, y: AXPY.launch(x, y, 3, grid=(1, 70000), block=1),
    "threads up to 1024": lambda b, x, y: AXPY.launch(x, y, 3, grid=1, block=(64, 64)),
    'identifier "nothing" is undefined': lambda b, x, y: sdk.KernelCode("int a = nothing;", "f").launch(**ONE),
    'declare it extern "C"': lambda b, x, y: sdk.KernelCode("__global__ void f() {}", "f").launch(**ONE),
    "no kernel 'f', only ['axpy']": lambda b, x, y: sdk.KernelCode(AXPY.code, "f", "ptx").launch(**ONE),
    "not a whole cubin": lambda b, x, y: sdk.KernelCode(b"\x7fELF\x02", "f", "cubin").launch(**ONE),
    "a cubin as bytes": lambda b, x, y: sdk.KernelCode(b"", "f"),
    "not the name of a function": lambda b, x, y: sdk.KernelCode(SOURCE, "f); int g("),
    "takes a TensorType": lambda b, x, y: sdk.Output(x),
    "one or more launches": lambda b, x, y: b.kernel("k", AXPY.launch(x, y, 3, **ONE), [y]),
    "the Outputs that its launches take": lambda b, x, y: b.kernel("k", [AXPY.launch(x, x, 3, **ONE)], [y]),
    "meaning's results must have the kernel's types": lambda b, x, y: b.kernel(
        "k", [AXPY.launch(x, y, 3, **ONE)], [y], meaning=lambda: b.cast(x, "int32")
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_at_conversion(message):
    b = sdk.Builder()
    x = b.input("x", (4,))
    with pytest.raises(sdk.GraphError, match=re.escape(message)):
        MISTAKES[message](b, x, sdk.Output(x.type))


def test_the_commands_show_each_step(command, tmp_path):
    graph, model, page = (tmp_path / name for name in ("graph.trtc", "model.trtc", "page.html"))
    trtcore.save_graph(network(True), graph)
    line = "2. axpy in middle: the model's own kernel"
    assert "Steps" not in command("convert", graph, "-o", model).out + command("inspect", model).out
    assert "axpy runs between engines only with --kernels" in command("inspect", graph).out
    assert command("convert", graph, "-o", model, "--tune-seconds", 5).code == 2
    assert line in command("convert", graph, "-o", model, "--kernels").out
    shown = command("inspect", model, "--html", page).out
    assert line in shown
    assert "Every op converts" in shown
    assert "<li>axpy in middle: the model&#x27;s own kernel</li>" in page.read_text()
    assert json.loads(command("inspect", model, "--json").out)["steps"][1]["layer"] == "middle"


@pytest.mark.parametrize("has_meaning", [False, True])
@pytest.mark.filterwarnings("ignore:the totals leave out")
def test_the_time_of_a_step_is_matched_to_its_layer(has_meaning, tmp_path):
    (tmp_path / "profile.json").write_text('[{"name": "middle: axpy (step 2)", "averageMs": 2}]')
    ((kernel, seconds),) = read_profile(
        tmp_path / "profile.json", predict_latency(trtcore.estimate(network(has_meaning)))
    ).items()
    assert seconds == 2e-3
    assert "middle" in {each.node.location.layer for each in kernel.ops}


@pytest.mark.gpu
@pytest.mark.parametrize("language", ["cuda", "cubin"])
def test_launches_share_a_temporary_and_start_from_zeros(language, tmp_path):
    b = sdk.Builder()
    code = SOURCE if language == "cuda" else compile_cuda(SOURCE, cuda.current_architecture())
    graph = b.finish(b.add(sums_of_squares(b, b.add(b.input("x", (ROWS, 16)), 1), code, language), 2))
    trtcore.compile(graph, options=BuildOptions(specialise=[{"rows": 7}])).save(tmp_path / "model.trtc", lean=True)
    model = trtcore.load(tmp_path / "model.trtc")
    for rows in (1, 7, 40):
        for x in (sample(rows) * scale for scale in (1, 2, 3)):  # enqueued, captured and replayed
            np.testing.assert_allclose(model(x), ((x + 1) ** 2 + 0.5).sum(1, keepdims=True) + 2, rtol=1e-5)
        assert (x.shape,) in model.captured_shapes


@pytest.mark.gpu
def test_ptx_updates_a_copy_and_is_calibrated_on_the_gpu():
    model, x = trtcore.compile(network(), options=BuildOptions(tf32=False)), sample(5)
    for _ in range(3):
        np.testing.assert_allclose(model(x), expected_of_network(x), atol=1e-4)
    half = trtcore.compile(network(), precision="fp16", calibration=[x])
    assert half.scales.largest["middle kernel #0"] == pytest.approx(np.abs(3 * x @ WEIGHT.T + x).max(), rel=1e-2)
    np.testing.assert_allclose(half(x), expected_of_network(x), atol=5e-2)


@pytest.mark.gpu
def test_bench_times_each_step(command, tmp_path):
    model, profile = tmp_path / "model.trtc", tmp_path / "profile.json"
    trtcore.compile(network()).save(model)
    report = json.loads(command("bench", model, "--profile", profile, "--json").out)
    assert len(report["steps"]) == len(report["step_seconds"]) == 3
    times = {each["name"]: each["averageMs"] for each in json.loads(profile.read_text())}
    assert 0 < times["middle: axpy (step 2)"] < 10
    assert command("inspect", model, "--html", tmp_path / "page.html", "--profile", profile).code == 0
