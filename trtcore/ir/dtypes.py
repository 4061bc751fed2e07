"""Element types."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from trtcore.errors import UnsupportedFormError

Array: TypeAlias = npt.NDArray[Any]


class DType(enum.StrEnum):
    """An element type. It compares equal to its NumPy name."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def of(cls, dtype: object) -> DType:
        """The DType for a name, a NumPy type, or a framework's type that prints as `framework.name`."""
        name = _name_of(np.dtype(dtype)) if isinstance(dtype, np.dtype | type) else str(dtype).rpartition(".")[2]
        try:
            return cls(name)
        except ValueError:
            raise UnsupportedFormError(f"dtype {name} is not supported; use one of {', '.join(cls)}") from None

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self is DType.BFLOAT16 else self.value)

    @functools.cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @functools.cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @functools.cached_property
    def is_half(self) -> bool:
        return self in (DType.FLOAT16, DType.BFLOAT16)

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value."""
        if self.is_float:
            highest = float(ml_dtypes.finfo(self.numpy).max)
            return -highest, highest
        return (0, 1) if self is DType.BOOL else (np.iinfo(self.numpy).min, np.iinfo(self.numpy).max)


@functools.lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out anew each time, and every pass asks for that of every constant."""
    return dtype.name
