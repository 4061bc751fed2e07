"""The dtype in which mixed operands meet."""

from __future__ import annotations

import functools

import numpy as np

from trtcore.builder.core import Operand
from trtcore.ir import DType, SymbolicSize, Value, bounds


def promote_types(a: DType, b: DType) -> DType:
    """Floats win over integers and integers over bool. Within a category, the smallest type that holds both."""
    if a is b or _category(a) != _category(b):
        return max(a, b, key=_category)
    if a.itemsize == b.itemsize:
        return DType.FLOAT32 if a.is_float else DType.INT32
    return max(a, b, key=lambda dtype: dtype.itemsize)


def result_type(*operands: Operand) -> DType:
    """Python numbers and sizes adapt to the tensors, unless they are of a higher category."""
    tensors = [DType.of(x.dtype) for x in operands if isinstance(x, Value | np.ndarray)]
    scalars = [_scalar_type(x) for x in operands if not isinstance(x, Value | np.ndarray)]
    strong, weak = (functools.reduce(promote_types, dtypes, DType.BOOL) for dtypes in (tensors, scalars))
    return weak if _category(weak) > _category(strong) else strong


def holds_exactly(dtype: DType, operand: Operand) -> bool:
    """False for a scalar that would change on its way into a half-precision or integer type."""
    if isinstance(operand, Value | np.ndarray) or (dtype.is_float and not dtype.is_half):
        return True
    if isinstance(operand, SymbolicSize):
        return dtype is DType.INT64 or (dtype.is_integer and all(holds_exactly(dtype, end) for end in bounds(operand)))
    if not dtype.is_half:
        return dtype.limits[0] <= operand <= dtype.limits[1]
    with np.errstate(all="ignore"):
        return float(np.array(float(operand)).astype(dtype.numpy)) == operand


def _scalar_type(scalar: object) -> DType:
    if isinstance(scalar, bool | np.bool_):
        return DType.BOOL
    return DType.FLOAT32 if isinstance(scalar, float | np.floating) else DType.INT64


def _category(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)
