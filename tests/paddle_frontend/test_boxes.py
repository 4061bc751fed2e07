"""Box decoding, Viterbi decoding, deformable convolution and matrices against Paddle."""

import numpy as np
import pytest

import trtcore
from tests.support import EXACT_FLOAT32, assert_same, normal
from trtcore import Dim, Input

paddle = pytest.importorskip("paddle")
V, L = paddle.vision.ops, paddle.linalg
N, H = Dim("n", 1, 2, 4), Dim("h", 3, 5, 9)


class Function(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *args):
        return self.function(*args)


def check(function, shapes, make, is_dynamic, tolerance=None, precision=None):
    calls = [
        make(*(normal(*(getattr(x, size, x) for x in shape), seed=seed) for seed, shape in enumerate(shapes)))
        for size in (("opt", "min", "max") if is_dynamic else ("opt",))
    ]
    inputs = [Input(shape if is_dynamic else x.shape, x.dtype.name) for shape, x in zip(shapes, calls[0], strict=True)]
    graph = trtcore.convert(Function(function), inputs)
    model = trtcore.compile(graph, precision=precision, options=EXACT_FLOAT32)
    runners = [lambda *arrays: trtcore.evaluate(graph, *arrays), model.reference, *[model][: trtcore.gpu_count()]]
    for arrays in calls:
        expected = function(*map(paddle.to_tensor, arrays))
        for runner in runners:
            for actual, wanted in zip(runner(*arrays), expected, strict=True):
                assert_same(actual, wanted.numpy(), tolerance)


def unchanged(*arrays):
    return arrays


def yolo(x, sizes):
    return [
        *V.yolo_box(x[:, :16], sizes, [10, 13, 33, 23], 3, 0.4, 16),
        *V.yolo_box(x, sizes, [10, 13, 16, 30, 33, 23], 1, 0.5, 8, False, None, 1.2, True, 0.3),
    ]


def priors(x, image):
    return [
        *V.prior_box(x, image, [2.0, 5.0], [4.0, 9.0], [2.0, 1.0, 0.5, 3.0], flip=True, clip=True),
        *V.prior_box(x, image, [3.0], [6.0], [2.0], steps=[4.0, 5.0], offset=0.2, min_max_aspect_ratios_order=True),
        *V.prior_box(x, image, [3.0], None, [0.5], [0.3, 0.2, 0.1, 0.4], steps=[4.0, 0.0]),
    ]


def coded(anchors, variances, boxes, deltas):
    return [
        V.box_coder(anchors, variances, boxes),
        V.box_coder(anchors, [0.1, 0.2, 0.3, 0.4], boxes, box_normalized=False),
        V.box_coder(anchors, variances, deltas, "decode_center_size", False),
        V.box_coder(anchors, variances, deltas.transpose([1, 0, 2]), "decode_center_size", axis=1),
        V.box_coder(anchors, [0.1, 0.2, 0.3, 0.4], deltas.transpose([1, 0, 2]), "decode_center_size", axis=1),
    ]


def deformed(x, offsets, mask, weight):
    settings = {"stride": (1, 2), "padding": (2, 1), "dilation": (2, 1), "deformable_groups": 3, "groups": 2}
    return [V.deform_conv2d(x, offsets * 3, weight, mask=each, **settings) for each in (mask, None)]


def algebra(a, y):
    factor = L.cholesky(a @ a.transpose([0, 2, 1]), upper=True)
    return [
        L.inv(a),
        L.solve(a, y),
        L.det(a),
        L.slogdet(a),
        L.cholesky_solve(y, factor, upper=True),
        L.triangular_solve(factor, y, transpose=True),
        L.matrix_power(a[0], -2),
    ]


CASES = {
    "yolo_box": (yolo, [(N, 21, H, 4), (N, 2)], lambda x, sizes: (x, np.int32(abs(sizes) * 200 + 30))),
    "prior_box": (priors, [(N, 1, H, 4), (N, 3, Dim("height", 8, 20, 40), 24)], unchanged),
    "box_coder": (
        coded,
        [(H, 4), (H, 4), (N, 4), (N, H, 4)],
        lambda anchors, variances, *others: (np.sort(anchors), abs(variances) + 0.1, *others),
    ),
    "deformable_conv": (deformed, [(N, 6, H, 7), (N, 36, H, 4), (N, 18, H, 4), (6, 3, 3, 2)], unchanged, 1e-3),
    "matrices": (algebra, [(N, 3, 3), (N, 3, 2)], lambda a, y: (a + 5 * np.eye(3, dtype="f")[::-1], y), 1e-3),
}


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_ops_match_paddle(name, is_dynamic):
    function, shapes, make, *tolerance = CASES[name]
    check(function, shapes, make, is_dynamic, *tolerance)


def test_yolo_boxes_keep_their_pixels_in_half():
    check(*CASES["yolo_box"], False, 4e-3, "fp16")


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("lengths", [[3, 1, 0, 2], [1, 1, 1, 1], [2, 9, 4, 7]])
def test_viterbi_decoding(lengths, is_dynamic):
    def decode(*args):
        return [each.scale(2) for has_ends in (False, True) for each in paddle.text.viterbi_decode(*args, has_ends)]

    def make(emissions, transitions, _):
        return emissions, transitions, np.minimum(lengths[: len(emissions)], emissions.shape[1])

    check(decode, [(N, H, 5), (5, 5), (N,)], make, is_dynamic)
