"""Affine quantisation to 8 bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.catalogue import Family, M, N, Values, case, constant, given, integers, normal
from trtcore.ir import Array

family = Family("quantisation")


def _along(parameter: Array, x: Array, axis: int | None) -> Array:
    return parameter if axis is None else parameter.reshape([-1 if each == axis else 1 for each in range(x.ndim)])


@family.op
def quantize(x: Array, step: Array, zero_point: Array, *, axis: int | None) -> Any:
    """`round(x / step) + zero_point`, halves to even, saturated to the zero point's type. With an `axis`, there is
    a step and a zero point for each place along it.
    """
    limits = np.iinfo(zero_point.dtype)
    levels = np.rint(x / _along(step, x, axis)) + _along(zero_point, x, axis)
    return levels.clip(limits.min, limits.max).astype(zero_point.dtype)


@family.op
def dequantize(levels: Array, step: Array, zero_point: Array, *, axis: int | None) -> Any:
    """`(levels - zero_point) * step`."""
    return (levels.astype(np.float64) - _along(zero_point, levels, axis)) * _along(step, levels, axis)


@family.op
def fake_quantize(x: Array, step: Array, zero_point: Array, *, axis: int | None) -> Any:
    """`quantize`, then `dequantize`."""
    return dequantize(quantize(x, step, zero_point, axis=axis), step, zero_point, axis=axis)


def _grid(step: Any, zero_point: Any, dtype: str) -> tuple[Values, Values]:
    return constant(given(step)), constant(given(zero_point, dtype))


_STEPS = [0.01, 0.05, 0.2]
for _name in ("quantize", "fake_quantize"):
    case(_name, "symmetric", normal(N, M), *_grid(0.03, 0, "int8"), axis=None)
    case(_name, "unsigned_with_a_zero_point", normal(N, M), *_grid(0.01, 70, "uint8"), axis=None)
    case(_name, "halves", given([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25]), *_grid(0.5, 0, "int8"), axis=None)
    case(_name, "halves_with_an_odd_zero_point", given([0.25, 0.75, 1.25]), *_grid(0.5, 3, "int8"), axis=None)
    case(_name, "saturates", given([-900.0, -64.0, 63.5, 900.0]), *_grid(0.5, 0, "int8"), axis=None)
    case(_name, "per_channel", normal(N, 3, 3), *_grid(_STEPS, [0, 0, 0], "int8"), axis=1)
case("dequantize", "symmetric", integers(-128, 128, N, M, dtype="int8"), *_grid(0.03, 0, "int8"), axis=None)
case("dequantize", "unsigned", integers(0, 256, N, M, dtype="uint8"), *_grid(0.01, 70, "uint8"), axis=None)
case("dequantize", "per_channel", integers(-128, 128, 3, 3, dtype="int8"), *_grid(_STEPS, [0, 5, -9], "int8"), axis=0)
