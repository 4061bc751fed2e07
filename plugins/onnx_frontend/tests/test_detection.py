import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx.parser
import onnx.reference
import pytest
from model_texts import parsed

import trtcore
from trtcore import Dim, Input

data = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "tests/detector_data.py")))


def in_onnx(model, *arrays):
    """By onnxruntime if it is there."""
    feeds = dict(zip((each.name for each in model.graph.input), arrays, strict=True))
    try:
        import onnxruntime
    except ImportError:
        return onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def candidates(images, count):
    generator = np.random.default_rng(count)
    return generator.random((images, count, 4), np.float32), generator.random((images, 3, count), np.float32)


INPUTS = [
    Input((Dim("images", max=3), Dim("count", max=200), 4)),
    Input((Dim("images", max=3), 3, Dim("count", max=200))),
]
SETTINGS = {"most": np.int64([7]), "iou": np.float32([0.2]), "lowest": np.float32([0.6])}


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("given", [1, 2, 3])
def test_nms(given, centred):
    settings = dict(list(SETTINGS.items())[:given])
    model = parsed(
        f"""main (float[images, count, 4] boxes, float[images, 3, count] scores) => (int64[found, 3] y) {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, {", ".join(settings)}) }}""",
        **settings,
    )
    graph = trtcore.convert(model, INPUTS)
    for arrays in (candidates(1, 1), candidates(3, 120)):
        np.testing.assert_array_equal(trtcore.evaluate(graph, *arrays)[0], in_onnx(model, *arrays)[0])


def test_nms_with_settings_that_are_inputs():
    model = parsed(
        """main (float[2, 90, 4] boxes, float[2, 3, 90] scores, int64[1] most, float[1] iou, float[1] lowest)
        => (int64[found, 3] y) { y = NonMaxSuppression(boxes, scores, most, iou, lowest) }"""
    )
    compiled = trtcore.compile(model)
    for most, iou, lowest in (5, 0.1, 0.5), (2**62, 0.6, 0), (5, 0.1, 2):
        arrays = *candidates(2, 90), np.int64([most]), np.float32([iou]), np.float32([lowest])
        assert compiled.reference(*arrays).tolist() == in_onnx(model, *arrays)[0].tolist()


def test_nms_with_no_limit_keeps_nothing():
    model = parsed("main (float[1, 9, 4] x, float[1, 3, 9] z) => (int64[n, 3] y) { y = NonMaxSuppression(x, z) }")
    assert trtcore.evaluate(trtcore.convert(model), *candidates(1, 9))[0].shape == (0, 3)


def detector():
    trunk, heads = data.layers()
    constants = dict(zip(("centres", "reaches"), data.anchors(), strict=True))
    constants |= {"most": [data.MOST_DETECTIONS], "iou": np.float32([data.IOU]), "low": np.float32([data.CONFIDENCE])}
    constants |= {"flat": [1, 4 + data.CLASSES, -1], "parts": [4, data.CLASSES], "of_box": [0, 2], "of_label": 1}
    lines = []
    for i, (weight, bias) in enumerate(trunk):
        constants |= {f"w{i}": weight, f"b{i}": bias}
        lines.append(f"c{i} = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x{i}, w{i}, b{i})")
        lines.append(f"s{i} = Sigmoid(c{i}) x{i + 1} = Mul(c{i}, s{i})")
    for i, (weight, bias) in enumerate(heads, 3):
        constants |= {f"hw{i}": weight, f"hb{i}": bias}
        lines.append(f"h{i} = Conv(x{i}, hw{i}, hb{i}) m{i} = Reshape(h{i}, flat)")
    return parsed(
        f"""main (float[1, 3, 640, 640] x0) => (float[n, 4] boxes, float[n] scores, int64[n] labels) {{
        {" ".join(lines)}
        maps = Concat<axis = 2>(m3, m4, m5) rows = Sigmoid(maps) sides, all_scores = Split<axis = 1>(rows, parts)
        turned = Transpose<perm = [0, 2, 1]>(sides) moves = Mul(turned, reaches) all_boxes = Add(moves, centres)
        found = NonMaxSuppression(all_boxes, all_scores, most, iou, low)
        places = Gather<axis = 1>(found, of_box) boxes = GatherND(all_boxes, places)
        scores = GatherND(all_scores, found) labels = Gather<axis = 1>(found, of_label) }}""",
        **constants,
    )


def test_the_detector_converts_whole():
    graph = trtcore.convert(model := detector())
    for x in map(data.image, data.BLOBS):
        for actual, expected in zip(trtcore.evaluate(graph, x), in_onnx(model, x), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kernels", [False, True])
def test_the_detector_builds_saves_and_verifies(kernels, tmp_path):
    """On the GPU, if there is one."""
    graph = trtcore.convert(detector())
    trtcore.compile(graph, options=trtcore.BuildOptions(kernels=kernels)).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    for x in map(data.image, data.BLOBS):
        report = trtcore.verify(model, graph, (x,))
        assert report.ok, report
