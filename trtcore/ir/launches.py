"""What runs on the GPU outside TensorRT: launches of CUDA kernels, and calls of NVIDIA's libraries.

They name buffers by number: a kernel op's operands, then its results, then its temporaries.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from trtcore.ir.dims import Size, SymbolicSize, resolve
from trtcore.ir.types import TensorType

T = TypeVar("T")


@dataclass(frozen=True)
class Argument:
    """One parameter of a kernel. A `buffer` is its address plus `offset` bytes, and `null` a null pointer."""

    kind: Literal["buffer", "null", "int8", "int16", "int32", "int64", "float32", "float64"]
    value: Size | float = 0
    offset: Size = 0


@dataclass(frozen=True)
class Launch:
    """One launch of a CUDA kernel. `code` is text in CUDA C++ or PTX, or the bytes of a cubin.

    `natives` has a launch to take its place on each of some architectures. One that `overlaps` may start before the
    launch before it has ended, from sm90 on, and must wait for that with `griddepcontrol.wait`.
    """

    language: Literal["cuda", "ptx", "cubin"]
    code: str | bytes = dataclasses.field(repr=False)
    function: str
    grid: tuple[Size, ...]
    block: tuple[int, ...]
    arguments: tuple[Argument, ...]
    shared_bytes: Size = 0
    natives: tuple[tuple[int, Launch], ...] = ()
    overlaps: bool = False

    @property
    def buffers(self) -> list[Any]:
        own = [each.value for each in self.arguments if each.kind == "buffer"]
        return [*own, *(number for _, native in self.natives for number in native.buffers)]

    def on(self, architecture: int) -> Launch:
        return dict(self.natives).get(architecture, self)

    def __str__(self) -> str:
        return self.function


@dataclass(frozen=True)
class LibraryCall:
    """One routine of a library. Its module in `runtime/steps` says what the buffers and the settings are."""

    routine: Literal["cudnn.attention", "cudnn.convolution", "cublaslt.matmul", "cuda.fill"]
    buffers: tuple[int | None, ...]
    settings: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        return self.routine


GpuCall: TypeAlias = Launch | LibraryCall
_RECORDS = Argument | Launch | LibraryCall | TensorType


def symbols_in(item: object) -> list[SymbolicSize]:
    """The symbolic sizes in a call or a type, or in tuples of them."""
    if isinstance(item, _RECORDS):
        item = tuple(vars(item).values())
    if isinstance(item, tuple):
        return [size for each in item for size in symbols_in(each)]
    return [item] if isinstance(item, SymbolicSize) else []


def at_dims(item: T, dims: Mapping[str, int]) -> T:
    """The item with each symbolic size replaced by its value."""
    resolved: Any = item
    if isinstance(item, SymbolicSize):
        resolved = resolve(item, dims)
    elif isinstance(item, tuple):
        resolved = tuple(at_dims(each, dims) for each in item)
    elif isinstance(item, _RECORDS):
        resolved = dataclasses.replace(item, **{name: at_dims(each, dims) for name, each in vars(item).items()})
    return resolved  # type: ignore[no-any-return]
