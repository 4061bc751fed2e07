"""Tensor types and source locations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trtcore.errors import with_preposition
from trtcore.ir.dims import Shape, Size, product, provably_equal, resolve
from trtcore.ir.dtypes import DType


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element_count(self) -> Size:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def with_shape(self, shape: Iterable[Size]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def provably_equals(self, other: TensorType) -> bool:
        return (self.dtype, self.rank) == (other.dtype, other.rank) and all(
            map(provably_equal, self.shape, other.shape)
        )

    def shape_at(self, dims: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(resolve(size, dims) for size in self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Location:
    """Where a node came from: the framework's op, the layer that holds it, and the user's line."""

    op: str = ""
    layer: str = ""
    file: str = ""
    line: int = 0
    code: str = ""

    @property
    def place(self) -> str:
        parts = [f"{self.file}:{self.line}" if self.file else "", f"in {self.layer}" if self.layer else ""]
        return " ".join(filter(None, parts)) + (f": {self.code}" if self.code else "")

    def __str__(self) -> str:
        return f"{self.op} {with_preposition(self.place)}" if self.op and self.place else self.op or self.place
