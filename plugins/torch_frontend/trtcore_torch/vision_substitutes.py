"""Stand-ins for torchvision's NMS.

`batched_nms` branches on the number of boxes and so cannot be exported. `nms` is traced as if it kept at least two.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket

_NMS_NAMES = ("torchvision.nms", "torchvision.nms.default")


@torch.library.custom_op("trtcore::batched_nms", mutates_args=())
def _batched_nms(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    for each in classes.unique():
        members = (classes == each).nonzero()[:, 0]
        is_kept[members[torch.ops.torchvision.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(stable=True, descending=True)
    return order[is_kept[order]]


@_batched_nms.register_fake
def _batched_nms_type(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.custom_op("trtcore::nms", mutates_args=())
def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    kept: Tensor = torch.ops.torchvision.nms(boxes, scores, threshold)
    return kept


@_nms.register_fake
def _nms_type(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def is_nms(function: Any) -> bool:
    """By name, since the op exists only once torchvision is imported."""
    return isinstance(function, OpOverload | OpOverloadPacket) and str(function) in _NMS_NAMES


def nms_of_any_count(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    kept: Tensor = _nms(dets, scores, iou_threshold)
    return kept


def _stand_in(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """It runs with the globals of torchvision's module."""
    kept: Tensor = torch.ops.trtcore.batched_nms(boxes, scores, idxs, iou_threshold)
    return kept


@contextlib.contextmanager
def batched_nms_as_one_op() -> Iterator[None]:
    """Models import the function by name, and no mode of torch sees it, so its code is exchanged for the time being."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", None)
    code = getattr(function, "__code__", None)
    if function is None or code is None or code is _stand_in.__code__ or code.co_freevars:
        yield
        return
    function.__code__ = _stand_in.__code__
    try:
        yield
    finally:
        function.__code__ = code
