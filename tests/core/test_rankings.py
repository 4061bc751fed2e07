"""A detector's rows may differ from its source's only as near ties make them."""

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, normal
from trtcore.api.verify.comparison import compare
from trtcore.api.verify.rankings import reranked
from trtcore.ops.detection import NonMaxSuppression

COUNT, TOLERANCE = 400, 1e-2
CORNERS = np.random.default_rng(0).uniform(0, 600, (COUNT, 2))
ANCHORS = np.float32(np.hstack([CORNERS, CORNERS + 40]))
X = normal(COUNT, 64, seed=1)


def detector(threshold=0.3, is_cut=True, is_reversed=False):
    def build(b, x):
        rows = b.linear(x, normal(5, 64, seed=2) / 8)
        boxes, scores = b.add(b.narrow(rows, 1, 0, 4), ANCHORS), b.activation("sigmoid", b.select(rows, 1, 4))
        kept, count = b.non_max_suppression(boxes, scores, threshold, valid=b.greater(scores, 0.3), most_kept=300)
        kept = b.masked_select(kept, b.less(b.iota(300), count)) if is_cut else b.narrow(kept, 0, 0, 150)
        kept = b.flip(kept, 0) if is_reversed else kept
        return [b.gather(boxes, kept), b.gather(scores, kept), kept]

    return graph_of(build, x=X.shape)


def test_a_detector_in_half_verifies():
    source = detector(is_cut=False)
    model = trtcore.compile(source, precision="bf16")
    assert not np.array_equal(model.reference(X)[2], trtcore.evaluate(source, X)[2])
    report = trtcore.verify(model, source, (X,))
    assert report.ok
    assert "near ties" in str(report)


@pytest.mark.parametrize("fault", [{"threshold": 0.02}, {"is_reversed": True}])
def test_another_detector_does_not_verify(fault):
    model = trtcore.compile(detector(is_cut=False, **fault), precision="fp16")
    assert not trtcore.verify(model, detector(is_cut=False), (X,)).ok


def swap_closest(results):
    order, at = np.arange(len(results[1])), np.argmax(np.diff(results[1]))
    order[[at, at + 1]] = at + 1, at
    return [each[order] for each in results]


@pytest.mark.parametrize(
    ("change", "is_excused"),
    [
        (swap_closest, True),
        (lambda results: [each[:-1] for each in results], True),
        (lambda results: [each[: len(each) // 2] for each in results], False),
        (lambda results: [each[:0] for each in results], False),
        (lambda results: [each[::-1] for each in results], False),
        (lambda results: [results[0][::-1], *results[1:]], False),
        (lambda results: [results[0] * np.float32(1.015), *results[1:]], False),
        (lambda results: [*results[:2], results[2] + 1], False),
    ],
)
def test_what_near_ties_explain(change, is_excused):
    graph = detector()
    actual = change(expected := trtcore.evaluate(graph, X))
    reports = (compare("", *pair, TOLERANCE) for pair in zip(actual, expected, strict=True))
    failed = {place: each for place, each in enumerate(reports) if not each.ok}
    assert failed
    assert (reranked(graph, [X], actual, expected, TOLERANCE, failed).keys() == failed.keys()) == is_excused


@pytest.mark.parametrize("eta", [1.0, 0.998])
def test_nms_of_many_boxes_is_the_greedy_loop(eta):
    boxes, scores = np.float64(np.hstack([CORNERS / 5, CORNERS / 5 + 40])), normal(COUNT, seed=3)
    classes, expected, threshold = np.arange(COUNT) % 3, [], 0.7
    for i in np.argsort(-scores):
        rivals = boxes[[j for j in expected if classes[j] == classes[i]]]
        shared = (40 - np.abs(rivals[:, :2] - boxes[i, :2])).clip(0).prod(1)
        if (shared / (3200 - shared) <= threshold).all():
            expected.append(i)
            threshold *= eta if threshold > 0.5 else 1
    kept, count = NonMaxSuppression(0.7, eta=eta).evaluate(boxes, scores, np.ones(COUNT, bool), classes)
    assert 128 < count < COUNT
    assert kept[:count].tolist() == expected
