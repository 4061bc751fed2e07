"""Torch ops that bring kernels: through a converter, or in Triton."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import trtcore
from tests.graph_cases.kernels import axpy
from tests.plugin_support import examples, run_example
from tests.support import labels
from tests.torch_frontend.models import Function
from trtcore import BuildOptions, ops, sdk
from trtcore.ir.launches import Launch
from trtcore.sdk.kernel_targets import importing_for

DYNAMIC = [{0: trtcore.Dim("rows", max=300)}]
CASES = ("scalars", "a transposed operand", "in place", "zeros, strides and an offset", "a matmul", "several launches")
converters = sdk.ConverterRegistry()


@sdk.hookimpl
def trtcore_converters(frontend):
    return converters if frontend == "torch" else None


@pytest.fixture
def with_converters(install):
    install(own_ops=f"from {__name__} import trtcore_converters")


@pytest.fixture
def own():
    pytest.importorskip("triton")
    from tests.kernels import triton_ops

    return triton_ops


@torch.library.custom_op("own::add_thrice", mutates_args=("total",))
def add_thrice(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(3 * x)


@converters.register("own.add_thrice")
def add_thrice_converter(b, total, x):
    return b.reshape(axpy(b, b.flatten(x), b.flatten(total), has_meaning=False), total.shape)


converters.register("own.scale")(lambda b, x, factor, negate: b.multiply(x, -factor if negate else factor))


def kernels_in(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, ops.Kernel)]


def launch_of(function, dynamic=DYNAMIC, shape=(5, 64), **settings):
    model = trtcore.compile(Function(function), (torch.randn(shape),), dynamic=dynamic, **settings)
    (launch,) = (call for kernel in kernels_in(model.graph) for call in kernel.calls if isinstance(call, Launch))
    return launch


def test_the_cuda_tutorial(install, place):
    install(mylib_trtcore=examples("docs/own-kernels.md")[1])
    module = run_example(examples("docs/custom-ops.md")[0])["Model"]()
    model = trtcore.compile(module, (torch.randn(4, 100),), dynamic=DYNAMIC)
    assert model.steps.steps[0].title == "soft_clip"
    for x in (torch.randn(rows, 100, device=place.device) for rows in (1, 7)):
        assert_close(place.run(model)(x), module(x))


def test_a_kernel_may_update_an_argument(with_converters, place):
    total, x = torch.randn(2, 5, 8, device=place.device)
    module = Function(lambda total, x: (add_thrice(total, x.sin()), total + 1)[1])
    model = trtcore.compile(module, (total.clone(), x.clone()), dynamic=DYNAMIC * 2)
    total, x = total.clone(), x.clone()
    for _ in range(3):
        expected = total + 3 * x.sin()
        assert_close(place.run(model)(total, x), expected + 1)
        assert_close(total, expected)


def test_a_kernel_runs_beside_an_op_that_falls_back(with_converters, place):
    def function(x):
        total = torch.special.bessel_j0(x)
        add_thrice(total, x)
        return total

    x = torch.randn(5, 8, device=place.device)
    model = trtcore.compile(Function(function), (x,), dynamic=DYNAMIC, fallback=True)
    assert "axpy" in [step.title for step in model.steps.steps]
    assert_close(place.run(model)(x[:3]), function(x[:3]))


def test_the_triton_tutorial(own, tmp_path, monkeypatch):
    """Triton reads a kernel's source from its file."""
    (tmp_path / "tutorial.py").write_text(examples("docs/own-kernels.md")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    model = __import__("tutorial").model
    assert [step.title for step in model.steps.steps] == ["engine", "square_kernel", "engine"]
    assert trtcore.load("model.trtc").steps == model.steps


@pytest.mark.parametrize("name", CASES)
def test_a_triton_op_is_built_and_saved_with_no_converter(own, name, tmp_path):
    model = trtcore.compile(Function(own.CASES[name][0]), (torch.randn(5, 64),), dynamic=DYNAMIC)
    model.save(tmp_path / "model.trtc")
    loaded = trtcore.load(tmp_path / "model.trtc")
    assert kernels_in(loaded.graph) == kernels_in(model.graph) != []


def test_a_converter_wins_over_triton(own, with_converters):
    assert labels(trtcore.convert(Function(lambda x: own.scale(x, 2.0)), (torch.randn(4),))) == ["multiply"]


def test_strides_and_offsets_are_those_of_contiguous_operands(own):
    launch = launch_of(lambda x: own.column_sums(x.t()), None)
    assert [(each.value, each.offset) for each in launch.arguments[:4]] == [(0, 4), (1, 0), (5, 0), (4, 0)]


def test_only_what_a_triton_kernel_writes_is_an_output(own):
    (kernel,) = kernels_in(trtcore.convert(Function(own.CASES["a matmul"][0]), (torch.randn(5, 64),)))
    assert (len(kernel.calls), len(kernel.takes), len(kernel.gives)) == (1, 2, 1)


@pytest.mark.parametrize(("name", "written"), [("for", "a"), ("while", "ab"), ("branch", "ab"), ("address", "xab")])
def test_writes_are_followed_through_loops_branches_and_casts(own, name, written):
    b = sdk.Builder()
    memories = {each: sdk.Memory(b.input(each, (8,))) for each in "xab"}
    found = sdk.triton_kernel(b, getattr(own, f"{name}_kernel"), {**memories, "n": 3}, [(1,)])
    assert set(found) == {memories[each] for each in written}


@pytest.mark.parametrize(("width", "is_vectorised"), [(64, True), (4, False)])
def test_divisibility_must_hold_over_the_whole_range(own, width, is_vectorised):
    launch = launch_of(lambda x: own.scale(x, 2.0), shape=(16, width))
    assert ("ld.global.v" in launch.code) == is_vectorised


def test_there_is_old_ptx_for_all_and_a_cubin_for_each_named_gpu(own):
    launch = launch_of(lambda x: own.scale(x, 2.0), options=BuildOptions(gpus=["sm86", "sm120"]))
    assert ".version 8.0\n.target sm_80\n" in launch.code
    assert [launch.on(each).language for each in (86, 89, 120)] == ["cubin", "ptx", "cubin"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("tests_a_size", r"assumes Ne\(\w+, 1\), where \w+ is rows"),
        ("divides_by_a_size", "a float computed from dynamic sizes"),
        ("calls_bessel", "its Python calls aten.special_bessel_j0"),
        ("writes_a_view", "writes into a view"),
        ("views_the_bits", "its Python calls aten.view.dtype"),
        ("in_a_branch", "inside a loop or a branch"),
    ],
)
def test_what_cannot_be_compiled_is_refused_and_falls_back(own, name, reason):
    module, x = Function(lambda x: getattr(own, name)(x)), torch.randn(5, 64)
    with pytest.raises(trtcore.UnsupportedOpError, match=reason):
        trtcore.compile(module, (x,), dynamic=DYNAMIC)
    assert not trtcore.partition(module, (x,), dynamic=DYNAMIC).is_whole


