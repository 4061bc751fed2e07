"""Non-maximum suppression, against a box-by-box one in plain NumPy."""

import numpy as np

from tests.graph_cases.case import N, Spec, case, fixed, ints, uniform
from trtcore import Dim

BOXES = Dim("boxes", min=1, opt=300, max=2500)


def boxes(*shape, field=200, side=60, dtype="float32"):
    """Of whole numbers, so that some only touch, some have no area, and some IoUs equal a threshold."""

    def make(generator, shape):
        corners = generator.integers(0, field, (*shape[:-1], 2))
        return np.concatenate([corners, corners + generator.integers(0, side, corners.shape)], -1)

    return Spec((*shape, 4), dtype, make)


def scores(*shape):
    return Spec(shape, "float32", lambda generator, shape: np.round(generator.standard_normal(shape), 2))


def iou(box, others, offset, closed):
    width = np.minimum(box[2], others[:, 2]) - np.maximum(box[0], others[:, 0])
    height = np.minimum(box[3], others[:, 3]) - np.maximum(box[1], others[:, 1])
    meet = (width >= 0) & (height >= 0) if closed else (width + offset > 0) & (height + offset > 0)
    areas = [(x[..., 2] - x[..., 0] + offset) * (x[..., 3] - x[..., 1] + offset) for x in (box, others)]
    shared = (width + offset) * (height + offset)
    with np.errstate(all="ignore"):
        return np.where(meet, shared / (areas[0] + areas[1] - shared), 0)


def greedy(boxes, scores, threshold, valid=True, classes=0, pixel_offset=0, closed=False, eta=1, **limits):
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    valid, classes = (np.broadcast_to(each, scores.shape) for each in (valid, classes))
    positions = np.zeros((*scores.shape[:-1], min([scores.shape[-1], *limits.values()])), np.int64)
    counts = np.zeros(scores.shape[:-1], np.int64)
    for at in np.ndindex(counts.shape):
        kept, limit = np.zeros(0, np.int64), np.float32(threshold)
        order = [i for i in np.argsort(-scores[at], kind="stable") if valid[at][i]][: limits.get("most_candidates")]
        for i in order:
            rivals = kept[classes[at][kept] == classes[at][i]]
            if (
                len(kept) < positions.shape[-1]
                and (iou(boxes[at][i], boxes[at][rivals], pixel_offset, closed) <= limit).all()
            ):
                kept = np.append(kept, i)
                limit = limit * np.float32(eta) if limit > 0.5 else limit
        counts[at], positions[at][: len(kept)] = len(kept), kept
    return [positions, counts]


def suppression(name, threshold, lowest, *inputs, precision=None, **settings):
    """What is not valid is NaN, as padding may be."""

    def build(b, boxes, scores, classes=None):
        valid = b.greater(scores, lowest)
        if boxes.shape[:-1] == scores.shape:
            boxes, scores = b.where(b.unsqueeze(valid, -1), boxes, np.nan), b.where(valid, scores, np.nan)
        return b.non_max_suppression(boxes, scores, threshold, valid=valid, classes=classes, **settings)

    def expected(boxes, scores, classes=0):
        return greedy(boxes, scores, threshold, scores > lowest, classes, **settings)

    case(name, build, expected, *inputs, precision=precision)


suppression("nms", 0.5, -1, boxes(BOXES), scores(BOXES))
suppression("nms_of_a_few", 0.1, -9, boxes(N, field=20), scores(N))
suppression("nms_of_nothing", 0.5, 9, boxes(700), scores(700))
suppression("nms_at_the_threshold", 0.3, -9, boxes(6, 400, field=9, side=9), scores(6, 400))
suppression("nms_of_classes", 0.45, 0, boxes(8400, field=600), scores(8400), ints(0, 80, 8400), precision="fp16")
suppression("nms_of_shared_boxes", 0.4, 2, boxes(1, 1, 8400), scores(1, 80, 8400), most_kept=40)
suppression("nms_in_pixels", 0.2, -1, boxes(N, 600), scores(N, 600), closed=True, pixel_offset=1, most_candidates=333)
suppression("nms_of_points", 0.25, -1, boxes(300, field=20, side=4), scores(300), closed=True)
suppression("nms_that_adapts", 0.8, -1, boxes(N, 90, field=30), scores(N, 90), closed=True, eta=0.97, most_kept=25)
case(
    "nms_of_a_chain",  # in which each box would suppress the next
    lambda b, x, threshold: b.non_max_suppression(x, b.full(x.shape[:1], 1.0), threshold),
    lambda x, threshold: [np.r_[0:600:2, [0] * 300], np.int64(300)],
    fixed(np.arange(600)[:, None] * [1, 0, 1, 0] + [0, 0, 4, 4]),
    fixed(0.5),
)


def decays(boxes, shares, sigma):
    result = np.ones(boxes.shape[:-1], np.float32)
    for row, count in enumerate((shares[:, 0] * boxes.shape[1]).astype(int)):
        ious = np.triu([iou(box, boxes[row], 1, True) for box in boxes[row]], 1)[:count, :count]
        worst = ious.max(0, initial=0)[:, None]
        terms = (1 - ious) / (1 - worst) if sigma is None else np.exp((worst**2 - ious**2) * sigma)
        result[row, :count] = np.nanmin(terms, 0, initial=1)
    return result


def matrix_decay(b, boxes, shares):
    valid = b.less(b.iota(boxes.shape[1]), b.cast(b.multiply(shares, boxes.shape[1]), "int64"))
    return [b.matrix_decay(boxes, valid, sigma=sigma, pixel_offset=1) for sigma in (None, 2.0)]


case(
    "matrix_decay",
    matrix_decay,
    lambda boxes, shares: [decays(boxes, shares, sigma) for sigma in (None, 2.0)],
    boxes(3, BOXES),
    uniform(0, 1, 3, 1),
)
