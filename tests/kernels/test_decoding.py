import numpy as np
import pytest

import trtcore
from tests.kernels.decoding_cases import CASES, OPTIONS
from tests.kernels.test_cases import assert_close
from trtcore.target.nvrtc import compile_cuda

# Against the source, and on the GPU against the evaluator's run of the final graph. Rounding to 4 bits costs 9%.
TOLERANCES = {
    "fp32": (1e-5, 1e-3),
    "fp16": (3e-3, 1.5e-3),
    "bf16": (2e-2, 1e-2),
    "int8": (1.2e-2, 1.5e-3),
    "fp8": (4e-2, 1.5e-3),
    "int4": (1e-1, 1.5e-3),
}


def compiled(case, graph, path):
    trtcore.compile(graph, precision=case.precision, options=OPTIONS).save(path)
    model = trtcore.load(path)
    assert all(any(title in step.title for step in model.steps.steps) for title in case.titles), model.steps
    return model


def results_and_caches(run, graph, arrays):
    arrays = [each.copy() for each in arrays]
    return [np.float32(each) for each in (*run(*arrays), *(arrays[index] for index in graph.signature.updates))]


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_means_what_it_replaces_and_builds_with_no_gpu(name, with_libraries, tmp_path):
    case = CASES[name]
    model = compiled(case, graph := case.graph(), tmp_path / "model.trtc")
    for arrays in case.calls(graph):
        expected = list(map(np.float32, trtcore.evaluate(graph, *arrays)))
        assert_close(results_and_caches(model.reference, graph, arrays), expected, TOLERANCES[case.precision][0])
    chain = model.contents().plan
    assert [old for old, _ in chain.in_place] == list(graph.signature.updates)
    assert all(compile_cuda(each.code, 90) for each in chain.calls if getattr(each, "overlaps", False))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_does_what_it_means(name, tmp_path):
    case = CASES[name]
    model = compiled(case, graph := case.graph(), tmp_path / "model.trtc")
    for arrays in case.calls(graph):
        expected = results_and_caches(model.reference, graph, arrays)
        for _ in ("enqueued", "captured", "replayed"):
            assert_close(results_and_caches(model, graph, arrays), expected, TOLERANCES[case.precision][1])
        assert tuple(each.shape for each in arrays) in model.captured_shapes
