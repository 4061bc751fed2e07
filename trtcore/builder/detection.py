"""Non-maximum suppression."""

from __future__ import annotations

from trtcore.builder.control import Control
from trtcore.builder.core import Operand
from trtcore.errors import GraphError
from trtcore.ir import DType, Value
from trtcore.ops.detection import MatrixDecay, NonMaxSuppression


class Detection(Control):
    def non_max_suppression(
        self,
        boxes: Value,
        scores: Value,
        threshold: float | Value,
        *,
        valid: Operand = True,
        classes: Value | None = None,
        pixel_offset: int = 0,
        closed: bool = False,
        eta: float = 1.0,
        most_candidates: int | None = None,
        most_kept: int | None = None,
    ) -> list[Value]:
        """The positions [..., k] of the boxes that are kept, by falling score and padded with 0, and their count [...].

        Scores are [..., n], and the boxes (x1, y1, x2, y2) broadcast to [..., n, 4]. A box goes if its IoU with a kept
        one of its class is above the threshold. [Detection](detection.md) has the other settings.
        """
        if scores.rank < 1 or not 2 <= boxes.rank <= scores.rank + 1 or boxes.shape[-1] != 4:
            raise GraphError(
                f"it takes boxes of [..., n, 4] and scores of [..., n], not {boxes.type} and {scores.type}"
            )
        self.guards.equal(boxes.shape[-2], scores.shape[-1], "each box needs a score")
        boxes = self.with_rank(self._for_overlaps(boxes), scores.rank + 1)
        shape = (*scores.shape[:-2], *boxes.shape[-3:]) if boxes.shape[-3:-2] == (1,) else (*scores.shape, 4)
        operands = [self.broadcast_to(boxes, shape), self._for_overlaps(scores)]
        operands.append(self.broadcast_to(self.tensor(valid, DType.BOOL), scores.shape))
        if classes is not None:
            classes = classes if classes.dtype is DType.INT32 else self.cast(classes, DType.INT64)
            operands.append(self.broadcast_to(classes, scores.shape))
        if isinstance(threshold, Value):
            operands.append(self.reshape(self.cast(threshold, boxes.dtype), ()))
        fixed = None if isinstance(threshold, Value) else float(threshold)
        op = NonMaxSuppression(fixed, int(pixel_offset), closed, float(eta), most_candidates, most_kept)
        return self.emit_all(op, operands)

    def matrix_decay(self, boxes: Value, valid: Value, *, sigma: float | None = None, pixel_offset: int = 0) -> Value:
        """The factors [..., n] by which matrix NMS lowers scores: linear, or Gaussian with `sigma`.

        The boxes [..., n, 4] come by falling score, and the `valid` ones first.
        """
        return self.emit(MatrixDecay(sigma, int(pixel_offset)), self._for_overlaps(boxes), valid)

    def _for_overlaps(self, x: Value) -> Value:
        return x if x.dtype is DType.FLOAT64 else self.cast(x, DType.FLOAT32)
