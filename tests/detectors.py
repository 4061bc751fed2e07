"""A YOLO-style detector in torch, with 8,400 anchors and 80 classes. Its post-processing needs torchvision."""

import torch
import torch.nn.functional as F
from torch import nn

from tests import detector_data as data


def _conv(weight, bias, stride):
    layer = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], stride, weight.shape[2] // 2)
    layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return layer


class Network(nn.Module):
    """Gives boxes [batch, 8400, 4] and scores [batch, 8400, 80]."""

    def __init__(self):
        super().__init__()
        trunk, heads = data.layers()
        self.trunk = nn.ModuleList(_conv(*each, 2) for each in trunk)
        self.heads = nn.ModuleList(_conv(*each, 1) for each in heads)
        for name, array in zip(("centres", "reaches"), data.anchors(), strict=True):
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, x):
        features = []
        for layer in self.trunk:
            x = F.silu(layer(x))
            features.append(x)
        maps = [head(each).flatten(2) for head, each in zip(self.heads, features[2:], strict=True)]
        rows = torch.cat(maps, 2).transpose(1, 2).sigmoid()
        return self.centres + self.reaches * rows[..., :4], rows[..., 4:]


def post_process(boxes, scores):
    """The boxes, scores and labels of the first image's detections."""
    from torchvision.ops import batched_nms

    best, labels = scores[0].max(1)
    is_confident = best > data.CONFIDENCE
    boxes, best, labels = boxes[0][is_confident], best[is_confident], labels[is_confident]
    kept = batched_nms(boxes, best, labels, data.IOU)
    return boxes[kept], best[kept], labels[kept]


class Detector(nn.Module):
    def __init__(self):
        import torchvision  # noqa: F401

        super().__init__()
        self.network = Network()

    def forward(self, x):
        return post_process(*self.network(x))


def image(detections, seed=0):
    return torch.from_numpy(data.image(detections, seed))
