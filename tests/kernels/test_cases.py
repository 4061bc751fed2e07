import numpy as np
import pytest

import trtcore
from tests.kernels.cases import CASES
from trtcore.passes.variants import profit

# Against float32, and on the GPU against the evaluator's run of the final graph.
TOLERANCES = {"fp16": (3e-3, 1.5e-3), "bf16": (2e-2, 1e-2), "fp8": (1e-1, 4e-2)}


def compiled(case, graph, path):
    calibration = case.scales(graph) if case.precision == "fp8" else None
    options = trtcore.BuildOptions(kernels=True, check=False)
    with pytest.MonkeyPatch.context() as patch:
        if case.titles[0].startswith("cuDNN convolution"):
            patch.setattr(profit, "cudnn_convolution", lambda *arguments: True)
        trtcore.compile(graph, precision=case.precision, calibration=calibration, options=options).save(path)
    model = trtcore.load(path)
    assert all(any(title in step.title for step in model.steps.steps) for title in case.titles), model.steps
    return model


def assert_close(actual, expected, tolerance):
    """As a whole, and in each row, so that no corner of a large tensor can be wrong."""
    for got, wanted in zip(actual if isinstance(actual, list) else [actual], expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        typical = np.sqrt(np.mean(wanted**2))
        assert np.sqrt(np.mean((got - wanted) ** 2)) <= tolerance * typical
        assert (np.abs(got - wanted) <= 12 * tolerance * (typical + np.abs(wanted))).all()


def flat(result):
    return result if isinstance(result, list) else [result]


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_means_what_it_replaces_and_builds_with_no_gpu(name, everywhere, with_libraries, tmp_path):
    case = CASES[name]
    model = compiled(case, graph := case.graph(), tmp_path / "model.trtc")
    for x in case.inputs(graph):
        assert_close(model.reference(x), trtcore.evaluate(graph, x), TOLERANCES[case.precision][0])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_does_what_it_means(name, everywhere, tmp_path):
    case = CASES[name]
    model = compiled(case, graph := case.graph(), tmp_path / "model.trtc")
    for x in case.inputs(graph):
        for scale in (0.5, 0.75, 1):  # enqueued, captured and replayed
            assert_close(model(x * scale), flat(model.reference(x * scale)), TOLERANCES[case.precision][1])
        assert (x.shape,) in model.captured_shapes
