"""Matrix products."""

from __future__ import annotations

from trtcore.sdk import Builder, Value
from trtcore_paddle.converters.common import register


@register("matmul bmm")
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    return b.matmul(x, y, transpose_x, transpose_y)


@register("einsum")
def einsum(b: Builder, tensors: list[Value], *, equation: str) -> Value:
    return b.einsum(equation, *tensors)


mv = register("mv")(Builder.matmul)


@register("dot")
def dot(b: Builder, x: Value, y: Value) -> Value:
    return b.reduce("sum", b.multiply(x, y), -1)


@register("addmm")
def addmm(b: Builder, addend: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    return b.add(b.multiply(addend, beta), b.multiply(b.matmul(x, y), alpha))
