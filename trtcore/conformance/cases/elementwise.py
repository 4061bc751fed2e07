"""Functions of one operand, arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trtcore.conformance.catalogue import (
    INF,
    NAN,
    Family,
    M,
    N,
    case,
    constant,
    flags,
    given,
    integers,
    normal,
    uniform,
)
from trtcore.ir import Array, DType

functions, arithmetic, logic, casts = map(Family, ("functions", "arithmetic", "logic", "casts"))
erf = np.vectorize(math.erf, otypes=[np.float64])
SPECIAL = given([NAN, INF, -INF, 0.0, 1.5, -2.5])

_DOMAINS = {
    (-3.0, 3.0): "abs negative sign floor ceil trunc square exp expm1 sin cos sinh cosh atan asinh",
    (0.1, 9.0): "sqrt reciprocal log log1p log2 log10",
    (-0.9, 0.9): "tan asin acos atanh",
    (1.1, 9.0): "acosh",
}
for (_low, _high), _names in _DOMAINS.items():
    for _name in _names.split():
        functions.define(_name, getattr(np, _name))
        case(_name, "dynamic", uniform(_low, _high, N, M))
functions.define("erf", erf)
functions.define("rsqrt", lambda x: x**-0.5)
functions.define("round", np.rint, "Halves go to the even neighbour.")
functions.define("isnan", np.isnan)
functions.define("isinf", np.isinf)
case("erf", "dynamic", normal(N, M))
case("rsqrt", "dynamic", uniform(0.1, 9, N, M))
case("round", "halves", given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49, 3.7]))
for _name in ("abs", "negative", "floor", "ceil", "exp", "log", "sqrt", "reciprocal", "erf", "isnan", "isinf"):
    case(_name, "nan_and_infinity", SPECIAL)
for _name in ("expm1", "log1p"):
    case(_name, "near_zero", given([1e-7, -1e-7, 3e-6, -2e-5, 1e-4]))
for _name in ("abs", "negative", "sign", "square"):
    case(_name, "int32", integers(-99, 99, 3, 4, dtype="int32"))
for _name in ("exp", "sqrt", "floor"):
    case(_name, "float16", uniform(0.1, 5, 3, 4, dtype="float16"))
    case(_name, "rank_0", uniform(1, 5))
case("exp", "bfloat16", normal(3, 4, dtype="bfloat16"))
case("abs", "empty", normal(0, 3))

for _name in ("add", "subtract", "multiply", "power"):
    arithmetic.define(_name, getattr(np, _name))
for _name in ("minimum", "maximum"):
    arithmetic.define(_name, getattr(np, _name), "NaN wins.")
arithmetic.define("divide", np.divide, "Integers give float32.")
arithmetic.define("floor_divide", np.floor_divide, "Python's `//`.")
arithmetic.define("remainder", np.remainder, "With the divisor's sign.")
arithmetic.define("fmod", np.fmod, "With the dividend's sign.")


@arithmetic.op
def scale(x: Array, *, factor: float, bias: float) -> Any:
    """`x * factor + bias`, with Python numbers."""
    return x * factor + bias


@arithmetic.op
def clip(x: Array, *, low: float | None, high: float | None) -> Any:
    """A bound of None is open."""
    return np.clip(x, low, high)


for _name in ("add", "subtract", "multiply", "divide", "minimum", "maximum"):
    case(_name, "same_shape", normal(3, 4), normal(3, 4))
    case(_name, "broadcast_both_ways", normal(N, 1, 4), normal(M, 1))
    case(_name, "constant_on_the_left", constant(normal(4)), normal(3, 4))
    case(_name, "rank_0", normal(), normal())
    case(_name, "int32", integers(-99, 99, 3, 4, dtype="int32"), given([7, -3, 1, 50], "int32"))
    case(_name, "float16", normal(3, 4, dtype="float16"), uniform(1, 2, 4, dtype="float16"))
    case(_name, "nan_and_infinity", SPECIAL, given([[NAN], [INF], [0.0], [-1.0]]))
for _name in ("add", "multiply"):
    case(_name, "empty", normal(0, 4), normal(4))
    case(_name, "bfloat16", normal(3, 4, dtype="bfloat16"), normal(3, 1, dtype="bfloat16"))
    case(_name, "beyond_32_bits", given([2**40 + 1, -(2**35) - 3], "int64"), given([3, 1025], "int64"))
    case(_name, "uint8_wraps", integers(0, 256, 3, 4, dtype="uint8"), integers(0, 256, 4, dtype="uint8"))
case("subtract", "int8_wraps", integers(-128, 128, 3, 4, dtype="int8"), integers(-128, 128, 4, dtype="int8"))
case("subtract", "rank_0_constant", normal(N, 4), constant(given(2.5)))
for _name in ("floor_divide", "remainder", "fmod"):
    case(_name, "integer_signs", given([[7], [-7], [6], [0]], "int64"), given([2, -2, 3, -5], "int64"))
    case(_name, "float_signs", given([[7.5], [-7.5], [6.0]]), given([2.0, -2.0, 0.75, -4.0]))
    case(_name, "constant_divisor", integers(-99, 99, N, M, dtype="int32"), constant(given(-7, "int32")))
case("power", "tensors", uniform(0.5, 3, N, M), normal(M))
case("power", "constant_base", constant(given(2.0)), normal(3, 4))
case("power", "negative_base", uniform(-3, -1, 3, 4), constant(given(3.0)))
case("power", "root", uniform(0.1, 9, 3, 4), constant(given(0.5)))
case("power", "integers", integers(-9, 9, 3, 4), constant(given(3, "int64")))
case("scale", "dynamic", normal(N, M), factor=-1.5, bias=0.25)
case("scale", "integers", integers(-9, 9, 3, 4), factor=3, bias=-2)
case("clip", "both_bounds", normal(N, M), low=-0.5, high=0.75)
case("clip", "only_low", normal(3, 4), low=0.1, high=None)
case("clip", "only_high", normal(3, 4), low=None, high=-0.1)
case("clip", "integers", integers(-9, 9, 3, 4), low=-3, high=4)
case("clip", "nan_and_infinity", SPECIAL, low=-1.0, high=1.0)

for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    logic.define(_name, getattr(np, _name))
    case(_name, "integers_broadcast", integers(0, 3, N, M), integers(0, 3, M))
    case(_name, "nan_and_infinity", SPECIAL, given([[NAN], [INF], [1.5]]))
    case(_name, "rank_0_constant", integers(-1, 2, 3, 4, dtype="float32"), constant(given(0.0)))
case("equal", "bool", flags(3, 4), flags(4))
case("less", "beyond_32_bits", given([2**40, 2**40 + 1, 2**40 + 2], "int64"), given(2**40 + 1, "int64"))
for _kind in ("and", "or", "xor"):
    logic.define(f"logical_{_kind}", getattr(np, f"logical_{_kind}"))
    logic.define(f"bitwise_{_kind}", getattr(np, f"bitwise_{_kind}"))
    case(f"logical_{_kind}", "broadcast", flags(N, M), flags(M))
    case(
        f"bitwise_{_kind}", "int32", integers(-(2**31), 2**31, 3, 4, dtype="int32"), integers(-99, 99, 4, dtype="int32")
    )
    case(f"bitwise_{_kind}", "uint8", integers(0, 256, N, 4, dtype="uint8"), integers(0, 256, 4, dtype="uint8"))
logic.define("logical_not", np.logical_not)
logic.define("bitwise_not", np.invert)
logic.define("where", lambda condition, x, y: np.where(condition, x, y))
case("logical_not", "dynamic", flags(N, M))
case("bitwise_not", "int64", integers(-99, 99, 3, 4))
case("bitwise_not", "uint8", integers(0, 256, 3, 4, dtype="uint8"))
case("where", "dynamic", flags(N, M), normal(N, M), normal(N, M))
case("where", "broadcast", flags(3, 1), normal(4), constant(given(-INF)))
case("where", "integers", flags(3, 4), integers(-9, 9, 3, 4), integers(-9, 9, 3, 4))
case("where", "nan_not_chosen", given([True, False], "bool"), given([1.0, NAN]), given([NAN, 2.0]))


@casts.op
def cast(x: Array, *, dtype: str) -> Array:
    """Floats truncate, integers wrap, and all that is not zero is true."""
    return x.astype(DType(dtype).numpy)


for _dtype in ("int32", "int64", "int8", "float16", "bfloat16"):
    case("cast", f"float32_to_{_dtype}", normal(N, M, spread=20), dtype=_dtype)
for _dtype in ("bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16"):
    case("cast", f"{_dtype}_to_float32", integers(0, 100, 12, dtype=_dtype), dtype="float32")
case("cast", "float32_to_bool", given([0.0, 0.25, -3.0, NAN, INF]), dtype="bool")
case("cast", "int64_to_bool", given([0, 1, -1, 256, 2**32], "int64"), dtype="bool")
case("cast", "int32_to_uint8_wraps", given([0, 255, 256, -1, 1000], "int32"), dtype="uint8")
case("cast", "float16_overflows", given([1e5, -1e5, 65504.0]), dtype="float16")
