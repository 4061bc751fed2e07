"""Determinants."""

from __future__ import annotations

from trtcore.sdk import Builder, Value
from trtcore_onnx.converters.common import register


@register("Det")
def determinant(b: Builder, x: Value) -> Value:
    return b.determinant(x)
