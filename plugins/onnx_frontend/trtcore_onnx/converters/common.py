"""The registry, and the reading of inputs that are really attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from onnx import TypeProto, helper

from trtcore.sdk import Array, Builder, ConverterRegistry, DType, Size, UnsupportedFormError, Value, bounds, fixed_sizes
from trtcore_onnx.converters.held import Tensor, code_of, kind_name, value_of

converters = ConverterRegistry("onnx")
register = converters.register
TAKE_HELD: set[str] = set()
ConverterT = TypeVar("ConverterT", bound=Callable[..., Any])
Listed = Value | Sequence[int]  # old opsets have as an attribute what new ones have as an input


class NotConstantError(UnsupportedFormError):
    def __init__(self, value: Value) -> None:
        super().__init__("a size, an axis or a setting comes from data")
        self.value = value


def dtype_of(code: int) -> DType:
    return DType.of(kind_name(code))


def register_for_held(*names: str) -> Callable[[ConverterT], ConverterT]:
    """For a converter that takes `Held` operands as they are."""
    TAKE_HELD.update(names)
    return register(*names)


def type_proto(tensor: Tensor | None, *, names_sizes: bool = False) -> TypeProto:
    if tensor is None:
        return TypeProto()
    value = value_of(tensor)
    shape = [size if isinstance(size, int) else str(size) if names_sizes else None for size in value.shape]
    return helper.make_tensor_type_proto(code_of(tensor), shape)


def contents_of(b: Builder, value: Value) -> Array:
    if (contents := b.known_contents(value)) is None:
        raise NotConstantError(value)
    return contents


def sizes_in(b: Builder, listed: Listed) -> list[Size]:
    if not isinstance(listed, Value):
        return list(listed)
    known = b.known_sizes(listed)
    return [int(each) for each in contents_of(b, listed).flat] if known is None else list(known)


def lengths_in(b: Builder, listed: Value) -> list[Size]:
    """As `sizes_in`, but one of them may come from data. More would be padded to the product of their bounds."""
    scalars = b.scalars(listed) if b.known_contents(listed) is None else sizes_in(b, listed)
    sizes = [b.as_size(each) for each in scalars]
    if (
        len(
            {
                size
                for size, each in zip(sizes, scalars, strict=True)
                if isinstance(each, Value) and bounds(size)[1] == math.inf
            }
        )
        > 1
    ):
        raise NotConstantError(listed)
    return sizes


def ints_in(b: Builder, listed: Listed) -> list[int]:
    return fixed_sizes(sizes_in(b, listed))
