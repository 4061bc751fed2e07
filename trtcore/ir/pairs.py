"""Complex tensors at a model's border. Inside it they are pairs: real, with a last axis for the two parts."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.ir.dtypes import DType


class ComplexType(enum.StrEnum):
    """The element type of a complex argument or result. No value of a graph has it."""

    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"

    @classmethod
    def named(cls, dtype: object) -> ComplexType | None:
        """From what `DType.of` takes. None for any other type."""
        name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype).rpartition(".")[2]
        return next((each for each in cls if each == name), None)

    @classmethod
    def with_parts(cls, part: DType) -> ComplexType:
        return cls.COMPLEX128 if part is DType.FLOAT64 else cls.COMPLEX64

    @property
    def part(self) -> DType:
        return DType.FLOAT64 if self is ComplexType.COMPLEX128 else DType.FLOAT32

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def is_float(self) -> bool:
        return True


def argument_type(dtype: object) -> DType | ComplexType:
    """`DType.of`, where a complex type will do too."""
    return ComplexType.named(dtype) or DType.of(dtype)


@functools.singledispatch
def as_pairs(tensor: Any, dtype: ComplexType, name: str) -> Any:
    """A view of a tensor that must have this dtype. The runtime, which knows tensors, registers how."""
    raise InputError(f"{name!r} must be a tensor or a NumPy array, not a {type(tensor).__name__}")


@functools.singledispatch
def as_complex(pairs: Any, dtype: ComplexType) -> Any:
    """The inverse of `as_pairs`."""
    raise InputError(f"a {type(pairs).__name__} cannot hold complex numbers")
