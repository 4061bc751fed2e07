"""The text of trtcore's own CUDA kernels, and the node that launches them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import resources

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Size, Value
from trtcore.ir.launches import Argument, GpuCall
from trtcore.target.architectures import ADA, AMPERE

VECTOR = 8  # the halves in a load of 16 bytes
MOST_INDEXED = 2**31 - 1  # by an int
NULL = Argument("null")
C_TYPES = {DType.FLOAT32: "float", DType.INT32: "int", DType.INT64: "long long"}


def cuda_source(file: str, half: DType, *headers: str, **constants: int | str) -> str:
    """Each constant becomes a macro. None is text from a model."""
    macros = {"half": half.value, "overlaps": False} | constants
    lines = (
        f"#define {name.upper()} {each if isinstance(each, str) else int(each)}\n" for name, each in macros.items()
    )
    return "".join([*lines, *map(_text, ("common.cuh", *headers, file))])


def buffer(number: int | None) -> Argument:
    return NULL if number is None else Argument("buffer", number)


def emit_kernel(
    b: Builder,
    title: str,
    calls: Sequence[GpuCall],
    operands: Sequence[Value],
    meaning: Callable[..., Sequence[Value]],
    reason: str,
    temporaries: Sequence[Size] = (),
    *,
    oldest: int | None = None,
    in_place: Sequence[tuple[int, int]] = (),
) -> list[Value]:
    """The results have the types that `meaning` gives. With no `oldest` architecture, bytes are taken for fp8."""
    takes = tuple(each.type for each in operands)
    region = b.region(takes, meaning)
    gives = tuple(each.type for each in region.results)
    oldest = oldest or (ADA if any(each.dtype is DType.UINT8 for each in (*takes, *gives)) else AMPERE)
    op = ops.Kernel(title, tuple(calls), takes, gives, tuple(temporaries), reason, oldest, in_place=tuple(in_place))
    return b.emit_all(op, operands, [region])


@functools.cache
def _text(file: str) -> str:
    return resources.files("trtcore.kernels").joinpath(file).read_text("utf-8")
