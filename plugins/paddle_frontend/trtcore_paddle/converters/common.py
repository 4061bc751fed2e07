"""The registry, and the reading of operands that are really attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from trtcore.sdk import Builder, ConverterRegistry, Size, UnsupportedFormError, Value, constant_of, fixed_sizes

converters = ConverterRegistry("paddle")
ConverterT = TypeVar("ConverterT", bound=Callable[..., Any])
Listed = Value | list[Value]


def register(names: str) -> Callable[[ConverterT], ConverterT]:
    """For ops of the pd_op dialect, separated by spaces."""
    return converters.register(*(f"pd_op.{name}" for name in names.split()))


def sizes_in(b: Builder, operand: Listed) -> list[Size]:
    parts = [b.known_sizes(each) for each in (operand if isinstance(operand, list) else [operand])]
    if any(part is None for part in parts):
        raise UnsupportedFormError("a size, an axis or a bound comes from data, and must follow from the input shapes")
    return [size for part in parts for size in part or ()]


def ints_in(b: Builder, operand: Listed) -> list[int]:
    return fixed_sizes(sizes_in(b, operand))


def int_in(b: Builder, operand: Value) -> int:
    return ints_in(b, operand)[0]


def scalar_in(b: Builder, operand: Value) -> Any:
    """A one-element operand as a Python number or a size if it is known, else as a 0-d tensor."""
    if (array := constant_of(operand)) is not None:
        return array.item()
    return known[0] if (known := b.known_sizes(operand)) else b.reshape(operand, ())


def channels_first(b: Builder, x: Value, data_format: str, apply: Callable[[Value], Value]) -> Value:
    is_last = data_format.endswith("C") and x.rank > 2
    return b.move_axis(apply(b.move_axis(x, -1, 1)), 1, -1) if is_last else apply(x)
