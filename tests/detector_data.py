"""The seeded weights and the images of a YOLO-style detector, in NumPy, so that each frontend builds the same one."""

from itertools import pairwise

import numpy as np

SIDE, CLASSES, STRIDES = 640, 80, (8, 16, 32)
CONFIDENCE, IOU, MOST_DETECTIONS = 0.25, 0.45, 300
REACH = 8  # of a box's side from its anchor, in strides
BLOBS = {"no": 0, "few": 3, "many": 90}
_WIDTHS = (3, 16, 32, 64, 128, 256)
_CLASS_BIAS, _CLASS_GAIN = -6.0, 16.0


def layers():
    """(weight, bias) of five 3x3 convolutions of stride 2, and of the 1x1 heads on the last three."""
    generator = np.random.default_rng(0)

    def weight(outputs, inputs, side):
        return np.float32(generator.standard_normal((outputs, inputs, side, side)) * np.sqrt(2 / inputs) / side)

    trunk = [(weight(b, a, 3), np.zeros(b, np.float32)) for a, b in pairwise(_WIDTHS)]
    gains, bias = (np.float32([box] * 4 + [kind] * CLASSES) for box, kind in ((1, _CLASS_GAIN), (0, _CLASS_BIAS)))
    return trunk, [(weight(4 + CLASSES, width, 1) * gains[:, None, None, None], bias) for width in _WIDTHS[3:]]


def anchors():
    """A box is `centres + reaches * sigmoid(the first four channels)`. Both are [8400, 4]."""
    centres, reaches = [], []
    for stride in STRIDES:
        y, x = (np.indices((SIDE // stride,) * 2).reshape(2, -1) + 0.5) * stride
        centres.append(np.stack([x, y, x, y], 1))
        reaches.append(np.tile(np.array([-1, -1, 1, 1]) * REACH * stride, (len(x), 1)))
    return np.float32(np.concatenate(centres)), np.float32(np.concatenate(reaches))


def image(detections, seed=0):
    """Blobs of colour on faint noise, which give "no", "few" or "many" detections."""
    generator = np.random.default_rng(seed)
    pixels, steps = generator.standard_normal((3, SIDE, SIDE)) * 0.01, np.arange(SIDE)
    for _ in range(BLOBS[detections]):
        width, colour = generator.uniform(8, 20), generator.standard_normal(3)
        rows, columns = (np.exp(-(((steps - generator.uniform(0, SIDE)) / width) ** 2) / 2) for _ in "yx")
        pixels += (0.6 * colour / np.linalg.norm(colour))[:, None, None] * np.outer(rows, columns)
    return np.float32(pixels[None])
