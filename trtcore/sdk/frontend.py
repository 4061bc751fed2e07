"""What a frontend is, and what it is asked."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtcore.errors import ConversionError
from trtcore.ir import Dim, DType, Graph, Size, SymbolicSize
from trtcore.ir.pairs import ComplexType, argument_type, as_complex


@dataclass(frozen=True, init=False)
class Input:
    """Stands for a tensor argument where there is no example. With no dtype, it has the source's own or float32.

    With `borrows_names`, a Dim that is named after its place, as `x_0`, takes the name that a file declares there.
    """

    shape: tuple[Size | Dim, ...]
    dtype: DType | ComplexType | None
    borrows_names: bool = field(default=False, compare=False, repr=False)

    def __init__(self, shape: Iterable[Size | Dim], dtype: object = None, *, borrows_names: bool = False) -> None:
        sizes = (
            tuple(int(x) if isinstance(x, np.integer) else x for x in shape) if isinstance(shape, Iterable) else None
        )
        if sizes is None or not all(
            isinstance(size, Dim | SymbolicSize) or (isinstance(size, int) and size >= 0) for size in sizes
        ):
            raise ConversionError(f"an Input's shape is a tuple of sizes and trtcore.Dims, not {shape!r}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", None if dtype is None else argument_type(dtype))
        object.__setattr__(self, "borrows_names", borrows_names)


@as_complex.register(Input)
def _complex_input(pairs: Input, dtype: ComplexType) -> Input:
    return Input(pairs.shape[:-1], dtype)


@dataclass(frozen=True)
class Request:
    """The arguments of `trtcore.convert`. A source given as a string arrives as a `pathlib.Path`."""

    source: Any
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic: Any = None


class Frontend(abc.ABC):
    """Translates one framework's models into the IR. Import the framework only once a source is accepted."""

    name: str
    sources: str  # what it takes, in words, for error messages
    requires: tuple[str, ...] = ()  # the distributions that it needs, for `trtcore doctor`

    @abc.abstractmethod
    def accepts(self, source: Any) -> bool:
        """Whether this is a source of the frontend's kind."""

    @abc.abstractmethod
    def convert(self, request: Request) -> Graph:
        """The imported graph, with an opaque node for each op that no converter takes."""

    def run(self, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The framework's own result, for `verify`. Tensors may come as NumPy arrays."""
        raise ConversionError(f"the {self.name} frontend cannot run its sources, so there is nothing to verify against")

    def examples(self, source: Any) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
        """The (args, kwargs) that a source carries with it, for `compile` to check its result on."""
        return None
