"""Elementwise functions that TensorRT lacks, or computes otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Value
from trtcore.passes.rewrite.idioms import in_float32, unbroadcast
from trtcore.passes.rewrite.patterns import Const, P, number_in
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import Workaround

rules = Rules()
_SERIES_RADIUS = 0.125  # within it, eight terms are exact in float32
_DROPPED, _LARGEST_SPLIT = 2.0**16, 2.0**100
_SERIES = {"expm1": [1 / math.factorial(n) for n in range(1, 9)], "log1p": [-((-1) ** n) / n for n in range(1, 9)]}


@rules.on(P(ops.Cast, dtype=DType.BOOL))
def cast_to_bool(b: Builder, op: ops.Cast, x: Value) -> Value:
    return b.not_equal(x, 0)


@rules.on(P(ops.Where, "condition", Const(), Const()))
def choice_of_constant_bools(b: Builder, op: ops.Where, condition: Value, x: Value, y: Value) -> Replacement:
    """TensorRT fails to build some choices between a single true and a single false."""
    if_true, if_false = (number_in(each) if each.dtype is DType.BOOL else None for each in (x, y))
    if if_true is None or if_false is None:
        return None
    chosen = x if if_true == if_false else condition if if_true else b.logical_not(condition)
    return b.broadcast_to(chosen, op.infer(b.guards, condition.type, x.type, y.type).shape)


@rules.on(P(("and", "or")))
def logic_with_one_constant(b: Builder, op: ops.Binary, x: Value, y: Value) -> Replacement:
    """TensorRT fails to build a choice on `x or True`, or on `x and False`."""
    decided = next((each for each in (x, y) if number_in(each) == (op.kind == "or")), None)
    return decided and b.broadcast_to(decided, op.infer(b.guards, x.type, y.type).shape)


@rules.on(P(("less_equal", "not_equal")))
def missing_comparisons(b: Builder, op: ops.Binary, x: Value, y: Value) -> Value:
    if op.kind == "less_equal":
        return b.logical_or(b.less(x, y), b.equal(x, y))  # "not greater" would be true for NaN
    return b.logical_not(b.equal(x, y))


@rules.on(P(("trunc", *_SERIES)))
def missing_functions(b: Builder, op: ops.Unary, x: Value) -> Value:
    if op.kind == "trunc":
        return b.where(b.less(x, 0), b.unary("ceil", x), b.unary("floor", x))
    if x.dtype.is_half:
        return in_float32(b, op, x)
    plain = b.subtract(b.unary("exp", x), 1) if op.kind == "expm1" else b.unary("log", b.add(x, 1))
    return b.where(b.less(b.unary("abs", x), _SERIES_RADIUS), _power_series(b, x, _SERIES[op.kind]), plain)


def _power_series(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.multiply(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = b.multiply(b.add(total, coefficient), x)
    return total


@rules.on(P(("elu", "selu", "softplus")))
def exponential_in_float32(b: Builder, op: ops.Activation, x: Value) -> Replacement:
    """In half precision, `exp(x) - 1` and `log(exp(x) + 1)` lose their digits or overflow."""
    return in_float32(b, op, x) if x.dtype.is_half else None


@rules.on(P("clip"))
def open_clip(b: Builder, op: ops.Activation, x: Value) -> Replacement:
    lowest, highest = x.dtype.limits
    if lowest <= op.alpha <= op.beta <= highest:
        return None
    low, high = (b.constant(bound, x.dtype) for bound in (op.alpha, op.beta))
    capped = b.where(b.greater(x, high), high, x)
    return b.where(b.less(capped, low), low, capped)


@rules.on(P("clip", alpha=0))
def capped_relu(b: Builder, op: ops.Activation, x: Value) -> Replacement:
    """TensorRT makes ReLU6 a setting of the convolution before it, whose kernel then ignores the cap."""
    if not Workaround.CAPPED_RELU.is_needed:
        return None
    return b.activation("clip", b.activation("relu", x), alpha=-1, beta=op.beta)


@rules.on(P("subtract", "x", Const()))
def lowest_subtrahend(b: Builder, op: ops.Binary, x: Value, y: Value) -> Replacement:
    """TensorRT adds the negative of a constant, which the lowest integer does not have."""
    known = ops.constant_of(y)
    if x.dtype not in (DType.INT32, DType.INT64) or known is None or not (known == x.dtype.limits[0]).any():
        return None
    if not Workaround.LOWEST_SUBTRAHEND.is_needed:
        return None
    return b.subtract(b.materialise(b.subtract(x, known // 2)), known - known // 2)


@rules.on(P(ops.DIVISIONS))
def integer_division(b: Builder, op: ops.Binary, x: Value, y: Value) -> Replacement:
    if x.dtype.is_float:
        return None
    divisor = b.known_contents(unbroadcast(y))
    if divisor is not None and (divisor == 0).any():
        raise UnsupportedFormError("it divides integers by a constant zero")  # which kills TensorRT's builder
    if divisor is not None and (divisor == -1).any():
        dividend = b.known_contents(unbroadcast(x))
        if dividend is not None and (dividend == x.dtype.limits[0]).any():
            raise UnsupportedFormError("it divides the lowest integer by -1, which overflows")  # and kills it too
    if op.kind in ("divide", "floor_divide"):
        return None
    quotient = b.floor_divide(x, y) if op.kind == "remainder" else b.truncate_divide(x, y)
    return b.subtract(x, b.multiply(quotient, y))


@rules.on(P(ops.DIVISIONS[1:]))
def float_division(b: Builder, op: ops.Binary, x: Value, y: Value) -> Replacement:
    """`floor(x / y)` is one too many when the quotient rounds up to a whole number, as for 1 // 0.1."""
    if not x.dtype.is_float:
        return None
    if x.dtype.is_half:
        return in_float32(b, op, x, y)
    rest = _fmod(b, x, y)
    if op.kind == "fmod":
        return rest
    wrong_side = b.logical_and(b.not_equal(rest, 0), b.logical_xor(b.less(rest, 0), b.less(y, 0)))
    if op.kind == "remainder":
        return b.where(wrong_side, b.add(rest, y), rest)
    quotient = b.unary("round", b.divide(b.subtract(x, rest), y))
    return b.where(b.equal(y, 0), b.divide(x, y), b.where(wrong_side, b.subtract(quotient, 1), quotient))


