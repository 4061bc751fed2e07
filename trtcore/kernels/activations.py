"""The activations that kernels apply on the way out, by their names in common.cuh."""

from __future__ import annotations

from collections.abc import Callable

from trtcore.builder import Builder
from trtcore.ir import DType, Value

IDENTITY = "identity"
_MEANINGS: dict[str, Callable[[Builder, Value], Value]] = {
    IDENTITY: lambda b, x: x,
    "relu": lambda b, x: b.activation("relu", x),
    "relu6": lambda b, x: b.activation("clip", x, alpha=0, beta=6),
    "silu": Builder.silu,
    "hard_swish": Builder.hard_swish,
    "gelu_tanh": lambda b, x: b.activation("gelu_tanh", x),
    "gelu_erf": lambda b, x: b.activation("gelu_erf", x),
}


def activated(b: Builder, name: str, x: Value) -> Value:
    return _MEANINGS[name](b, x)


def widened(b: Builder, *values: Value) -> list[Value]:
    """Kernels compute in float32, and round once."""
    return [b.cast(each, DType.FLOAT32) for each in values]


def titled(layer: str, activation: str) -> str:
    return layer if activation == IDENTITY else f"{layer} + {activation}"
