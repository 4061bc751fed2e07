import dataclasses
import gc
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cuda.bindings import driver

import trtcore
from tests.support import assert_same, graph_of, normal
from tests.torch_frontend.models import Function
from trtcore import BuildOptions, Dim, Input
from trtcore.runtime.gpu import cuda

pytestmark = pytest.mark.gpu

ROWS = Dim("rows", min=1, opt=4, max=64)
BUSY_CYCLES = 200_000_000


def affine(dtype="float32", **options):
    graph = graph_of(lambda b, x: b.add(b.multiply(x, 2), 1), x=Input((ROWS, 8), dtype))
    return trtcore.compile(graph, options=BuildOptions(**options))


def on_gpu(*shape):
    return torch.randint(-99, 99, shape, device="cuda").float()


class Foreign:
    """A tensor of a library that trtcore knows only through DLPack."""

    def __init__(self, tensor):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self._tensor = tensor

    def __dlpack__(self, **settings):
        return self._tensor.__dlpack__(**settings)


def test_tensors_come_back_as_they_went_in():
    model, x = affine(), normal(3, 8)
    for _ in range(3):
        assert_same(model(x), x * 2 + 1)
        for device in ("cpu", "cuda"):
            tensor = torch.tensor(x, device=device)
            torch.testing.assert_close(model(tensor), tensor * 2 + 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int64", "int32", "int8", "uint8", "float64"])
@pytest.mark.filterwarnings("ignore:TensorRT has no float64")
def test_every_dtype_through_torch_and_dlpack(dtype):
    model, x = affine(dtype), on_gpu(5, 8).abs().to(getattr(torch, dtype))
    torch.testing.assert_close(model(x), x * 2 + 1)
    torch.testing.assert_close(torch.from_dlpack(model(Foreign(x))), x * 2 + 1)


def test_a_result_is_not_changed_by_later_calls():
    model, inputs = affine(), [on_gpu(4, 8) for _ in range(5)]
    for x, y in zip(inputs, [model(x) for x in inputs], strict=True):
        assert torch.equal(y, x * 2 + 1)


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign], ids=["torch", "dlpack"])
def test_strided_and_misaligned_inputs(wrap):
    model = affine()
    for x in (on_gpu(8, 4).T, on_gpu(4, 17)[:, 1::2], on_gpu(1, 8).expand(4, 8), on_gpu(33)[1:].view(4, 8)):
        assert torch.equal(torch.from_dlpack(model(wrap(x))), x * 2 + 1)


def test_a_dlpack_library_gets_its_own_arrays_back():
    cupy = pytest.importorskip("cupy")
    model = affine()
    with cupy.cuda.Stream(non_blocking=True):
        for x in (cupy.arange(32, dtype="float32").reshape(4, 8), cupy.arange(32, dtype="float32").reshape(4, 8)[::-1]):
            for run in (model, model.reference):
                y = run(x)
                assert isinstance(y, cupy.ndarray)
                assert (y == x * 2 + 1).all()


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign], ids=["torch", "dlpack"])
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream], ids=["default", "own"])
def test_a_call_waits_for_the_work_that_makes_its_input(make_stream, cuda_graphs, wrap, caplog):
    model = affine(cuda_graphs=cuda_graphs)
    with torch.cuda.stream(make_stream()), caplog.at_level(logging.WARNING, "trtcore.tensorrt"):
        caplog.clear()
        x = torch.zeros(4, 8, device="cuda")
        for step in range(1, 5):
            torch.cuda._sleep(BUSY_CYCLES)
            x += 1
            assert (torch.from_dlpack(model(wrap(x))) == 2 * step + 1).all()
    assert "default stream" not in caplog.text


def test_a_call_on_torch_tensors_does_not_wait_for_the_gpu():
    model, x = affine(), on_gpu(4, 8)
    for _ in range(3):
        model(x)
    torch.cuda._sleep(10 * BUSY_CYCLES)
    y = model(x)
    assert not torch.cuda.current_stream().query()
    assert torch.equal(y, x * 2 + 1)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_threads_with_their_own_streams_and_mixed_shapes(cuda_graphs):
    model = affine(cuda_graphs=cuda_graphs, max_cuda_graphs=3)

    def wrong_results(seed):
        generator = np.random.default_rng(seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = [on_gpu(int(generator.integers(1, 6)), 8) for _ in range(200)]
            results = [model(x) if seed % 2 else torch.tensor(model(x.cpu().numpy())).cuda() for x in inputs]
            return sum(not torch.equal(y, x * 2 + 1) for x, y in zip(inputs, results, strict=True))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wrong_results, range(8))) == [0] * 8