def _leading_bits(b: Builder, x: Value) -> Value:
    """x rounded to about eight significant bits. A cast to bfloat16 would do it, but Turing has none."""
    scale = b.where(b.greater(b.unary("abs", x), _LARGEST_SPLIT), b.constant(1 / _DROPPED, x.dtype), 1)
    scaled = b.multiply(x, scale)
    shifted = b.multiply(scaled, _DROPPED)
    return b.divide(b.subtract(b.add(shifted, scaled), shifted), scale)  # the sum rounds off the last bits


def _fmod(b: Builder, x: Value, y: Value) -> Value:
    """Long division, eight bits of the quotient a step, so that every product is exact in float32."""
    rest, divisor = b.unary("abs", x), b.unary("abs", y)
    high = _leading_bits(b, divisor)
    middle = _leading_bits(b, b.subtract(divisor, high))
    low = b.subtract(b.subtract(divisor, high), middle)
    for _ in range(6):
        digit = b.unary("round", _leading_bits(b, b.divide(rest, divisor)))
        for part in (high, middle, low):
            rest = b.subtract(rest, b.multiply(digit, part))
    rest = b.where(b.less(rest, 0), b.add(rest, divisor), rest)
    # A quotient beyond the 48 bits taken off gives NaN, not a wrong number.
    rest = b.where(b.logical_or(b.less(rest, 0), b.greater(rest, divisor)), math.nan, rest)
    is_whole_rest = b.less(b.unary("abs", x), divisor)
    return b.where(is_whole_rest, x, b.where(b.less(x, 0), b.unary("negative", rest), rest))


@rules.on(P("power"))
def power_by_multiplying(b: Builder, op: ops.Binary, x: Value, y: Value) -> Replacement:
    """TensorRT's integer power goes through floating point, and small powers are faster as products."""
    exponent = number_in(y) if y.rank <= x.rank else None
    if x.dtype.is_float:
        if exponent == 0.5:
            return b.unary("sqrt", x)
        if exponent not in (0, 1, 2, 3, 4):
            return None
    if exponent is None or exponent < 0:
        raise UnsupportedFormError("an integer power needs one constant exponent of 0 or more; cast to float first")
    if exponent <= 1:
        return x if exponent else b.full(x.shape, 1, x.dtype)
    if x.dtype.is_half:
        return in_float32(b, op, x, y)
    root = b.power(x, int(exponent) // 2)
    return b.multiply(b.multiply(root, root), x) if exponent % 2 else b.multiply(root, root)
