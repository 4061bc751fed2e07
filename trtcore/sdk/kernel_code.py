"""A kernel's code, and launches of it whose arguments are checked against its parameters."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from trtcore.builder.kernels import Buffer, KernelLaunch, Output, Temporary
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import Size, SymbolicSize, Value, bounds, product
from trtcore.ir.launches import Argument, Launch
from trtcore.sdk.kernel_parameters import Entry, Parameter, entry_in_cubin, entry_in_cuda, entry_in_ptx
from trtcore.sdk.kernel_targets import target_architectures
from trtcore.target.architectures import AMPERE

KernelArgument: TypeAlias = Buffer | Size | float | None

_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024


@dataclass(frozen=True)
class KernelCode:
    """The kernel `function` in CUDA C++, in PTX or in a cubin. Nothing is compiled until `launch`."""

    code: str | bytes = field(repr=False)
    function: str
    language: Literal["cuda", "ptx", "cubin"] = "cuda"

    def __post_init__(self) -> None:
        if self.language not in ("cuda", "ptx", "cubin"):
            raise GraphError(f'the language of a kernel is "cuda", "ptx" or "cubin", not {self.language!r}')
        if not isinstance(self.code, bytes if self.language == "cubin" else str):
            raise GraphError('CUDA C++ and PTX are given as text, and a cubin as bytes with language="cubin"')
        if not isinstance(self.function, str) or not re.fullmatch(r"[A-Za-z_]\w*", self.function, re.ASCII):
            raise GraphError(f"{self.function!r} is not the name of a function")

    def launch(
        self,
        *arguments: KernelArgument,
        grid: Size | Sequence[Size],
        block: int | Sequence[int],
        shared_bytes: Size = 0,
    ) -> KernelLaunch:
        """A launch for `Builder.kernel`. A Value, an Output or a Temporary is passed as its address, and None as null.

        Numbers and sizes take the type of their parameter. `shared_bytes` is the dynamic shared memory.
        """
        buffers = buffers_among(arguments)
        entry, targets = self._entry(), target_architectures()
        if unfit := [each for each in targets if not self._runs_on(entry, each)]:
            raise UnsupportedFormError(
                f"the {self.language} code of {self.function} is for sm{entry.architecture}, "
                f"and does not run on sm{unfit[0]}"
            )
        launch = checked_launch(self, entry, arguments, buffers, grid, block, shared_bytes)
        return KernelLaunch(launch, buffers, entry.architecture)

    def _entry(self) -> Entry:
        if isinstance(self.code, bytes):
            return entry_in_cubin(self.code, self.function)
        if self.language == "ptx":
            return entry_in_ptx(self.code, self.function)
        return entry_in_cuda(self.code, self.function, min(target_architectures(), default=AMPERE))

    def _runs_on(self, entry: Entry, architecture: int) -> bool:
        is_one_generation = self.language != "cubin" or architecture // 10 == entry.architecture // 10
        return architecture >= entry.architecture and is_one_generation


def buffers_among(arguments: Sequence[object]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(each for each in arguments if isinstance(each, Value | Output | Temporary)))


def checked_launch(
    code: KernelCode,
    entry: Entry,
    arguments: Sequence[KernelArgument],
    buffers: Sequence[Buffer],
    grid: Size | Sequence[Size],
    block: int | Sequence[int],
    shared_bytes: Size,
) -> Launch:
    name = code.function
    if len(arguments) != len(entry.parameters):
        raise GraphError(f"the kernel {name} has {len(entry.parameters)} parameters, and is given {len(arguments)}")
    passed = tuple(
        _argument(given, parameter, buffers, f"argument {place} of the kernel {name}")
        for place, (given, parameter) in enumerate(zip(arguments, entry.parameters, strict=True))
    )
    blocks = _extents(grid, 0, _LARGEST_GRID, f"the grid of {name}")
    threads: Any = _extents(block, 1, _LARGEST_BLOCK, f"the block of {name}")
    if not all(isinstance(each, int) for each in threads) or bounds(product(threads))[1] > _MOST_THREADS:
        raise GraphError(f"the block of {name} must have a fixed number of threads up to {_MOST_THREADS}, not {block}")
    (shared,) = _extents([shared_bytes], 0, _LARGEST_GRID[:1], f"the shared bytes of {name}")
    return Launch(code.language, code.code, name, blocks, threads, passed, shared)


def _extents(given: Any, least: int, most: Sequence[int], what: str) -> tuple[Size, ...]:
    """A dynamic one is refused only if it never fits; the launch itself checks each shape."""
    listed = given if isinstance(given, tuple | list) else [given]
    sizes = tuple(int(each) if isinstance(each, np.integer) else each for each in listed)
    if not 0 < len(sizes) <= len(most) or not all(isinstance(each, int | SymbolicSize) for each in sizes):
        raise GraphError(f"{what} must be whole numbers or sizes, {len(most)} at most, not {given!r}")
    if any(high < least or low > limit for (low, high), limit in zip(map(bounds, sizes), most, strict=False)):
        raise GraphError(f"{what} must be from {least} to {list(most[: len(sizes)])}, not {list(sizes)}")
    return sizes


def _argument(given: Any, parameter: Parameter, buffers: Sequence[Buffer], what: str) -> Argument:
    if parameter.kind == "object" or parameter.bytes not in (1, 2, 4, 8):
        raise GraphError(f"{what} is neither a pointer nor a plain number in the code; pass its parts one by one")
    if given is None or isinstance(given, Value | Output | Temporary):
        if parameter.kind not in ("pointer", None) or parameter.bytes != 8:
            raise GraphError(f"{what} is an address, and the code takes a number there")
        if isinstance(given, Value | Output) and parameter.dtype not in (None, given.type.dtype):
            raise GraphError(f"{what} is {given.type}, and the code takes a pointer to {parameter.dtype}")
        return Argument("null") if given is None else Argument("buffer", buffers.index(given))
    if not isinstance(given, numbers.Real | np.bool_ | SymbolicSize):
        raise GraphError(f"{what} must be a Value, an Output, a Temporary, a number or a size, not {given!r:.60}")
    if parameter.kind == "pointer":
        raise GraphError(f"{what} is {given}, and the code takes a pointer there")
    return _number(given, parameter, what)


def _number(given: Any, parameter: Parameter, what: str) -> Argument:
    is_whole, bits = isinstance(given, numbers.Integral | np.bool_ | SymbolicSize), 8 * parameter.bytes
    number = given if isinstance(given, SymbolicSize) else int(given) if is_whole else float(given)
    kind: Any = f"{'int' if is_whole and parameter.kind != 'float' else 'float'}{bits}"
    if (not is_whole and parameter.kind == "integer") or kind in ("float8", "float16"):
        raise GraphError(f"{what} is {given}, and the code takes no float or double there")
    if kind.startswith("int") and isinstance(number, int) and not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise GraphError(f"{what} is {given}, which an {kind} cannot hold")
    return Argument(kind, number)
