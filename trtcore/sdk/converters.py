"""What makes converters of the builder's own methods. One that takes an op's arguments as they are is one already."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from trtcore.builder import Builder
from trtcore.ir import Value

# The kinds of `Builder.unary` that frameworks name and define as C does. They differ on `round` and `sign`.
MATH_FUNCTIONS = (
    *("abs", "ceil", "floor", "trunc", "isinf", "isnan"),
    *("exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)


def with_kind(method: Callable[..., Value], kind: str) -> Callable[..., Value]:
    """A converter for one kind of a builder method that takes its kind first, as `with_kind(Builder.unary, "exp")`."""

    def converter(b: Builder, *operands: Any, **attributes: Any) -> Value:
        return method(b, kind, *operands, **attributes)

    # The registry refuses the arguments that a converter's signature lacks.
    builder, _, *parameters = inspect.signature(method).parameters.values()
    vars(converter)["__signature__"] = inspect.Signature([builder, *parameters])
    return converter
