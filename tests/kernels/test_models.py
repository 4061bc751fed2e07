"""A model with kernels is a model like any other."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import trtcore
from tests.core.programs import dilated_pool
from tests.differential.draws import Draws
from tests.kernels.cases import CASES, Case, depthwise, linear, residual
from tests.kernels.test_cases import assert_close
from tests.support import graph_of, labels
from trtcore.compiler import final_graphs
from trtcore.compiler.rebuilding import Rebuilder
from trtcore.passes.kernels.support import KernelSupport
from trtcore.runtime import dispatch
from trtcore.storage.plan import Plan

pytestmark = pytest.mark.usefixtures("everywhere")
SMALL = Case(residual(depthwise((3, 3), "relu", padding=1)), (2, 16, 9, 9), ())
X = Draws(1).normal(*SMALL.shape)


def compiled(case=SMALL, fallback=False, **options):
    options = trtcore.BuildOptions(**{"kernels": True} | options)
    return trtcore.compile(case.graph(), precision="fp16", fallback=fallback, options=options)


def kinds(model):
    return [step.title.split()[0] for step in model.steps.steps]


def test_the_default_is_one_plain_plan():
    model = compiled(kernels=False)
    assert (kinds(model), len(model.plans), model.steps.notes) == (["engine"], 1, ())


def test_the_report_says_why():
    assert "2. depthwise convolution + relu: faster than TensorRT's" in str(compiled().steps)


def test_an_image_crosses_each_cut_channels_last_and_once():
    chain = compiled().contents().plan
    assert [each.shape for each in chain.inner] == [(2, 9, 9, 16)] * 2
    assert [each.shape for each in chain.plans[1].interface.inputs] == [SMALL.shape] * 2  # as TensorRT's HWC8


def test_a_transformer_needs_no_engine_between_its_kernels(with_libraries):
    assert kinds(compiled(CASES["encoder"])).count("engine") <= 3  # the mask, and the casts at each end


def test_export_gives_the_plain_plan(tmp_path):
    compiled().save(tmp_path / "model.trtc")
    trtcore.export_engine(trtcore.load(tmp_path / "model.trtc"), tmp_path / "model.plan")
    (plain,) = compiled(kernels=False).plans
    assert len((tmp_path / "model.plan").read_bytes()) == len(plain)
    compiled().save(tmp_path / "lean.trtc", lean=True)
    with pytest.raises(trtcore.FileError, match="lean=True leaves out"):
        trtcore.export_engine(trtcore.load(tmp_path / "lean.trtc"), tmp_path / "model.plan")


def test_it_pickles_and_compiles_again(place, tmp_path):
    expected = trtcore.evaluate(SMALL.graph(), X)
    assert_close(place.run(pickle.loads(pickle.dumps(compiled())))(X), expected, 3e-3)
    compiled().save(tmp_path / "model.trtc")
    again = trtcore.compile(tmp_path / "model.trtc")
    assert kinds(again) == ["engine"]
    assert_close(place.run(again)(X), expected, 3e-3)


def test_a_missing_library_leaves_the_layer_to_tensorrt(monkeypatch):
    support = KernelSupport(None, lambda library: "cuDNN is missing" if library == "cuDNN" else None)
    monkeypatch.setattr(final_graphs, "kernel_support", lambda options: support)
    model = compiled(CASES["encoder"], check=False)
    assert "cuDNN" not in kinds(model)
    assert "cuBLASLt" in kinds(model)
    assert model.steps.notes == ("TensorRT keeps the attention: cuDNN is missing",)


def test_an_older_gpu_gets_tensorrts_kernels():
    model = compiled(gpus=["sm75", "sm86"])
    assert kinds(model) == ["engine"]
    assert "needs sm80 or later, and the model is for sm75" in str(model.steps)


def test_a_model_is_built_again_where_a_library_is_missing(monkeypatch):
    saved = compiled().contents()
    monkeypatch.setattr(final_graphs, "kernel_support", lambda options: KernelSupport(None, lambda library: "missing"))
    assert isinstance(Rebuilder(saved.graph, saved.recipe, saved.options, None)(None), Plan)


def test_a_model_that_branches_stays_one_engine():
    def build(b, x):
        y = b.cast(SMALL.build(b, Draws(0), x), "float32")
        return b.conditional(b.greater(b.reduce("sum", x), 0), lambda: [y], lambda: [b.add(y, 1)])

    model = trtcore.compile(
        graph_of(build, x=SMALL.shape), precision="fp16", options=trtcore.BuildOptions(kernels=True)
    )
    assert kinds(model) == ["engine"]
    assert "branches on its data" in str(model.steps)


def test_attention_of_dynamic_shape_stands_aside_but_in_a_static_engine(with_libraries):
    case = Case(CASES["attention"].build, (1, trtcore.Dim("length", 8, 64, 128), 320), ())
    saved = compiled(case, specialise=[{"length": 96}], check=False).contents()
    routines = ({str(call) for call in chain.calls} for chain in (saved.plan, *saved.statics))
    assert list(routines) == [{"cublaslt.matmul"}, {"cublaslt.matmul", "cudnn.attention"}]


def test_kernels_run_beside_steps_on_the_host(place, tmp_path):
    def build(b, draws, x):
        y = SMALL.build(b, draws, x)
        count = b.reduce("sum", dilated_pool(b, b.reshape(x, (1, 1, -1))))
        return SMALL.build(b, draws, b.add(y, b.multiply(count, 1e-4)))

    case = Case(build, SMALL.shape, ())
    compiled(case, fallback=True).save(tmp_path / "model.trtc")
    model = trtcore.load(tmp_path / "model.trtc")
    assert kinds(model).count("depthwise") == 2
    assert_close(place.run(model)(X), trtcore.evaluate(case.graph(), X), 3e-3)


def test_refit_is_for_plain_engines():
    with pytest.raises(trtcore.ConversionError, match="leave out kernels=True"):
        trtcore.BuildOptions(kernels=True, refittable=True)


@pytest.mark.gpu
def test_a_lean_file_runs_with_no_framework(tmp_path):
    case = CASES["decoder"]
    compiled(case).save(tmp_path / "model.trtc", lean=True)
    (x,) = case.inputs(graph := case.graph())
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys, numpy, trtcore; sys.modules.update(torch=None, cupy=None, jax=None, triton=None);"
        "numpy.save('y.npy', trtcore.load('model.trtc')(numpy.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), trtcore.evaluate(graph, x), 3e-3)


@pytest.mark.gpu
def test_it_binds_and_joins_the_callers_cuda_graph():
    torch = pytest.importorskip("torch")
    case = CASES["encoder"]
    model, (array,) = compiled(case), case.inputs(graph := case.graph())
    x = torch.zeros(array.shape, device="cuda")
    bound, outer = model.bind(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(outer):
        captured = model(x)
    x.copy_(torch.from_numpy(array))
    outer.replay()
    for result in (bound(), captured):
        assert_close(result.cpu().numpy(), trtcore.evaluate(graph, array), 3e-3)


@pytest.mark.gpu
def test_a_hot_shape_gets_kernels_too():
    case = Case(CASES["attention"].build, (1, trtcore.Dim("length", 8, 64, 128), 320), ())
    model, x = compiled(case), Draws(1).normal(1, 96, 320)
    for _ in range(dispatch.HOT_CALLS + 1):
        model(x)
    model.wait_for_builds()
    assert "cudnn.attention" in map(str, model.contents().statics[0].calls)
    assert_close(model(x), trtcore.evaluate(case.graph(), x), 3e-3)


@pytest.mark.gpu
def test_a_saved_model_does_without_a_library_that_is_missing_when_it_loads(monkeypatch):
    model = pickle.loads(pickle.dumps(compiled()))
    monkeypatch.setattr(dispatch, "problem_with", lambda library: "it is missing")
    monkeypatch.setattr(final_graphs, "kernel_support", lambda options: KernelSupport(None, lambda library: "missing"))
    with pytest.warns(UserWarning, match="built again without those"):
        assert_close(model(X), trtcore.evaluate(SMALL.graph(), X), 3e-3)
    assert kinds(model) == ["engine"]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer, of the CUDA toolkit")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_kernels_stay_in_their_buffers_and_do_not_race(tool):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    run = subprocess.run([*command, sys.executable, "-m", "tests.kernels.sanitised"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    assert {"depthwise", "group_norm_moments", "group_norm", "row_norm", "pointwise"} <= set(run.stdout.split())
    assert {"gemv", "unpack", "cache_write", "attend", "join_splits"} <= set(run.stdout.split())


def test_a_patch_embedding_stays_in_half_beside_fp8_matmuls(with_libraries):
    def build(b, draws, x):
        patches = b.conv(x, draws.weights(64, 3, 4, 4), strides=4)
        return linear(b, draws, b.move_axis(b.flatten(patches, 2), 1, 2), 64)

    case = Case(build, (2, 3, 32, 32), ())
    (x,), graph = case.inputs(case.graph()), case.graph()
    options = trtcore.BuildOptions(kernels=True, check=False)
    model = trtcore.compile(graph, precision="fp8", calibration=case.scales(graph), options=options)
    assert "cuBLASLt fp8 matmul" in str(model.steps)
    assert not {"conv", "quantize_dequantize"} & set(labels(model.graph))
    assert_close(model.reference(x), trtcore.evaluate(graph, x), 0.1)


@pytest.mark.parametrize(("rows", "kernels", "form"), [(8, False, "erf"), (1 << 14, False, "tanh"), (8, True, "tanh")])
def test_gelu_is_by_tanh_only_where_that_pays(rows, kernels, form):
    case = Case(lambda b, draws, x: b.activation("gelu_erf", linear(b, draws, x, 64)), (rows, 8), ())
    model, (x,) = compiled(case, kernels=kernels), case.inputs(case.graph())
    assert f"gelu_{form}" in labels(model.graph)
    assert_close(model.reference(x), trtcore.evaluate(case.graph(), x), 1e-3)
