"""Tensors of the element types that the IR lacks, held in wider types between the ops of a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from trtcore.sdk import Array, Builder, DType, UnsupportedFormError, Value

# The bits of each integer type, and the type that holds it. A uint64 is held as the int64 of the same bits.
_INTEGERS = {
    "int2": (2, DType.INT8),
    "uint2": (2, DType.INT8),
    "int4": (4, DType.INT8),
    "uint4": (4, DType.INT8),
    "int16": (16, DType.INT32),
    "uint16": (16, DType.INT32),
    "uint32": (32, DType.INT64),
    "uint64": (64, DType.INT64),
}
_SMALL_FLOATS = ("float8e", "float6e", "float4e")
FP8 = "float8e4m3fn"
_LOWEST_INT64 = -(2**63)

_MOVES = """Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Split Slice Pad Trilu Where Gather
GatherElements GatherND Compress DepthToSpace SpaceToDepth"""
_BLIND = "Shape Size Equal NonZero"
_WRAPPING = "Add Sub Mul Neg BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ReduceSum ReduceProd CumSum"
_SELECTING = "Min Max Clip ReduceMin ReduceMax"
_COMPARING = "Less LessOrEqual Greater GreaterOrEqual ArgMin ArgMax"


@dataclass(frozen=True, eq=False)
class Held:
    """`kind` is ONNX's name of the type, in lower case. Levels in fp8 may have an `origin`: what was quantised."""

    value: Value
    kind: str
    origin: Any = None


Tensor = Value | Held


def kind_name(code: int) -> str:
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else str(code)
    return {"float": "float32", "double": "float64"}.get(name, name)


def is_held(kind: str) -> bool:
    return kind in _INTEGERS or kind.startswith(_SMALL_FLOATS)


def kind_of(x: Tensor) -> str:
    return x.kind if isinstance(x, Held) else x.dtype.value


def code_of(x: Tensor) -> int:
    if isinstance(x, Held):
        return int(TensorProto.DataType.Value(x.kind.upper()))
    return int(helper.np_dtype_to_tensor_dtype(x.dtype.numpy))


def value_of(x: Tensor) -> Value:
    return x.value if isinstance(x, Held) else x


def as_kind(value: Value, kind: str) -> Tensor:
    """For a value that is in the range of its kind already."""
    return Held(value, kind) if is_held(kind) else value


def holder_of(kind: str) -> DType:
    return _INTEGERS[kind][1] if kind in _INTEGERS else DType.FLOAT32 if is_held(kind) else DType.of(kind)


def stored(array: Array, make: Callable[[Array], Value]) -> Tensor:
    """The tensor for an array of any of ONNX's types. `make` gives the constant."""
    kind = kind_name(helper.np_dtype_to_tensor_dtype(array.dtype)) if array.dtype.kind != "O" else "string"
    return as_kind(make(array.astype(holder_of(kind).numpy, copy=False)), kind)


def bits_of(kind: str) -> int:
    if "int" not in kind:
        raise UnsupportedFormError(f"it takes integers, not {kind}")
    return int(kind.rpartition("int")[2])


