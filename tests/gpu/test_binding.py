import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import trtcore
from tests.gpu.test_runtime import BUSY_CYCLES, ROWS, Foreign, affine, on_gpu
from tests.support import graph_of, normal
from tests.torch_frontend.models import Function

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream], ids=["default", "own"])
def test_a_bound_call_reads_and_writes_the_caller_s_buffers(make_stream, cuda_graphs):
    with torch.cuda.stream(make_stream()):
        x, y = on_gpu(4, 8), on_gpu(4, 8)
        run = affine(cuda_graphs=cuda_graphs).bind(x, out=y)
        for _ in range(3):
            torch.cuda._sleep(BUSY_CYCLES // 10)
            x += 1
            assert run() is y
            assert torch.equal(y, x * 2 + 1)


def test_outputs_are_made_once_and_nested_like_the_result():
    module, x = Function(lambda x: {"sum": x.sum(1), "parts": [x + 1]}), on_gpu(4, 8)
    run = trtcore.compile(module, (x,)).bind(x)
    x.neg_()
    assert run() is run.outputs
    torch.testing.assert_close(run.outputs, module(x))


def test_an_argument_that_changes_in_place_is_written_back():
    x = torch.zeros(4, 8, device="cuda")
    run = trtcore.compile(Function(lambda x: x.add_(1) * 2), (x,)).bind(x)
    assert [run().max().item() for _ in range(3)] == [2, 4, 6]
    assert (x == 3).all()


def test_a_bound_call_in_the_caller_s_graph_and_on_dlpack_tensors():
    model, x, y = affine(), on_gpu(4, 8), on_gpu(4, 8)
    run, graph = model.bind(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tripled = run() * 3
    x += 1
    graph.replay()
    model.bind(Foreign(x), out=Foreign(y))()
    assert torch.equal(tripled, (x * 2 + 1) * 3)
    assert torch.equal(y, x * 2 + 1)


def test_buffers_that_cannot_be_bound_are_refused():
    model, x = affine(), on_gpu(4, 8)
    for given, out, message in [
        (x.cpu(), None, "only tensors on a GPU"),
        (on_gpu(8, 4).T, None, "must be contiguous"),
        (on_gpu(33)[1:].view(4, 8), None, "multiple of 256"),
        (x, on_gpu(5, 8), r"must be float32\[4, 8\] on GPU 0"),
        (x, x.cpu(), "on the host"),
        (x, x, "must not share memory"),
    ]:
        with pytest.raises(trtcore.InputError, match=message):
            model.bind(given, out=out)


def test_large_host_arrays_from_several_threads():
    model = trtcore.compile(graph_of(lambda b, x: [b.add(x, 1), b.reduce("max", x)], x=(ROWS, 30_001)))

    def is_right(seed):
        x = normal(seed % 7 * 9 + 1, 30_001, seed=seed)
        plus_one, largest = model(x)
        return np.array_equal(plus_one, x + 1) and largest == x.max()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(120)))


def test_a_bound_call_waits_for_what_cupy_has_queued():
    cupy = pytest.importorskip("cupy")
    x, load = cupy.zeros((4, 8), "float32"), cupy.ones((8192, 8192), "float32")
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            run = affine().bind(x)
            for step in range(5):
                load @ load
                x.fill(step)
                assert float(run()[-1, -1]) == 2 * step + 1


def test_a_captured_bound_call_outlives_its_handle():
    weight, x, graph = normal(512, 512), on_gpu(512, 512), torch.cuda.CUDAGraph()
    model = trtcore.compile(graph_of(lambda b, x: b.linear(b.softmax(b.linear(x, weight)), weight), x=(512, 512)))
    run, expected = model.bind(x), model(x)
    with torch.cuda.graph(graph):
        result = run() * 1
    executor = weakref.ref(run._executor)
    del run
    gc.collect()
    graph.replay()
    assert executor() is not None
    assert torch.equal(result, expected)
