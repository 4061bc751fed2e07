"""Casts and shifts, of all the element types that can be held."""

from __future__ import annotations

from trtcore.sdk import Builder, DType, UnsupportedFormError, Value
from trtcore_onnx.converters.common import register_for_held
from trtcore_onnx.converters.held import Tensor, bits_of, cast_to, kind_name, kind_of, value_of, wrapped


@register_for_held("Cast")
def cast(b: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(b, x, kind_name(to), bool(saturate))


@register_for_held("CastLike")
def cast_like(b: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(b, x, kind_of(like), bool(saturate))


@register_for_held("BitShift")
def shift(b: Builder, x: Tensor, amounts: Tensor, *, direction: str) -> Tensor:
    """TensorRT has no shift. This multiplies or divides twice, so that each power of 2 fits int64."""
    if direction not in ("LEFT", "RIGHT"):
        raise UnsupportedFormError(f"there is no direction {direction}")
    kind, (value, count) = kind_of(x), (b.cast(value_of(each), DType.INT64) for each in (x, amounts))
    count = b.where(b.less(count, 0), 64, b.minimum(count, 64))

    def powers(exponent: Value) -> list[Value]:
        half, table = b.floor_divide(exponent, 2), b.constant([1 << bit for bit in range(33)])
        return [b.gather(table, half), b.gather(table, b.subtract(exponent, half))]

    first, second = powers(count)
    if direction == "LEFT":
        return wrapped(b, b.multiply(b.multiply(value, first), second), kind)
    result = b.floor_divide(b.floor_divide(value, first), second)
    if bits_of(kind) == 64 and kind.startswith("u"):  # the top bit is no sign, and must not spread
        result = b.where(b.less(value, 0), b.add(result, b.multiply(*powers(b.subtract(64, count)))), result)
    return wrapped(b, result, kind)