def test_a_shape_is_captured_at_its_second_use_and_graphs_are_bounded():
    model = affine(max_cuda_graphs=2)
    model(on_gpu(1, 8))
    assert model.captured_shapes == []
    for rows in (1, 2, 2, 3, 3, 1, 1):
        x = on_gpu(rows, 8)
        assert torch.equal(model(x), x * 2 + 1)
    assert model.captured_shapes == [((2, 8),), ((3, 8),)]


def test_an_evicted_graph_s_context_serves_larger_and_smaller_shapes():
    model = affine(max_cuda_graphs=1)
    for rows in (2, 5, 1, 4, 3):
        inputs = [on_gpu(rows, 8) for _ in range(4)]
        assert all(torch.equal(y, x * 2 + 1) for x, y in zip(inputs, list(map(model, inputs)), strict=True))
        assert model.captured_shapes == [((rows, 8),)]


@pytest.mark.parametrize("options", [{"cuda_graphs": False}, {"max_cuda_graph_bytes": 1}])
def test_calls_are_right_without_graphs(options):
    model, x = affine(**options), on_gpu(4, 8)
    assert all(torch.equal(model(x), x * 2 + 1) for _ in range(4))
    assert model.captured_shapes == []


def test_branches_follow_each_call_s_data():
    def build(b, flag, x):
        return b.conditional(flag, lambda: [b.add(x, 1)], lambda: [b.subtract(x, 1)])[0]

    model, x = trtcore.compile(graph_of(build, flag=Input((), "bool"), x=(4,))), normal(4)
    for flag in (True, True, True, False, True):
        assert_same(model(np.bool_(flag), x), x + 1 if flag else x - 1)


def test_a_call_can_be_part_of_the_caller_s_cuda_graph():
    model, x = affine(), on_gpu(4, 8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x + 1) * 3
    for _ in range(3):
        x.copy_(on_gpu(4, 8))
        model(on_gpu(4, 8))
        graph.replay()
        assert torch.equal(y, ((x + 1) * 2 + 1) * 3)


def test_nested_keyword_arguments_a_host_scalar_and_a_size():
    class Nested(torch.nn.Module):
        def forward(self, batch, gain):
            return {"sum": (batch["a"] + batch["b"][0]) * gain, "rows": batch["a"].shape[0]}

    def arguments(rows):
        return {"gain": torch.randn(()), "batch": {"b": [on_gpu(rows, 2)], "a": on_gpu(rows, 2)}}

    model = trtcore.compile(Nested(), kwargs=arguments(3), dynamic={"batch": {"a": {0: ROWS}, "b": [{0: ROWS}]}})
    for rows in (1, 5, 5, 5):
        given = arguments(rows)
        torch.testing.assert_close(model(**given), Nested()(**given))


def test_bad_calls_are_refused_and_leave_the_model_usable():
    model, x = affine(), on_gpu(4, 8)
    with pytest.raises(trtcore.InputError, match=r"'x' has shape \[65, 8\].*rows in 1\.\.64"):
        model(on_gpu(65, 8))
    with pytest.raises(trtcore.InputError, match="must be float32, but is int32"):
        model(x.int())
    assert torch.equal(model(x), x * 2 + 1)


def test_inputs_that_disagree_on_a_dim_and_a_negative_minimum_are_refused():
    model = trtcore.compile(graph_of(lambda b, x, y: b.add(x, y), x=(ROWS, 8), y=(ROWS, 8)))
    with pytest.raises(trtcore.InputError, match=r"'y' has shape \[3, 8\].*agree with input 'x'"):
        model(on_gpu(2, 8), on_gpu(3, 8))
    with pytest.raises(trtcore.ConversionError, match="min must be an integer of 0 or more"):
        Dim("rows", min=-1)


def test_an_index_out_of_range_reads_zeros():
    graph = graph_of(lambda b, x, i: b.gather(x, i), x=(4,), i=Input((3,), "int64"))
    result = trtcore.compile(graph)(np.float32([1, 2, 3, 4]), np.array([4, 1, -9]))
    assert result.tolist() == [0, 2, 0]


