"""Weight-only quantisation of a matrix, by rounding to the nearest level."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trtcore.ir import Array
from trtcore.ops.quantisation import LEVELS, step_for

INT4_BLOCK = 32  # the weights that share a scale. It is what one thread loads at once


def packed_shapes(shape: tuple[int, ...], format: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """Those of the codes and of the scales."""
    rows, width = shape
    return ((rows, width // 2), (rows, width // INT4_BLOCK)) if format == "int4" else ((rows, width), (rows, 1))


def packed(rows: Array, format: str) -> tuple[Array, Array]:
    """The codes and the scales of some finite rows."""
    low, high = LEVELS[format]
    blocks = rows.astype(np.float32).reshape(*packed_shapes(rows.shape, format)[1], -1)
    largest, least = blocks.max(-1), blocks.min(-1)
    if format == "int4":  # the extreme weight takes the lowest level, which has no opposite, so that all 16 are used
        scales = (np.where(largest > -least, largest, least) / low).astype(np.float16)
        scales[scales == 0] = np.finfo(np.float16).smallest_subnormal
    else:
        scales = step_for(np.maximum(largest, -least), format).astype(np.float16)
    blocks /= scales[..., None].astype(np.float32)
    levels = np.clip(blocks, low, high, out=blocks).reshape(rows.shape)
    if format == "fp8":
        return levels.astype(ml_dtypes.float8_e4m3fn).view(np.uint8), scales
    codes = (np.rint(levels, out=levels) - low).astype(np.uint8)
    return (codes[:, ::2] | codes[:, 1::2] << 4 if format == "int4" else codes), scales
