"""Elementwise ops. Operands broadcast and promote, and may be Values, arrays, Python numbers or sizes."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.core import Core, Operand
from trtcore.builder.promotion import holds_exactly, result_type
from trtcore.errors import GraphError
from trtcore.ir import DType, Value
from trtcore.ops.elementwise import FLOAT_FUNCTIONS, FLOAT_TESTS, ROUNDINGS


class Arithmetic(Core):
    def promote(self, *operands: Operand) -> list[Value]:
        """The operands as Values of one dtype."""
        dtype = result_type(*operands)
        return [self.tensor(operand, dtype) for operand in operands]

    def as_float(self, x: Operand) -> Value:
        """Floats as they are, and all else as float32."""
        x = self.tensor(x)
        return x if x.dtype.is_float else self.cast(x, DType.FLOAT32)

    def unary(self, kind: str, x: Operand) -> Value:
        """A function of each element. Integers give float32 where the function needs floats.

        Kinds: abs, negative, sign, floor, ceil, round (half to even), trunc, exp, expm1, log, log1p, sqrt, reciprocal,
        erf, sin, cos, tan, sinh, cosh, asin, acos, atan, asinh, acosh, atanh, isnan, isinf, not.
        """
        x = self.tensor(x)
        if kind in ROUNDINGS and not x.dtype.is_float:
            return x
        return self.emit(ops.Unary(kind), self.as_float(x) if kind in FLOAT_FUNCTIONS | FLOAT_TESTS else x)

    def activation(self, kind: str, x: Operand, *, alpha: float | None = None, beta: float | None = None) -> Value:
        """One of TensorRT's activations. The table of activations in docs/builder.md gives each formula."""
        if kind not in ops.ACTIVATIONS:
            raise GraphError(f"there is no activation {kind!r}; use one of {', '.join(ops.ACTIVATIONS)}")
        defaults = ops.ACTIVATIONS[kind]
        parameters = []
        for name, given, default in (("alpha", alpha, defaults.alpha), ("beta", beta, defaults.beta)):
            if given is not None and default is None:
                raise GraphError(f"the activation {kind} has no {name}")
            parameters.append(float((default or 0) if given is None else given))
        x = self.tensor(x)
        if kind == "relu" and not x.dtype.is_float:
            return self.maximum(x, 0)
        return self.emit(ops.Activation(kind, *parameters), self.as_float(x))

    def silu(self, x: Operand) -> Value:
        """`x * sigmoid(x)`."""
        return self.multiply(x, self.activation("sigmoid", x))

    def hard_swish(self, x: Operand) -> Value:
        """`x * clip(x / 6 + 0.5, 0, 1)`."""
        return self.multiply(x, self.activation("hard_sigmoid", x, alpha=1 / 6, beta=0.5))

    def add(self, a: Operand, b: Operand) -> Value:
        """`a + b`."""
        return self._arithmetic("add", a, b)

    def subtract(self, a: Operand, b: Operand) -> Value:
        """`a - b`."""
        return self._arithmetic("subtract", a, b)

    def multiply(self, a: Operand, b: Operand) -> Value:
        """`a * b`."""
        return self._arithmetic("multiply", a, b)

    def divide(self, a: Operand, b: Operand) -> Value:
        """`a / b`, as true division: integers give float32."""
        return self._arithmetic("divide", a if result_type(a, b).is_float else self.as_float(a), b)

    def floor_divide(self, a: Operand, b: Operand) -> Value:
        """`a // b`, rounded down."""
        return self._arithmetic("floor_divide", a, b)

    def truncate_divide(self, a: Operand, b: Operand) -> Value:
        """`a / b` rounded toward zero. Integers stay integers."""
        return self.unary("trunc", self._arithmetic("divide", a, b))

    def remainder(self, a: Operand, b: Operand) -> Value:
        """The remainder with the sign of the divisor, as Python's `%`."""
        return self._arithmetic("remainder", a, b)

    def fmod(self, a: Operand, b: Operand) -> Value:
        """The remainder with the sign of the dividend, as C's `%`."""
        return self._arithmetic("fmod", a, b)

    def power(self, base: Operand, exponent: Operand) -> Value:
        """`base ** exponent`."""
        return self._arithmetic("power", base, exponent)

    def minimum(self, a: Operand, b: Operand) -> Value:
        """The smaller of each pair of elements."""
        return self._arithmetic("minimum", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        """The larger of each pair of elements."""
        return self._arithmetic("maximum", a, b)

    def clamp(self, x: Operand, low: Operand | None = None, high: Operand | None = None) -> Value:
        """x limited to a range. It passes NaN on, which the `clip` activation need not."""
        x = self.tensor(x) if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def rsqrt(self, x: Operand) -> Value:
        """`1 / sqrt(x)`."""
        return self.unary("reciprocal", self.unary("sqrt", x))

    def equal(self, a: Operand, b: Operand) -> Value:
        """`a == b`."""
        return self._compare("equal", a, b)

    def not_equal(self, a: Operand, b: Operand) -> Value:
        """`a != b`."""
        return self._compare("not_equal", a, b)

    def less(self, a: Operand, b: Operand) -> Value:
        """`a < b`."""
        return self._compare("less", a, b)

    def greater(self, a: Operand, b: Operand) -> Value:
        """`a > b`."""
        return self._compare("greater", a, b)

    def less_equal(self, a: Operand, b: Operand) -> Value:
        """`a <= b`."""
        return self._compare("less_equal", a, b)

    def greater_equal(self, a: Operand, b: Operand) -> Value:
        """`a >= b`."""
        return self.less_equal(b, a)

    def logical_not(self, x: Operand) -> Value:
        """True where x is 0."""
        return self.emit(ops.Unary("not"), self.tensor(x, DType.BOOL))

    def logical_and(self, a: Operand, b: Operand) -> Value:
        """True where neither is 0."""
        return self._binary("and", a, b, DType.BOOL)

    def logical_or(self, a: Operand, b: Operand) -> Value:
        """True where either is not 0."""
        return self._binary("or", a, b, DType.BOOL)

    def logical_xor(self, a: Operand, b: Operand) -> Value:
        """True where just one is not 0."""
        return self._binary("xor", a, b, DType.BOOL)

    def where(self, condition: Operand, a: Operand, b: Operand) -> Value:
        """a where the condition is true, and b elsewhere."""
        return self.emit(ops.Where(), self.tensor(condition, DType.BOOL), *self.promote(a, b))

    def _binary(self, kind: str, a: Operand, b: Operand, dtype: DType) -> Value:
        return self.emit(ops.Binary(kind), self.tensor(a, dtype), self.tensor(b, dtype))

    def _arithmetic(self, kind: str, a: Operand, b: Operand) -> Value:
        dtype = result_type(a, b)
        return self.cast(self._binary(kind, a, b, _working_type(dtype, a, b)), dtype)

    def _compare(self, kind: str, a: Operand, b: Operand) -> Value:
        dtype = result_type(a, b)
        return self._binary(kind, a, b, dtype if dtype.is_float else _working_type(dtype, a, b))


def _working_type(dtype: DType, a: Operand, b: Operand) -> DType:
    if dtype is DType.BOOL:
        return DType.INT32
    if holds_exactly(dtype, a) and holds_exactly(dtype, b):
        return dtype
    return DType.FLOAT32 if dtype.is_float else DType.INT64
