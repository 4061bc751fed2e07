"""Ops whose result's size comes from data."""

from __future__ import annotations

from trtcore.sdk import Builder, Value
from trtcore_onnx.converters.common import register


@register("Unique")
def unique(b: Builder, x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    values, firsts, inverse, counts = b.unique(x, axis)
    inverse = b.flatten(inverse)
    if sorted:
        return [values, firsts, inverse, counts]
    firsts, order = b.top_k(firsts, firsts.shape[0], 0, largest=False)
    ranks = b.scatter_elements(order, order, b.iota(order.shape[0]), 0)
    return [b.gather(values, order, axis or 0), firsts, b.gather(ranks, inverse), b.gather(counts, order)]
