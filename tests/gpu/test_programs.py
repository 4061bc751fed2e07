"""Models of several steps, on the GPU."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from cuda.bindings import driver

import trtcore
from tests.core.programs import (
    LAYERS,
    ROWS,
    assert_close,
    cut_at_each,
    exact,
    masking_graph,
    masking_result,
    pooling_graph,
    pooling_result,
    stack_graph,
    stack_result,
    with_fallback,
)
from tests.support import graph_of, normal
from tests.torch_frontend.models import Function
from trtcore.api.model import model_of
from trtcore.runtime.dispatch import HOT_CALLS
from trtcore.runtime.executor import Executor

pytestmark = pytest.mark.gpu


def on_gpu(array):
    return torch.tensor(array, device="cuda")


@pytest.fixture
def launches(monkeypatch):
    """What has been queued: "graph" for each replay of a CUDA graph, and "enqueue" for each plain launch."""
    seen, replay, enqueue = [], driver.cuGraphLaunch, Executor.enqueue
    monkeypatch.setattr(driver, "cuGraphLaunch", lambda *arguments: seen.append("graph") or replay(*arguments))
    monkeypatch.setattr(Executor, "enqueue", lambda *arguments: seen.append("enqueue") or enqueue(*arguments))
    return seen


@pytest.mark.parametrize("lean", [False, True])
def test_two_engines_around_a_host_step_load_with_no_framework(lean, tmp_path):
    model, x = with_fallback(pooling_graph()), normal(3, 16)
    assert [part.in_engine for part in model.partition.parts] == [True, False, True]
    model.save(tmp_path / "m.trtc", lean=lean)
    np.save(tmp_path / "x.npy", x)
    script = """import sys, numpy as np, trtcore
model, x = trtcore.load(sys.argv[1] + "/m.trtc"), np.load(sys.argv[1] + "/x.npy")
np.save(sys.argv[1] + "/y.npy", [model(x * gain) for gain in (1, 2, 3)])
assert len(model.captured_shapes) == 2 and not {"torch", "paddle", "onnx"} & sys.modules.keys()"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert_close(np.load(tmp_path / "y.npy"), np.stack([pooling_result(x * gain) for gain in (1, 2, 3)]))


@pytest.mark.parametrize("depth", [2, 4])
def test_engines_in_a_row_replay_as_one_cuda_graph(depth, launches):
    model = cut_at_each("sin", stack_graph(depth))
    assert len(model.plans) == depth
    for seed, rows in enumerate((3, 8, 1, 3, 8, 3)):
        x = normal(rows, 16, seed=seed)
        assert_close(model(on_gpu(x)), stack_result(x, depth))
    for make in (on_gpu, np.array):
        launches.clear()
        assert_close(model(make(x := normal(3, 16, seed=9))), stack_result(x, depth))
        assert launches == ["graph"]


def test_engines_in_a_row_with_no_cuda_graphs():
    model = cut_at_each("sin", stack_graph(4), cuda_graphs=False)
    for seed, rows in enumerate((3, 3, 3, 8, 1, 1)):
        x = normal(rows, 16, seed=seed)
        assert_close(model(on_gpu(x)), stack_result(x, 4))


def test_engines_in_a_row_share_their_scratch_memory():
    """Each has large inner tensors, and convolutions that must be primed for a small image."""
    torch.manual_seed(0)
    first, second = (
        torch.nn.Sequential(torch.nn.Conv2d(8, width, 3, padding=1), torch.nn.Conv2d(width, 8, 3, padding=1))
        for width in (64, 32)
    )
    module, side = torch.nn.Sequential(first, Function(torch.sin), second), trtcore.Dim("side", 2, 32, 64)
    model = cut_at_each("sin", trtcore.convert(module, (torch.randn(2, 8, 32, 32),), dynamic=[{2: side}]))
    assert len(model.plans) == 2
    for height in (2, 64, 64, 64, 9, 2, 2):
        x = torch.randn(2, 8, height, 32)
        assert_close(model(x.cuda()), module(x).detach().numpy())


