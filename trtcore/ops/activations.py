"""Every TensorRT activation, with TensorRT's meaning of alpha and beta."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Guards, TensorType
from trtcore.ops.elementwise import Elementwise, erf
from trtcore.ops.rules import need, need_floats


@dataclass(frozen=True)
class ActivationKind:
    """`alpha` and `beta` are the defaults, or None where the function has no such parameter."""

    function: Callable[[Array, float, float], Array]
    alpha: float | None = None
    beta: float | None = None


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


ACTIVATIONS = {
    "relu": ActivationKind(lambda x, a, b: np.maximum(x, 0)),
    "sigmoid": ActivationKind(lambda x, a, b: 1 / (1 + np.exp(-x))),
    "tanh": ActivationKind(lambda x, a, b: np.tanh(x)),
    "leaky_relu": ActivationKind(lambda x, a, b: np.where(x >= 0, x, a * x), 0.01),
    "elu": ActivationKind(lambda x, a, b: _elu(x, a), 1.0),
    "selu": ActivationKind(lambda x, a, b: b * _elu(x, a), 1.6732632423543772, 1.0507009873554805),
    "softsign": ActivationKind(lambda x, a, b: x / (1 + np.abs(x))),
    "softplus": ActivationKind(lambda x, a, b: a * np.logaddexp(b * x, 0), 1.0, 1.0),
    "clip": ActivationKind(lambda x, a, b: np.maximum(a, np.minimum(b, x)), -math.inf, math.inf),
    "hard_sigmoid": ActivationKind(lambda x, a, b: np.clip(a * x + b, 0, 1), 0.2, 0.5),
    "scaled_tanh": ActivationKind(lambda x, a, b: a * np.tanh(b * x), 1.0, 1.0),
    "thresholded_relu": ActivationKind(lambda x, a, b: np.where(x > a, x, 0), 1.0),
    "gelu_erf": ActivationKind(lambda x, a, b: 0.5 * x * (1 + erf(x * math.sqrt(0.5)))),
    "gelu_tanh": ActivationKind(lambda x, a, b: _gelu_tanh(x)),
}


@dataclass(frozen=True)
class Activation(Elementwise):
    name = "activation"
    kind: str
    alpha: float = 0.0
    beta: float = 0.0

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in ACTIVATIONS, f"the kind must be one of {', '.join(ACTIVATIONS)}")
        allowed = (lambda number: not math.isnan(number)) if self.kind == "clip" else math.isfinite
        need(allowed(self.alpha) and allowed(self.beta), "alpha and beta must be finite")
        need_floats(x)
        return x

    def evaluate(self, x: Array) -> Array:
        return ACTIVATIONS[self.kind].function(x, self.alpha, self.beta)