def test_a_model_that_treats_size_one_apart_is_still_caught(own):
    module = Function(lambda x: own.scale(x + 1 if x.shape[0] == 1 else x, 2.0))
    with pytest.raises(trtcore.ConversionError, match="rows"):
        trtcore.convert(module, (torch.randn(5, 64),), dynamic=DYNAMIC)


def test_the_reference_says_why_it_cannot_run_triton(own, no_gpu):
    model = trtcore.compile(Function(lambda x: own.scale(x, 2.0)), (x := torch.randn(4),), precision="fp16")
    with pytest.raises(sdk.UnsupportedFormError, match="torch cannot run the op in its place here"):
        model.reference(x)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_triton_op_gives_what_torch_does(own, name):
    function, plain = own.CASES[name]
    example = torch.randn(5, 64, device="cuda" if name in ("scalars", "several launches") else "cpu")
    model = trtcore.compile(Function(function), (example,), dynamic=DYNAMIC)
    tolerance = {"rtol": 2e-3, "atol": 2e-3} if name == "a matmul" else {"rtol": 1e-4, "atol": 1e-4}
    for rows in (1, 67, 300):
        for x in torch.randn(3, rows, 64, device="cuda"):  # enqueued, captured and replayed
            assert_close(model(x), plain(x), check_stride=False, **tolerance)


@pytest.mark.gpu
def test_triton_s_ptx_runs_with_neither_torch_nor_triton(own, tmp_path):
    """It has no cubin for a GPU later than sm80."""
    function, plain = own.CASES["a matmul"]
    x = torch.randn(70, 64)
    with importing_for(["sm80"]):
        graph = trtcore.convert(Function(function), (x,), dynamic=DYNAMIC)
    trtcore.compile(graph).save(tmp_path / "model.trtc", lean=True)
    np.save(tmp_path / "x.npy", x.numpy())
    script = (
        "import sys, numpy, trtcore; folder = sys.argv[1];"
        "numpy.save(f'{folder}/y.npy', trtcore.load(f'{folder}/model.trtc')(numpy.load(f'{folder}/x.npy')));"
        "assert not {'torch', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), plain(x), rtol=2e-3, atol=2e-3)
