"""Static engines, tuning, refitting, caches and long runs."""

import dataclasses
import gc
import json
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import trtcore
from tests.gpu.test_runtime import ROWS, affine, on_gpu
from tests.support import assert_same, graph_of, normal, relative_error
from trtcore import BuildOptions
from trtcore.api.model import model_of
from trtcore.compiler import building, rebuilding, trials
from trtcore.runtime import dispatch
from trtcore.runtime.dispatch import HOT_CALLS
from trtcore.runtime.engine import kernel_cache
from trtcore.runtime.gpu import cuda

pytestmark = pytest.mark.gpu


def block(b, x):
    heads = b.transpose(b.reshape(b.linear(x, normal(64, 64) / 8), (-1, 16, 4, 16)), (0, 2, 1, 3))
    return b.attention(heads, heads, heads)


def test_a_hot_shape_gets_a_static_engine_within_the_budget():
    model = affine(hot_shape_bytes=len(affine().plans[0]) * 5 // 4)
    for rows in (3, 5):
        for _ in range(2):
            for x in [on_gpu(rows, 8) for _ in range(HOT_CALLS)]:
                assert torch.equal(model(x), x * 2 + 1)
            model.wait_for_builds()
    assert model.specialised_shapes == [((3, 8),)]


def test_calls_are_repeated_and_still_counted_until_their_shape_is_hot(monkeypatch):
    model, full_calls, call_engine = affine(), [], dispatch.call_engine
    monkeypatch.setattr(dispatch, "call_engine", lambda *arguments: full_calls.append(1) or call_engine(*arguments))
    for x in [on_gpu(rows, 8) for _ in range(HOT_CALLS - 1) for rows in (3, 5)]:
        assert torch.equal(model(x), x * 2 + 1)
    model.wait_for_builds()
    assert (len(full_calls), model.specialised_shapes) == (2, [])
    model(on_gpu(5, 8))
    model.wait_for_builds()
    assert model.specialised_shapes == [((5, 8),)]


def test_tuning_is_remembered(cache, monkeypatch):
    graph, x = graph_of(block, x=(2, 16, 64)), normal(2, 16, 64)
    model = trtcore.compile(graph, precision="fp16", options=BuildOptions(tune=True))
    assert trtcore.verify(model, graph, (x,)).ok
    monkeypatch.delattr(trials, "launch_seconds")
    assert trtcore.compile(graph, precision="fp16", options=BuildOptions(tune=True)).plans == model.plans


def test_a_dropped_engine_leaves_its_kernels_to_the_next_and_is_itself_freed(cache):
    x = normal(4, 8)
    kernel_cache.forget_idle_kernels()
    for _ in range(3):
        model = affine()
        assert all(np.array_equal(model(x), x * 2 + 1) for _ in range(3))
        assert not kernel_cache._idle
        engine = weakref.ref(model._engines[0].loaded[0]._loaded.engines[0].engine)
        del model
        assert (engine(), len(kernel_cache._idle)) == (None, 1)


def test_kernels_persist_and_a_damaged_entry_is_compiled_again(cache):
    kernel_cache.forget_idle_kernels()
    x = normal(4, 8)
    for _ in range(2):
        assert_same(affine()(x), x * 2 + 1)
    gc.collect()
    kernel_cache.forget_idle_kernels()
    entries = list(cache.iterdir())
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9])
    assert_same(affine()(x), x * 2 + 1)


def small_net(seed, width=16):
    torch.manual_seed(seed)
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, width), nn.LayerNorm(width)
    )
    for parameter in module[1].parameters() if seed else ():
        parameter.data.normal_()
    for parameter in module[5].parameters() if seed else ():
        parameter.data.normal_()
    return module.eval()


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_refitting_builds_nothing_and_leaves_the_old_model(precision, tmp_path, monkeypatch):
    old, new, x = small_net(0), small_net(1), torch.randn(4, 3, 8, 8)
    options = BuildOptions(refittable=True)
    trtcore.compile(old, (x,), dynamic=[{0: ROWS}], precision=precision, options=options).save(tmp_path / "old")
    monkeypatch.delattr(building, "build_plan")
    model = trtcore.load(tmp_path / "old")
    trtcore.refit(model, new).save(tmp_path / "new")
    for compiled, source in ((model, old), (trtcore.load(tmp_path / "new"), new)):
        assert trtcore.verify(compiled, source, (x[:3],)).ok
        assert trtcore.verify(compiled, source, (x,), reference=True).ok
    with pytest.raises(trtcore.ConversionError, match="differs from the model in more than its weights"):
        trtcore.refit(model, small_net(1, 24))


def test_a_plan_of_another_release_is_built_again_from_its_graph():
    saved = affine(specialise=[{"rows": 2}]).contents()
    plan, static = (
        dataclasses.replace(each, data=b"", tensorrt_release="TensorRT-RTX 0.9")
        for each in (saved.plan, *saved.statics)
    )
    model = model_of(dataclasses.replace(saved, plan=plan, statics=(static,)))
    for x in (normal(3, 8), normal(2, 8)):
        with pytest.warns(UserWarning, match="built by TensorRT-RTX 0.9, so it is built again"):
            assert_same(model(x), x * 2 + 1)


def test_the_device_is_chosen_and_a_used_model_pickles():
    model, x = affine(), normal(3, 8)
    model.device = trtcore.gpu_count() - 1
    assert_same(model(x), x * 2 + 1)
    assert_same(pickle.loads(pickle.dumps(model))(x), x * 2 + 1)
    with pytest.raises(trtcore.InputError, match="one of the"):
        model.device = trtcore.gpu_count()