def test_tf32_can_be_turned_off_and_verify_says_so():
    module, x = torch.nn.Linear(512, 512), torch.randn(256, 512)
    exact, rounded = (
        trtcore.verify(trtcore.compile(module, (x,), options=BuildOptions(tf32=on)), module, (x,))
        for on in (False, True)
    )
    assert (exact.ok, exact.ran_on, exact.tf32, rounded.ok, rounded.tf32) == (True, "gpu", False, True, True)
    assert exact.outputs[0].relative_error < 1e-5
    assert "TF32 on" in str(rounded)


def test_a_deep_sum_without_tf32_does_not_drift_toward_zero():
    x, weight = np.abs(normal(256, 16384)), np.abs(normal(16384, 256, seed=1))
    model = trtcore.compile(graph_of(lambda b, x: b.matmul(x, weight), x=x.shape), options=BuildOptions(tf32=False))
    assert np.abs(model(x) / (x.astype(np.float64) @ weight) - 1).max() < 2e-5


def test_a_dropped_model_frees_its_buffers(monkeypatch):
    addresses = []

    class Noted(cuda.Memory):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            addresses.append(self.address)

    def live():
        with cuda.gpu(0):
            return sum(driver.cuMemGetAddressRange(each)[0] == driver.CUresult.CUDA_SUCCESS for each in set(addresses))

    monkeypatch.setattr(cuda, "Memory", Noted)
    model, x = trtcore.compile(Function(torch.sin), (torch.zeros(1 << 22),)), np.zeros(1 << 22, np.float32)
    assert (len(addresses), live()) == (3, 0)  # those of the check
    addresses.clear()
    gc.disable()
    try:
        for _ in range(3):
            model(x)
        assert live() == 2  # the captured executor, in place of the shared one, and the stage for host memory
        del model
        assert live() == 0
    finally:
        gc.enable()


def test_a_saved_model_runs_in_a_process_with_no_framework(tmp_path):
    affine().save(tmp_path / "m.trtc", lean=True)
    script = (
        "import sys, numpy as np, trtcore; model = trtcore.load(sys.argv[1])\n"
        "assert all((model(np.ones((2, 8), 'float32')) == 3).all() for _ in range(3)) and 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "m.trtc"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tensorrt_release": "TensorRT-RTX 0.9"}, "built by TensorRT-RTX 0.9"),
        ({"data": b"x" * 999}, "cannot load the plan on"),
    ],
)
def test_a_plan_that_cannot_be_loaded_says_why(change, message):
    model = affine()
    broken = trtcore.CompiledModel([dataclasses.replace(model.contents().plan, **change)], None, model.options, None)
    with pytest.raises(trtcore.ExecutionError, match=message):
        broken(normal(2, 8))


def test_the_commands_use_the_gpu(tmp_path, command):
    torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (torch.randn(3, 4),)), tmp_path / "m.pt2")
    assert command("convert", tmp_path / "m.pt2", "-o", tmp_path / "m.trtc").code == 0
    assert "Ran on the GPU" in command("run", tmp_path / "m.trtc").out
    assert (
        "Matches the source within 0.005 (the engine on the GPU"
        in command("verify", tmp_path / "m.trtc", tmp_path / "m.pt2").out
    )
    assert "its result is right" in command("doctor").out


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_queued_calls_keep_their_own_tensors_with_each_of_torch_s_allocators(allocator, tmp_path):
    def build(b, x, empty, y):
        return b.add(x, y), empty, b.subtract(x, y)

    trtcore.compile(graph_of(build, x=(1 << 20,), empty=(0,), y=(1 << 20,))).save(tmp_path / "m.trtc")
    script = f"""
import sys, torch, trtcore
model, empty = trtcore.load(sys.argv[1]), torch.zeros(0, device="cuda")
for _ in range(4):
    pairs = [(torch.randn(1 << 20, device="cuda"), torch.randn(1 + (1 << 20), device="cuda")[1:]) for _ in range(8)]
    torch.cuda._sleep({BUSY_CYCLES})
    results = [model(x, empty, y) for x, y in pairs]
    assert all(r[0].equal(x + y) and r[2].equal(x - y) for (x, y), r in zip(pairs, results))
    del pairs, results
    torch.cuda.empty_cache()
"""
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.trtc"], env=environment, check=True)
