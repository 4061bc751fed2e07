"""The registry, and the reading of inputs that are really attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto, TypeProto, helper

from trtcore.sdk import Array, Builder, ConverterRegistry, DType, Size, UnsupportedFormError, Value, bounds, fixed_sizes

converters = ConverterRegistry("onnx")
register = converters.register
Listed = Value | Sequence[int]  # old opsets have as an attribute what new ones have as an input


class NotConstantError(UnsupportedFormError):
    def __init__(self, value: Value) -> None:
        super().__init__("a size, an axis or a setting comes from data")
        self.value = value


def dtype_of(code: int) -> DType:
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else str(code)
    return DType.of({"float": "float32", "double": "float64"}.get(name, name))


def type_proto(value: Value | None, *, names_sizes: bool = False) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [size if isinstance(size, int) else str(size) if names_sizes else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype.numpy), shape)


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