def test_a_failed_launch_raises():
    model, x = affine(cuda_graphs=False), on_gpu(4, 8)
    model(x)
    model._engines[0].loaded[0]._plain.contexts[0].set_tensor_address("output", 0)
    with pytest.raises(trtcore.ExecutionError, match="failed to launch"):
        model(x)


def test_bench_measure_and_a_real_profile(tmp_path, command, monkeypatch, record_property):
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(small_net(0), (torch.randn(4, 3, 8, 8),)), "m.pt2")
    assert command("convert", "m.pt2", "-o", "m.trtc").code == 0
    seconds = json.loads(command("bench", "m.trtc", "--profile", "layers.json", "--json").out)["seconds"]
    assert 0 < seconds["engine"] < seconds["first_result"]
    assert json.loads(command("measure", "-o", "gpu.json", "--json").out)["half_tflops"] > 1
    record_property("layers", (tmp_path / "layers.json").read_text())
    assert command("inspect", "m.pt2", "--device", "gpu.json", "--profile", "layers.json", "--html", "m.html").code == 0
    assert "measured" in (tmp_path / "m.html").read_text()


def test_eight_threads_make_100_000_calls():
    model = affine(max_cuda_graphs=4, hot_shape_bytes=len(affine().plans[0]) * 2)  # some shapes get static engines

    def wrong_results(seed):
        rows, wrong = np.random.default_rng(seed).integers(1, 7, 12_500), 0
        with torch.cuda.stream(torch.cuda.Stream()):
            pool = on_gpu(int(rows.sum()), 8)
            for inputs in (pool.split(rows.tolist())[start : start + 2500] for start in range(0, 12_500, 2500)):
                results = (
                    [model(x) for x in inputs]
                    if seed
                    else [torch.tensor(model(x.cpu().numpy())).cuda() for x in inputs]
                )
                wrong += (torch.cat(results) != torch.cat(inputs) * 2 + 1).sum().item()
        return wrong

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wrong_results, range(8))) == [0] * 8
    model.wait_for_builds()
    assert 0 < len(model.specialised_shapes) < 6


@pytest.mark.alone
def test_200_loads_leave_memory_flat(cache, tmp_path, record_property):
    weight, x = normal(1024, 1024), normal(64, 1024)
    trtcore.compile(graph_of(lambda b, x: b.linear(x, weight), x=(ROWS, 1024))).save(tmp_path / "m.trtc")

    def used_after(cycles):
        for _ in range(cycles):
            model = trtcore.load(tmp_path / "m.trtc")
            assert all(model(x).any() for _ in range(3))
        del model
        gc.collect()
        free, total = torch.cuda.mem_get_info(cuda.current_gpu())
        with open("/proc/self/statm") as status:  # noqa: PTH123
            return np.array([total - free, int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")])

    before = used_after(10)
    growth = used_after(200) - before
    record_property("gpu_and_host_growth", growth.tolist())
    assert (growth < 4 * weight.nbytes).all(), growth


def test_a_static_engine_that_arrives_during_a_call_comes_into_use(monkeypatch):
    model, x, call_engine = affine(), on_gpu(3, 8), dispatch.call_engine

    def slow_call(engine, given):
        results = call_engine(engine, given)
        model.wait_for_builds()
        return results

    monkeypatch.setattr(dispatch, "call_engine", slow_call)
    for _ in range(HOT_CALLS + 5):
        assert torch.equal(model(x), x * 2 + 1)
    assert (model.specialised_shapes, model.captured_shapes) == ([((3, 8),)], [((3, 8),)] * 2)


def test_a_background_build_that_fails_in_any_way_is_not_tried_again(monkeypatch):
    model, x, tries = affine(), on_gpu(3, 8), []
    monkeypatch.setattr(rebuilding, "built_for", lambda *arguments: tries.append(1) or 1 / 0)
    for _ in range(HOT_CALLS + 5):
        assert torch.equal(model(x), x * 2 + 1)
        model.wait_for_builds()
    assert tries == [1]


def test_hot_engines_that_were_saved_count_against_the_budget():
    saved = affine(specialise=[{"rows": 2}], hot_shape_bytes=len(affine().plans[0]) * 5 // 4).contents()
    model = model_of(dataclasses.replace(saved, options=dataclasses.replace(saved.options, specialise=())))
    for x in [on_gpu(3, 8)] * (HOT_CALLS + 1):
        model(x)
    model.wait_for_builds()
    assert model.specialised_shapes == [((2, 8),)]


def test_a_plan_for_another_gpu_is_built_again_from_its_graph():
    other = "sm120" if cuda.current_architecture() == 75 else "sm75"
    model, x = affine(gpus=[other]), normal(3, 8)
    with pytest.warns(UserWarning, match=f"built for {other}, so it is built again"):
        assert_same(model(x), x * 2 + 1)


@pytest.mark.parametrize("device", [None, 0])
def test_workers_that_are_forked_after_a_load_can_call(device, tmp_path):
    affine().save(tmp_path / "m.trtc")
    script = f"""import os, numpy, trtcore
model = trtcore.load({str(tmp_path / "m.trtc")!r}, device={device})
if not os.fork():
    print(model(numpy.ones((1, 8), "float32")).sum(), flush=True)
    os._exit(0)
os.wait()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "24.0\n", done.stderr


def test_deep_fp16_layers_are_as_exact_as_torch_s_by_default(record_property):
    torch.manual_seed(0)
    module, x = (
        nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda().half(),
        torch.randn(512, 4096).cuda().half(),
    )
    with torch.no_grad():
        runs = [trtcore.compile(module, (x,), options=BuildOptions(float32_sums=each)) for each in (None, False)]
        results = [run(x) for run in (*runs, module)]
        default, in_half, torch_s = (relative_error(each, module.float()(x.float())) for each in results)
    record_property("default, half sums, torch", (default, in_half, torch_s))
    assert default < 1.5 * torch_s < in_half
