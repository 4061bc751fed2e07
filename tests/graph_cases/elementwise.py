import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import special

from tests.graph_cases.case import M, N, bools, case, fixed, floats, in_torch, ints, uniform

NAN, INF = math.nan, math.inf
SPECIAL = [NAN, INF, -INF, 0, 1.5, -2.5, 0.5, -0.25]
f32 = np.float32

INSIDE_UNIT = {"asin": np.arcsin, "acos": np.arccos, "atanh": np.arctanh, "tan": np.tan, "log1p": np.log1p}
ABOVE_ONE = {"log": np.log, "sqrt": np.sqrt, "reciprocal": np.reciprocal, "acosh": np.arccosh}
ANYWHERE = {"exp": np.exp, "expm1": np.expm1, "erf": special.erf, "sin": np.sin, "cos": np.cos, "sinh": np.sinh}
ANYWHERE |= {"cosh": np.cosh, "atan": np.arctan, "asinh": np.arcsinh}
EXACT = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc, "abs": np.abs}
EXACT |= {"negative": np.negative, "isnan": np.isnan, "isinf": np.isinf, "sign": np.sign}


def unary_case(name, functions, spec, **settings):
    def build(b, x):
        return [b.unary(kind, x) for kind in functions]

    case(name, build, lambda x: [function(x) for function in functions.values()], spec, **settings)


for dtype in ("float32", "float16", "bfloat16"):
    unary_case(f"functions_inside_unit_{dtype}", INSIDE_UNIT, uniform(-0.9, 0.9, N, 8, dtype=dtype))
    unary_case(f"functions_above_one_{dtype}", ABOVE_ONE, uniform(1.1, 50, N, 8, dtype=dtype))
    unary_case(f"functions_anywhere_{dtype}", ANYWHERE, floats(N, 8, dtype=dtype, scale=2))
    unary_case(f"exact_functions_{dtype}", EXACT, fixed(SPECIAL, dtype))
unary_case("near_zero", {"expm1": np.expm1, "log1p": np.log1p}, floats(32, scale=1e-6))
unary_case("special_values", {**ANYWHERE, **ABOVE_ONE, **INSIDE_UNIT}, fixed(SPECIAL))
unary_case("sines_of_large_angles", {"sin": np.sin, "cos": np.cos}, uniform(-4000, 4000, 64))
unary_case(
    "integer_functions", {"abs": np.abs, "negative": np.negative, "sign": np.sign, "floor": np.copy}, ints(-9, 9, N)
)
case("rsqrt_of_integers", lambda b, k: b.rsqrt(k), lambda k: f32(k) ** -0.5, ints(1, 99, N, 3))
case("as_float", lambda b, k: b.as_float(k), f32, ints(-99, 99, N))

ACTIVATIONS = {
    "relu": ({}, F.relu),
    "sigmoid": ({}, torch.sigmoid),
    "tanh": ({}, torch.tanh),
    "leaky_relu": ({"alpha": 1.7}, lambda x: F.leaky_relu(x, 1.7)),
    "elu": ({"alpha": 0.6}, lambda x: F.elu(x, 0.6)),
    "selu": ({"alpha": 1.3, "beta": 0.7}, lambda x: 0.7 * F.elu(x, 1.3)),
    "softsign": ({}, F.softsign),
    "softplus": ({"alpha": 0.4, "beta": 1.5}, lambda x: 0.4 * F.softplus(1.5 * x)),
    "clip": ({"alpha": -0.5, "beta": 1.25}, lambda x: x.clamp(-0.5, 1.25)),
    "hard_sigmoid": ({"alpha": 0.3, "beta": 0.4}, lambda x: (0.3 * x + 0.4).clamp(0, 1)),
    "scaled_tanh": ({"alpha": 1.7, "beta": 0.6}, lambda x: 1.7 * torch.tanh(0.6 * x)),
    "thresholded_relu": ({"alpha": 0.5}, lambda x: F.threshold(x, 0.5, 0)),
    "gelu_erf": ({}, F.gelu),
    "gelu_tanh": ({}, lambda x: F.gelu(x, approximate="tanh")),
}


def activation_case(name, kind, spec):
    parameters, function = ACTIVATIONS[kind]
    case(name, lambda b, x: b.activation(kind, x, **parameters), in_torch(function), spec)


for kind in ACTIVATIONS:
    activation_case(kind, kind, floats(N, 32, scale=2))
    activation_case(f"{kind}_float16", kind, floats(4, 32, scale=2, dtype="float16"))
    activation_case(f"{kind}_far_out", kind, fixed([-300, -90, -1, 0.5, 1, 2, 3, 90, 300]))
case(
    "activation_defaults",
    lambda b, x: [b.activation(kind, x) for kind in ("leaky_relu", "elu", "selu", "softplus", "clip")],
    in_torch(lambda x: [F.leaky_relu(x), F.elu(x), F.selu(x), F.softplus(x), x]),
    floats(4, 8),
)
case("clip_open_above", lambda b, x: b.activation("clip", x, alpha=0.25), lambda x: np.maximum(x, 0.25), fixed(SPECIAL))
case("relu_of_integers", lambda b, k: b.activation("relu", k), lambda k: np.maximum(k, 0), ints(-9, 9, N, 3))

