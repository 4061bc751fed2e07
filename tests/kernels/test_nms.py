import numpy as np
import pytest

import trtcore
from tests.graph_cases import CASES
from tests.graph_cases.detection import boxes, greedy, scores
from tests.support import graph_of
from trtcore import BuildOptions, Dim, Input

KERNELS = BuildOptions(kernels=True, check=False)


def titles(model):
    return [step.title for step in model.steps.steps]


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("nms")])
def test_the_kernel_does_what_the_op_means(name, place, tmp_path):
    case = CASES[name]
    trtcore.compile(case.graph("dynamic"), precision=case.precision, options=KERNELS).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert "NMS" in titles(model)
    for arrays in case.calls("dynamic"):
        for _ in range(3 if place.device == "cuda" else 1):  # enqueued, captured and replayed
            case.check(place.run(model)(*arrays), arrays)


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("count", [8400, 30_000])
def test_each_call_has_its_own_number_of_candidates(count, kernels):
    def build(b, x, ranks, valid):
        return b.non_max_suppression(x, ranks, 0.3, valid=valid)

    length = count if count == 8400 else Dim("n", 1, 1000, count)
    graph = graph_of(build, x=(length, 4), ranks=(length,), valid=Input((length,), "bool"))
    model, generator = trtcore.compile(graph, options=BuildOptions(kernels=kernels)), np.random.default_rng(1)
    for share in (0.1, 1, 0, 0.003, 0.3):
        x = boxes(field=640).make(generator, (count, 4)).astype(np.float32)
        ranks, valid = np.float32(scores().make(generator, (count,))), generator.random(count) < share
        for actual, expected in zip(model(x, ranks, valid), greedy(x, ranks, 0.3, valid), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_an_old_gpu_gets_the_loop_and_a_note():
    options = BuildOptions(kernels=True, check=False, gpus=["sm75"])
    model = trtcore.compile(CASES["nms"].graph("static"), options=options)
    assert "NMS" not in titles(model)
    assert any("keeps the non max suppression" in note for note in model.steps.notes)
