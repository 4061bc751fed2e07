"""The accumulation type of matmuls, convolutions and attention, and how a sum in float16 is computed."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from trtcore.ir import Array, DType, Op

_TERMS_PER_ROUNDING = 16  # as in TensorRT-RTX's kernels
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True)
class Accumulating(Op):
    """An op that sums products. `accumulation` is the type of those sums, float16 or float32, for fp16 operands.

    None leaves it open, and the evaluator then sums in float32. A final graph has it set wherever there is a choice.
    """

    accumulation: DType | None = field(default=None, kw_only=True, metadata={"omit_none": True})

    def _matmul(self, a: Array, b: Array) -> Array:
        if self.accumulation is not DType.FLOAT16:
            return np.asarray(a @ b)
        total = np.asarray(a[..., :0] @ b[..., :0, :], np.float32)
        for start in range(0, a.shape[-1], _TERMS_PER_ROUNDING):
            terms = slice(start, start + _TERMS_PER_ROUNDING)
            total += a[..., terms] @ b[..., terms, :]
            _round_to_float16(total)
        return total


def _round_to_float16(x: Array) -> None:
    """In place, on float32. NumPy's own conversion there and back takes five times as long."""
    # Beside a number 2**13 times as large, float32 keeps just the bits that float16 has.
    large = (x.view(np.uint32) & _EXPONENT_BITS).view(np.float32)
    np.clip(large, 2.0**-14, 2.0**15, out=large)
    large *= 1.5 * 2**13
    x += large
    x -= large
    x *= 2.0**112  # overflows where float16 does
    x *= 2.0**-112