def test_engines_in_a_row_bind_and_join_the_caller_s_cuda_graph(launches):
    model, x = cut_at_each("sin", stack_graph(3)), on_gpu(normal(4, 16))
    run, graph = model.bind(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(x)
    for seed in (1, 2):
        x.copy_(on_gpu(new := normal(4, 16, seed=seed)))
        graph.replay()
        launches.clear()
        assert_close(run(), stack_result(new, 3))
        assert launches == ["graph"]
        assert_close(result, stack_result(new, 3))


def test_engines_in_a_row_after_a_host_step(launches):
    model = cut_at_each("sin", pooling_graph(2), specialise=[{"rows": 2}])
    for seed, rows in enumerate((2, 5, 2, 5, 2)):
        launches.clear()
        x = normal(rows, 16, seed=seed)
        assert_close(model(on_gpu(x)), pooling_result(x, 2))
    assert launches == ["graph", "graph"]


@pytest.mark.parametrize("is_row", [False, True], ids=["around a host step", "in a row"])
def test_a_program_s_hot_shape_gets_static_engines_that_are_saved(is_row, tmp_path):
    model = cut_at_each("sin", stack_graph(2)) if is_row else with_fallback(pooling_graph())
    x = normal(3, 16)
    for _ in range(HOT_CALLS):
        model(x)
    model.wait_for_builds()
    model.save(tmp_path / "m.trtc")
    for each in (model, trtcore.load(tmp_path / "m.trtc")):
        assert each.specialised_shapes == [((3, 16),)] + [((3, 1, 4000),)] * (not is_row)
        for _ in range(3):
            assert_close(each(x), stack_result(x, 2) if is_row else pooling_result(x))


def test_a_program_of_another_release_is_built_again():
    saved, x = cut_at_each("sin", pooling_graph(1)).contents(), normal(3, 16)
    engines = tuple(
        dataclasses.replace(each, plan=dataclasses.replace(each.plan, data=b"x", tensorrt_release="TensorRT-RTX 0.9"))
        for each in saved.engines
    )
    model = model_of(dataclasses.replace(saved, engines=engines))
    with pytest.warns(UserWarning, match="so it is built again"):
        assert_close(model(x), pooling_result(x, 1))
    assert b"x" not in model.plans


def test_a_lean_program_with_a_size_from_data(tmp_path):
    with_fallback(masking_graph()).save(tmp_path / "m.trtc", lean=True)
    model = trtcore.load(tmp_path / "m.trtc")
    for x in (normal(8, 16), np.zeros((3, 16), np.float32), normal(5, 16, seed=1)):
        assert_close(model(on_gpu(x)), masking_result(x))
    with pytest.raises(trtcore.ExecutionError, match="depends on the data"):
        model.bind(on_gpu(x))


def test_a_program_with_a_host_step_binds():
    model, x, y = with_fallback(pooling_graph()), on_gpu(normal(4, 16)), on_gpu(normal(4, 16))
    runs = model.bind(x, out=y), model.bind(x)
    for seed in (1, 2, 3):
        x.copy_(on_gpu(new := normal(4, 16, seed=seed)))
        for run in runs:
            assert run() is run.outputs
            assert_close(run.outputs, pooling_result(new))
    assert runs[0].outputs is y
    for out, message in [(y[:2], r"must be float32\[4, 16\] on GPU"), (x, "must not share memory")]:
        with pytest.raises(trtcore.InputError, match=message):
            model.bind(x, out=out)


def test_a_program_with_a_framework_s_step_binds_and_is_tuned():
    module, x = Function(lambda x, w: (x @ w).exp().lgamma() @ w), on_gpu(normal(4, 16) / 4)
    weight = on_gpu(LAYERS[0])
    run = trtcore.compile(module, (x, weight), fallback=True, options=exact(tune=True)).bind(x, weight)
    x.neg_()
    assert_close(run(), module(x.cpu(), weight.cpu()).numpy())


def test_a_mapped_model_builds_a_hot_shape_and_refits(tmp_path):
    def layer(seed):
        return graph_of(lambda b, x: b.linear(x, normal(2048, 2048, seed=seed) / 45), x=(ROWS, 2048))

    def is_right(model, seed):
        expected = x @ normal(2048, 2048, seed=seed).T / 45
        return np.linalg.norm(model(x) - expected) < 2e-3 * np.linalg.norm(expected)

    trtcore.compile(layer(0), options=trtcore.BuildOptions(refittable=True)).save(tmp_path / "m.trtc")
    model, x = trtcore.load(tmp_path / "m.trtc"), normal(3, 2048, seed=5)
    assert isinstance(model.contents().plan.data, memoryview)
    for each, seed in ((model, 0), (trtcore.refit(model, layer(1)), 1)):
        assert is_right(each, seed)
        for _ in range(HOT_CALLS):
            each(x)
        each.wait_for_builds()
        assert each.specialised_shapes == [((3, 2048),)]
        assert is_right(each, seed)
