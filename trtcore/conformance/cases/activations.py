"""Activations and softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.cases.elementwise import SPECIAL, erf
from trtcore.conformance.catalogue import INF, Family, M, N, case, given, normal, weights
from trtcore.ir import Array

family = Family("activations")


def sigmoid(x: Array) -> Any:
    return 0.5 + np.tanh(x / 2) / 2


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


family.define("relu", lambda x: np.where(x < 0, 0, x))
family.define("relu6", lambda x: np.clip(x, 0, 6))
family.define("sigmoid", sigmoid)
family.define("tanh", np.tanh)
family.define("softplus", _softplus)
family.define("softsign", lambda x: x / (abs(x) + 1))
family.define("silu", lambda x: x * sigmoid(x))
family.define("mish", lambda x: x * np.tanh(_softplus(x)))
family.define("selu", lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)))
family.define("hard_sigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1), "`clip(x / 6 + 0.5, 0, 1)`.")
family.define("hard_swish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), "`x * hard_sigmoid(x)`.")
family.define("leaky_relu", lambda x, *, alpha: np.where(x < 0, x * alpha, x))
family.define("elu", lambda x, *, alpha: np.where(x < 0, alpha * np.expm1(x), x))
family.define("celu", lambda x, *, alpha: np.where(x < 0, alpha * np.expm1(x / alpha), x))
family.define("thresholded_relu", lambda x, *, alpha: x * (x > alpha), "`x` above `alpha`, else 0.")


@family.op
def gelu(x: Array, *, approximate: bool) -> Any:
    """`approximate` asks for the form with tanh."""
    return x * (1 + (np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)) if approximate else erf(x / 2**0.5))) / 2


@family.op
def prelu(x: Array, slopes: Array) -> Any:
    """One slope for each place along axis 1."""
    return np.where(x < 0, (x.swapaxes(1, -1) * slopes).swapaxes(1, -1), x)


@family.op
def log_softmax(x: Array, *, axis: int) -> Any:
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


@family.op
def softmax(x: Array, *, axis: int) -> Any:
    return np.exp(log_softmax(x, axis=axis))


for _name in (
    "relu",
    "relu6",
    "sigmoid",
    "tanh",
    "softplus",
    "softsign",
    "silu",
    "mish",
    "selu",
    "hard_sigmoid",
    "hard_swish",
):
    case(_name, "dynamic", normal(N, M, spread=4))
for _name in ("leaky_relu", "elu", "celu", "thresholded_relu"):
    case(_name, "dynamic", normal(N, M, spread=2), alpha=0.3)
    case(_name, "large_alpha", normal(3, 4, spread=2), alpha=1.7)
for _name in ("relu", "sigmoid", "tanh", "silu"):
    case(_name, "float16", normal(3, 4, dtype="float16"))
for _name in ("sigmoid", "tanh", "softplus", "silu", "mish"):
    case(_name, "far_from_zero", given([-200.0, 200.0, 100.0, 1.0, 2.0, 3.0]))
for _name in ("relu", "sigmoid", "tanh"):
    case(_name, "nan_and_infinity", SPECIAL)
case("relu", "rank_0", given(1.5))
case("relu", "empty", normal(2, 0))
case("gelu", "exact", normal(N, M, 4, spread=1.5), approximate=False)
case("gelu", "approximate", normal(N, M, 4, spread=1.5), approximate=True)
case("prelu", "image", normal(N, 3, 3, 3), weights(3))
for _name in ("softmax", "log_softmax"):
    case(_name, "negative_axis", normal(N, M), axis=-1)
    case(_name, "first_axis", normal(3, 3, 3), axis=0)
    case(_name, "middle_axis", normal(2, M, 3), axis=1)
    case(_name, "vector", normal(5), axis=0)
    case(_name, "large_values", given([[1000.0, 1001.0, 999.0], [-1000.0, -1001.0, -999.5]]), axis=1)
    case(_name, "float16", normal(3, 8, dtype="float16"), axis=1)
case("softmax", "minus_infinity", given([[0.5, -INF, 2.0]]), axis=1)