ARITHMETIC = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
DIVISIONS = {"floor_divide": np.floor_divide, "remainder": np.remainder, "fmod": np.fmod}
COMPARISONS = {
    name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
}
LOGIC = {name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor")}


def binary_case(name, functions, *specs):
    def build(b, x, y):
        return [getattr(b, method)(x, y) for method in functions]

    case(name, build, lambda x, y: [function(x, y) for function in functions.values()], *specs)


for dtype in ("float32", "float16", "bfloat16"):
    operands = floats(N, 1, 4, dtype=dtype), floats(M, 4, dtype=dtype)
    binary_case(f"broadcast_{dtype}", ARITHMETIC | COMPARISONS | {"divide": np.divide}, *operands)
    binary_case(f"float_division_{dtype}", DIVISIONS, floats(N, 16, dtype=dtype, scale=9), floats(16, dtype=dtype))
for dtype in ("int32", "int64", "int8"):
    operands = ints(-128, 128, N, 8, dtype=dtype), fixed([1, -1, 2, -3, 5, -7, 100, -128], dtype)
    binary_case(f"integers_{dtype}", ARITHMETIC | DIVISIONS | COMPARISONS, *operands)
binary_case("uint8_wraps", ARITHMETIC | DIVISIONS, ints(0, 256, N, 8, dtype="uint8"), ints(1, 256, 8, dtype="uint8"))
binary_case("int64_above_2_to_53", DIVISIONS | COMPARISONS, ints(-(2**62), 2**62, 16), ints(3, 2**40, 16))
binary_case("rank_0", ARITHMETIC | COMPARISONS, floats(), floats())
binary_case("nan_and_infinity", ARITHMETIC | COMPARISONS | DIVISIONS, fixed(np.c_[SPECIAL]), fixed(SPECIAL))
binary_case(
    "quotient_rounds_up", DIVISIONS, fixed([1, -1, 0.3, 6, 1e6, -1e9, 7]), fixed([0.1, 0.1, 0.1, -3, 0.7, 3.3, 7])
)
binary_case("bools", LOGIC | COMPARISONS | {"add": np.add, "multiply": np.multiply}, bools(N, 8), bools(8))
binary_case("logic_on_numbers", LOGIC, fixed(SPECIAL), fixed([0, 2**40, 0, -1, 0, 1, 0, 3], "int64"))
case("logical_not", lambda b, x: b.logical_not(x), np.logical_not, bools(N, 3))
case(
    "truncate_divide",
    lambda b, k, x: [b.truncate_divide(k, -4), b.truncate_divide(x, 0.75)],
    lambda k, x: [np.trunc(k / -4).astype(np.int64), np.trunc(x / f32(0.75))],
    ints(-20, 20, N, 8),
    floats(8, scale=3),
)
case(
    "powers",
    lambda b, x, k: [b.power(x, 2), b.power(x, 3), b.power(x, -3), b.power(x, 0), b.power(2.5, x), b.power(k, 5)],
    lambda x, k: [x**2, x**3, x**-3, x**0, f32(2.5) ** x, k**5],
    floats(N, 8),
    ints(-999, 999, 8),
)
case(
    "power_of_tensors",
    lambda b, x, y: [b.power(x, y), b.power(x, 0.5)],
    lambda x, y: [x**y, np.sqrt(x)],
    fixed([-2, -2, -2, 0, 0, 3, 0.5, -1.5]),
    fixed([2, 3, 0.5, 0, 2, 1.5, -2, -3]),
)
case(
    "promotion",
    lambda b, k, h, x: [b.add(k, 0.5), b.divide(k, 4), b.multiply(h, k), b.add(x, k), b.less(k, 2.5), *b.promote(k, x)],
    lambda k, h, x: [f32(k + 0.5), f32(k / 4), h * k.astype(np.int32), x + f32(k), k < 2.5, f32(k), x],
    ints(-9, 9, N, dtype="int8"),
    ints(-9, 9, N, dtype="int32"),
    floats(N),
)
case(
    "scalar_beyond_half",
    lambda b, x: b.multiply(x, 1e5),
    lambda x: x * f32(1e5),
    uniform(0.01, 0.5, 8, dtype="float16"),
)
case("where", lambda b, c, x: b.where(c, x, -1), lambda c, x: np.where(c, x, -1), bools(N, 1), floats(M))
case(
    "clamp",
    lambda b, x: [b.clamp(x, -1, 1), b.clamp(x, high=0)],
    lambda x: [x.clip(-1, 1), x.clip(None, 0)],
    fixed(SPECIAL),
)

TARGETS = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32")
for source in TARGETS:
    case(
        f"cast_from_{source}",
        lambda b, x: [b.cast(b.cast(x, target), "int32") for target in TARGETS],
        lambda x: [x.astype(target).astype(np.int32) for target in TARGETS],
        fixed([0, 0.75, 1, 2.5, 3.5, 100.25], source),
    )
case(
    "casts_truncate_and_wrap",
    lambda b, x, k: [
        b.cast(x, "int32"),
        b.cast(x, "int8"),
        *(b.cast(k, each) for each in ("uint8", "int8", "int32", "bool")),
    ],
    lambda x, k: [x.astype(np.int32), x.astype(np.int8), *map(k.astype, ("uint8", "int8", "int32", "bool"))],
    fixed([-2.9, -0.5, 0.9, 7.5]),
    fixed([-1, 200, 256, -129, 2**32, 2**33 + 5, -(2**40) - 3], "int64"),
)
case(
    "rounding_through_half_is_kept",
    lambda b, x: b.subtract(x, b.cast(b.cast(x, "float16"), "float32")),
    lambda x: x - f32(np.float16(x)),
    floats(16),
)

for dtype in ("bool", "uint8", "int8", "int32", "int64"):
    low, high = (0, 2) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    case(
        f"bitwise_{dtype}",
        lambda b, x, y: [*(b.bitwise(kind, x, y) for kind in ("and", "or", "xor")), b.bitwise("not", x)],
        lambda x, y: [x & y, x | y, x ^ y, ~x],
        ints(low, high, N, 8, dtype=dtype),
        ints(low, high, 8, dtype=dtype),
    )
