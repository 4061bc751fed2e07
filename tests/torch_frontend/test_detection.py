import pytest
import torch
from torch.testing import assert_close

import trtcore
from tests import detectors
from tests.detector_data import BLOBS
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from trtcore import BuildOptions, Dim, Input


@pytest.fixture
def vision():
    return pytest.importorskip("torchvision.ops")


def candidates(count, dtype=torch.float32):
    """Whole corners, so that some IoUs equal the threshold; and scores with no ties."""
    generator = torch.Generator().manual_seed(count)
    corners = torch.randint(0, 25, (count, 2), generator=generator)
    boxes = torch.cat([corners, corners + torch.randint(-1, 11, (count, 2), generator=generator)], 1)
    scores = torch.randperm(count, generator=generator) / count
    return boxes.to(dtype), scores.to(dtype), torch.randint(0, 3, (count,), generator=generator)


def as_tensors(arrays):
    return [torch.as_tensor(each).cpu() for each in arrays]


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.5, 0.7])
def test_nms_gives_what_torchvision_does(vision, threshold):
    batched_nms, code = vision.batched_nms, vision.batched_nms.__code__

    def select(boxes, scores, classes):
        return vision.nms(boxes, scores, threshold), batched_nms(boxes, scores, classes.float(), threshold)

    count = Dim("count", 2, 100, 3000)
    graph = trtcore.convert(Function(select), (Input((count, 4)), Input((count,)), Input((count,), "int64")))
    assert batched_nms.__code__ is code
    model = trtcore.compile(graph, options=BuildOptions(check=False))
    for args in map(candidates, (2, 150, 1500)):
        assert_close(as_tensors(model.reference(*args)), list(select(*args)))
        assert_close(as_tensors(trtcore.evaluate(graph, *args)), list(select(*args)))


def test_the_stand_in_for_batched_nms_runs_in_torch_too(vision):
    trtcore.convert(Function(lambda *args: vision.batched_nms(*args, 0.4)), args := candidates(200))
    assert_close(torch.ops.trtcore.batched_nms(*args, 0.4), vision.batched_nms(*args, 0.4))


def test_a_long_sort_and_a_large_scatter(place):
    def pool(points, cells, depth):
        order = depth.argsort(stable=True)
        grid = points.new_zeros(9000, 8).scatter_reduce(
            0, cells[:, None].expand(-1, 8), points, "mean", include_self=False
        )
        return order, grid.index_add(0, cells, points[order], alpha=2)

    torch.manual_seed(0)
    args = torch.randn(12_000, 8), torch.randint(0, 9000, (12_000,)), torch.randn(12_000).round(decimals=2)
    model = trtcore.compile(Function(pool), args, options=EXACT_FLOAT32)
    assert_close(as_tensors(place.run(model)(*args)), list(pool(*args)), rtol=1e-4, atol=1e-5)


def test_the_check_passes_rows_that_near_ties_move():
    torch.manual_seed(0)
    head, x = torch.nn.Linear(64, 5).requires_grad_(False), torch.randn(400, 64)

    def best(x):
        rows = head(x)
        return rows[rows[:, 4].topk(100)[1]]

    model = trtcore.compile(Function(best), (x,), precision="bf16")  # an AccuracyWarning would be an error
    assert (model.reference(x) - best(x)).abs().max() > 1
    assert trtcore.verify(model, Function(best), (x,)).ok


def test_the_detector_s_images_have_no_few_and_many_candidates():
    with torch.no_grad():
        scores = [detectors.Network()(detectors.image(each))[1] for each in BLOBS]
    none, few, many = ((each.amax(2) > 0.25).sum() for each in scores)
    assert scores[0].shape == (1, 8400, 80)
    assert 0 == none < 10 < few < 100 < 500 < many < 1000


def test_the_detector_converts_whole(vision):
    module = detectors.Detector().eval().requires_grad_(False)
    graph = trtcore.convert(module, (detectors.image("few"),))
    for x in map(detectors.image, BLOBS):
        assert_close(as_tensors(trtcore.evaluate(graph, x)), list(module(x)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("precision", "kernels"), [(None, False), ("fp16", True)])
def test_the_detector_builds_saves_and_verifies(vision, precision, kernels, place, tmp_path):
    module, options = detectors.Detector().eval(), BuildOptions(kernels=kernels)
    trtcore.compile(module, (detectors.image("few"),), precision=precision, options=options).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    for x in map(detectors.image, BLOBS):
        report = trtcore.verify(model, module, (x,), reference=place.device == "cpu")
        assert report.ok, report
