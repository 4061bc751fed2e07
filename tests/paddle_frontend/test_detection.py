import numpy as np
import pytest

import trtcore
from tests import detector_data as data
from tests.paddle_frontend.records import as_list
from tests.support import assert_same
from trtcore import Dim, Input

paddle = pytest.importorskip("paddle")
C, F = paddle._C_ops, paddle.nn.functional
IMAGES, COUNT = Dim("images", 1, 2, 3), Dim("count", 1, 50, 400)


def saved(function, inputs, folder):
    from trtcore_paddle.serialising import as_json

    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        shapes = ([size if isinstance(size, int) else -1 for size in each.shape] for each in inputs)
        names = [f"x{number}" for number in range(len(inputs))]
        dtypes = (str(each.dtype or "float32") for each in inputs)
        outputs = function(*map(paddle.static.data, names, shapes, dtypes))
        for column, output in enumerate(outputs):
            paddle._pir_ops.fetch(output, f"y{column}", column)
    (folder / "inference.json").write_bytes(as_json(program))
    return folder / "inference.json"


def in_paddle(function, arrays):
    return [each.numpy() for each in function(*map(paddle.to_tensor, arrays))]


def check(function, inputs, calls, folder):
    graph = trtcore.convert(saved(function, inputs, folder), inputs)
    model = trtcore.compile(graph, options=trtcore.BuildOptions(check=False))
    for arrays in calls:
        for results in (trtcore.evaluate(graph, *arrays), as_list(model.reference(*arrays))):
            for actual, expected in zip(results, in_paddle(function, arrays), strict=True):
                assert_same(actual, expected)


def boxes(generator, *shape, whole=True):
    """Some have no area, or are inverted."""
    corners, sides = generator.uniform(0, 30, (*shape, 2)), generator.uniform(-1, 15, (*shape, 2))
    found = np.float32(np.concatenate([corners, corners + sides], -1))
    return np.round(found) if whole else found


def batches(has_ties):
    generator = np.random.default_rng(0)
    for images, count, gain in (1, 1, 1), (2, 60, 0.1), (3, 400, 1):
        scores = np.float32(generator.random((images, 4, count)) * gain)
        yield [boxes(generator, images, count, whole=has_ties), np.round(scores, 2) if has_ties else scores]


BATCH = Input((IMAGES, COUNT, 4)), Input((IMAGES, 4, COUNT))


@pytest.mark.parametrize(
    "settings",
    [
        (-1, -1, 0.3, True, 1.0, -1),
        (100, 30, 0.5, False, 1.0, 1),
        (-1, 500, 0.8, False, 0.98, 0),
        (0, 5, 0.5, True, 1.0, 0),
    ],
)
def test_multiclass_nms(settings, tmp_path):
    check(lambda x, y: C.multiclass_nms3(x, y, None, 0.2, *settings), BATCH, batches(True), tmp_path)


@pytest.mark.parametrize("most", [-1, 20])
def test_multiclass_nms_with_boxes_for_each_class(most, tmp_path):
    generator = np.random.default_rng(1)
    calls = [
        [
            boxes(generator, sum(counts), 4),
            np.round(generator.random((sum(counts), 4), np.float32), 2),
            np.int32(counts),
        ]
        for counts in ([5], [70, 0, 130])
    ]
    inputs = Input((COUNT, 4, 4)), Input((COUNT, 4)), Input((IMAGES,), "int32")
    check(lambda *args: C.multiclass_nms3(*args, 0.2, 40, most, 0.3, False, 1.0, 3), inputs, calls, tmp_path)


@pytest.mark.parametrize("settings", [(-1, -1, 0.15, False, 2.0, -1, True), (50, 30, 0.3, True, 1.5, 0, False)])
def test_matrix_nms(settings, tmp_path):
    check(lambda x, y: C.matrix_nms(x, y, 0.2, *settings), BATCH, batches(False), tmp_path)


def test_nms(tmp_path):
    calls = [[boxes(np.random.default_rng(2), count)] for count in (1, 300)]
    check(lambda x: [C.nms(x, 0.3)], [Input((COUNT, 4))], calls, tmp_path)


def test_proposals_with_a_threshold_that_adapts(tmp_path):
    def propose(scores, deltas, sizes, anchors):
        return C.generate_proposals(scores, deltas, sizes, anchors, anchors * 0 + 0.1, 150, 40, 0.8, 2.0, 0.95, True)

    generator = np.random.default_rng(3)
    arrays = [generator.random((2, 3, 8, 9), np.float32), generator.standard_normal((2, 12, 8, 9), np.float32)]
    arrays += [np.float32([[40, 35], [30, 44]]), boxes(generator, 8, 9, 3, whole=False)]
    check(propose, [Input(each.shape) for each in arrays], [arrays], tmp_path)


class Detector(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.trunk, self.heads = (
            paddle.nn.LayerList(self._conv(*each, stride) for each in layers)
            for layers, stride in zip(data.layers(), (2, 1), strict=True)
        )
        for name, array in zip(("centres", "reaches"), data.anchors(), strict=True):
            self.register_buffer(name, paddle.to_tensor(array))

    @staticmethod
    def _conv(weight, bias, stride):
        layer = paddle.nn.Conv2D(weight.shape[1], weight.shape[0], weight.shape[2], stride, weight.shape[2] // 2)
        layer.set_state_dict({"weight": weight, "bias": bias})
        return layer

    def forward(self, x):
        maps = []
        for number, layer in enumerate(self.trunk):
            x = F.silu(layer(x))
            if number >= 2:
                maps.append(self.heads[number - 2](x).flatten(2))
        rows = F.sigmoid(paddle.concat(maps, 2))
        boxes = self.centres + self.reaches * rows[:, :4].transpose([0, 2, 1])
        limits = data.CONFIDENCE, 1000, data.MOST_DETECTIONS, data.IOU
        detections, _, counts = C.multiclass_nms3(boxes, rows[:, 4:], None, *limits, True, 1.0, -1)
        return detections, counts


def test_the_detector_converts_whole():
    layer = Detector()
    layer.eval()
    graph = trtcore.convert(layer, (data.image("few"),))
    for x in map(data.image, data.BLOBS):
        for actual, expected in zip(trtcore.evaluate(graph, x), in_paddle(layer, [x]), strict=True):
            assert_same(actual, expected, 1e-3)


@pytest.mark.parametrize("kernels", [False, True])
def test_the_detector_builds_saves_and_verifies(kernels, place, tmp_path):
    layer, options = Detector(), trtcore.BuildOptions(kernels=kernels)
    layer.eval()
    trtcore.compile(layer, (data.image("few"),), options=options).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    for x in map(data.image, data.BLOBS):
        report = trtcore.verify(model, layer, (x,), reference=place.device == "cpu")
        assert report.ok, report


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: paddle.unique(n, True, True, True),
        lambda x, n: paddle.unique_consecutive(n // 2, True, True),
        lambda x, n: [paddle.repeat_interleave(x, n, 0)],
        lambda x, n: [paddle.bincount(n), paddle.bincount(n, x, 9)],
        lambda x, n: [F.sequence_mask(n + 1)],
        lambda x, n: [paddle.arange(n.max()), x[: n[0]], x[n > 1]],
    ],
)
def test_sizes_from_data(function, tmp_path):
    generator = np.random.default_rng(4)
    calls = [[generator.random(count, np.float32), generator.integers(1, 5, count)] for count in (1, 30)]
    check(function, [Input((COUNT,)), Input((COUNT,), "int64")], calls, tmp_path)