def limits_of(kind: str) -> tuple[int, int]:
    count = 1 << bits_of(kind)
    return (0, count - 1) if kind.startswith("u") else (-count // 2, count // 2 - 1)


def wrapped(b: Builder, x: Value, kind: str) -> Tensor:
    """The low bits of integers, as this kind."""
    x, (lowest, highest) = b.cast(x, DType.INT64), limits_of(kind)
    if bits_of(kind) < 64:
        x = b.add(b.remainder(b.subtract(x, lowest), highest - lowest + 1), lowest)
    # A hash is a long chain of these, each of which reads its operand several times. And a kernel's compiler, which
    # assumes that signed integers do not overflow, must not see both the wrapping and a test of the sign.
    is_known = b.known_sizes(x) is not None or b.known_contents(x) is not None
    return as_kind(b.cast(x if is_known else b.materialise(x), holder_of(kind)), kind)


def in_signed_order(b: Builder, x: Value) -> Value:
    """A uint64 with its top bit flipped, which makes it order as an int64 does. It is its own inverse."""
    is_high = b.less(x, 0)
    return b.where(is_high, b.subtract(b.minimum(x, -1), _LOWEST_INT64), b.add(b.maximum(x, 0), _LOWEST_INT64))


def _unsigned_quotient(b: Builder, x: Value, y: Value) -> Value:
    """Of two uint64. Twice the quotient of half of x is at most 1 too small."""
    half = b.floor_divide(x, 2)
    half = b.where(b.less(x, 0), b.subtract(b.minimum(half, -1), _LOWEST_INT64), half)
    estimate = b.where(b.less(y, 0), 0, b.multiply(b.floor_divide(half, b.maximum(y, 1)), 2))
    rest = _unsigned_remainder(b, x, y, estimate)
    is_short = b.greater_equal(in_signed_order(b, rest), in_signed_order(b, y))
    return value_of(wrapped(b, b.add(estimate, b.cast(is_short, DType.INT64)), "uint64"))


def _unsigned_remainder(b: Builder, x: Value, y: Value, quotient: Value) -> Value:
    return value_of(wrapped(b, b.subtract(x, b.multiply(quotient, y)), "uint64"))


def through_holders(
    b: Builder, op: str, operands: Sequence[Any], convert: Callable[[list[Any]], list[Any]]
) -> list[Any]:
    """The results of an op on held tensors. `convert` gives its results on plain ones."""
    kind = next(each.kind for each in operands if isinstance(each, Held))
    plain = [each.value if isinstance(each, Held) else each for each in operands]
    if op in _BLIND.split():
        return convert(plain)
    if op in _MOVES.split():
        return [Held(each, kind) for each in convert(plain)]
    if kind in _INTEGERS and op in (*_SELECTING.split(), *_COMPARING.split()):
        reorder = in_signed_order if kind == "uint64" else lambda b, x: x
        results = convert([reorder(b, each.value) if isinstance(each, Held) else each for each in operands])
        return results if op in _COMPARING.split() else [Held(reorder(b, each), kind) for each in results]
    if kind == "uint64" and op in ("Div", "Mod"):
        quotient = _unsigned_quotient(b, *plain)
        return [Held(quotient if op == "Div" else _unsigned_remainder(b, plain[0], plain[1], quotient), kind)]
    if kind in _INTEGERS and op in (*_WRAPPING.split(), "Div", "Mod"):
        return [wrapped(b, each, kind) for each in convert(plain)]
    raise UnsupportedFormError(f"it is not converted for {kind}; cast its operands to another type")


def cast_to(b: Builder, x: Tensor, kind: str, saturates: bool = True) -> Tensor:
    source, value = kind_of(x), value_of(x)
    if source == kind:
        return x
    if kind.startswith(_SMALL_FLOATS):
        return Held(small_floats(b, value_of(cast_to(b, x, "float32")), kind, saturates), kind)
    if source == "uint64" and "float" in kind:
        wide = DType.FLOAT64 if kind == "float64" else DType.FLOAT32
        return b.cast(b.add(b.cast(value, wide), b.multiply(b.cast(b.less(value, 0), wide), 2.0**64)), kind)
    if value.dtype.is_float and kind == "uint64":
        value = b.cast(value, DType.FLOAT32) if value.dtype.is_half else value
        value = b.where(b.less(value, 2.0**63), value, b.subtract(value, 2.0**64))
    if kind in _INTEGERS or (source in _INTEGERS and "int" in kind):
        return wrapped(b, value, kind)
    return b.cast(value, DType.of(kind))


def small_floats(b: Builder, x: Value, kind: str, saturates: bool) -> Value:
    """x, rounded to a float of 8 bits or fewer, in float32."""
    if kind == "float8e8m0" or not saturates:
        raise UnsupportedFormError(f"a rounding to {kind} is converted only with a sign, and with saturation")
    numpy_type = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(kind.upper()))
    with np.errstate(invalid="ignore"):
        values = np.arange(256, dtype=np.uint8).view(numpy_type).astype(np.float32)
    grid = np.unique(np.abs(values[np.isfinite(values)]))
    x = b.clamp(x, -float(grid[-1]), float(grid[-1]))
    if (known := b.known_contents(x)) is not None:
        return b.constant(known.astype(numpy_type).astype(np.float32))
    # The gap between neighbours doubles from place to place. Halves round to the even multiple of it.
    gaps, firsts = np.unique(np.diff(grid), return_index=True)
    magnitude, gap = b.unary("abs", x), b.constant(gaps[0])
    for start, wider in zip(grid[firsts[1:]], gaps[1:], strict=True):
        gap = b.where(b.less(magnitude, float(start)), gap, float(wider))
    return b.multiply(b.unary("round", b.divide(x, gap)), gap)
