"""A stand-in for torchvision's `batched_nms`, which branches on the number of boxes and so cannot be exported."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch import Tensor


@torch.library.custom_op("trtcore::batched_nms", mutates_args=())
def _batched_nms(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    for each in classes.unique():  # type: ignore[no-untyped-call]
        members = (classes == each).nonzero()[:, 0]
        is_kept[members[torch.ops.torchvision.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(stable=True, descending=True)
    return order[is_kept[order]]


@_batched_nms.register_fake
def _batched_nms_type(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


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
