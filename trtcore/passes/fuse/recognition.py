"""Finds GELU, layer norm and attention that a model spells out in primitives, and key heads that it repeats."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value
from trtcore.passes.rewrite.patterns import Pattern, match, number_in


def recognise_composites(graph: Graph) -> Graph:
    return _Recogniser().run(graph)


class _Recogniser(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        recognise = _RECOGNISERS.get(node.op.label)
        if recognise is None or not node.results[0].dtype.is_float:
            return None
        (spelt_out,) = self.copy(node, operands)
        whole = recognise(self.b, spelt_out)
        return whole if whole is not None and whole.type == spelt_out.type else spelt_out


def _halved_products(gate: Pattern) -> Iterator[Pattern]:
    one_more = ("add", gate, 1)
    for first, second, third in (("x", 0.5, one_more), ("x", one_more, 0.5), (one_more, 0.5, "x")):
        yield "multiply", ("multiply", first, second), third


_CUBES = ("power", "x", 3), ("multiply", ("multiply", "x", "x"), "x")
_GELU_GATES: dict[str, list[Pattern]] = {
    "gelu_erf": [("erf", ("divide", "x", math.sqrt(2))), ("erf", ("multiply", "x", math.sqrt(0.5)))],
    "gelu_tanh": [
        ("tanh", ("multiply", ("add", "x", ("multiply", cube, 0.044715)), math.sqrt(2 / math.pi))) for cube in _CUBES
    ],
}
_GELUS = {kind: [each for gate in gates for each in _halved_products(gate)] for kind, gates in _GELU_GATES.items()}

_CENTRED = ("subtract:centred", "x", ("mean:mean", "x"))
_SPREADS = [
    ("sqrt", ("add", ("mean:variance", square), "epsilon"))
    for square in (("power", _CENTRED, 2), ("multiply", _CENTRED, _CENTRED))
]
_LAYER_NORMS = [
    ("add", ("multiply", standard, "scale"), "bias")
    for spread in _SPREADS
    for standard in (("divide", _CENTRED, spread), ("multiply", _CENTRED, ("reciprocal", spread)))
]

_PRODUCT = ("matmul:product", "query", "key")
_SCORES = [("multiply", _PRODUCT, "factor"), ("divide", _PRODUCT, "divisor"), _PRODUCT]
_ATTENTIONS = [
    ("matmul", ("softmax:weights", masked), "value")
    for scores in _SCORES
    for masked in (scores, ("add", scores, "mask"))
]


def _gelu(b: Builder, result: Value) -> Value | None:
    for kind, patterns in _GELUS.items():
        if found := match(result, *patterns):
            return b.activation(kind, b.cast(found["x"], result.dtype))
    return None


def _layer_norm(b: Builder, result: Value) -> Value | None:
    found = match(result, *_LAYER_NORMS)
    if found is None or (epsilon := number_in(found["epsilon"])) is None or epsilon <= 0:
        return None
    x, parameters = found["x"], [found["scale"], found["bias"]]
    over_last_axis = all(_op(found[name]) == ops.Reduce("mean", (x.rank - 1,)) for name in ("mean", "variance"))
    if not over_last_axis or any(each.shape != (1,) * (each.rank - 1) + x.shape[-1:] for each in parameters):
        return None
    if x.dtype.itemsize < result.dtype.itemsize:
        x = b.cast(x, result.dtype)
    return b.layer_norm(x, *map(b.flatten, parameters), epsilon=epsilon)


def _attention(b: Builder, result: Value) -> Value | None:
    """A row that is masked whole gives NaN here and zeros in `attention`, so a mask must be known not to do that."""
    found = match(result, *_ATTENTIONS)
    if found is None or _op(result) != ops.MatMul() or _op(found["weights"]) != ops.Softmax(3):
        return None
    query, key, value, product = found["query"], found["key"], found["value"], _op(found["product"])
    factor, divisor = (number_in(found[name]) if name in found else 1.0 for name in ("factor", "divisor"))
    is_batched = query.rank == key.rank == value.rank == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2]
    if not is_batched or not factor or not divisor or not isinstance(product, ops.MatMul) or product.transpose_a:
        return None
    mask = found.get("mask")
    if any(each.dtype != result.dtype for each in (query, key, value, mask or result)):
        return None
    if found["weights"].shape != found["product"].shape or (mask is not None and not _leaves_a_key(b, mask)):
        return None
    key = key if product.transpose_b else b.move_axis(key, 2, 3)
    return b.attention(query, *_unrepeated(b, key, value), mask, scale=factor / divisor)


def _leaves_a_key(b: Builder, mask: Value) -> bool:
    if (contents := b.known_contents(mask)) is not None:
        return bool(np.atleast_1d(np.isfinite(contents)).any(-1).all())
    choice = match(mask, ("where", "condition", "first", "second"))
    penalties = [] if choice is None else [number_in(choice[name]) for name in ("first", "second")]
    return bool(penalties) and all(each is not None and math.isfinite(each) for each in penalties)


def _grouped_attention(b: Builder, result: Value) -> Value | None:
    assert result.producer is not None
    query, key, value, *mask = result.producer.operands
    shared = _unrepeated(b, key, value)
    return None if shared[0] is key else b.emit(result.producer.op, query, *shared, *mask)


def _unrepeated(b: Builder, key: Value, value: Value) -> tuple[Value, Value]:
    """Keys and values before each of their heads was repeated in a row, if that is how they were made."""
    heads = []
    for repeated in (key, value):
        found = match(repeated, ("reshape", ("broadcast:spread", "source")))
        if found is None or found["source"].rank != 5:
            return key, value
        batch, count, copies, *rest = found["spread"].shape
        if found["source"].shape != (batch, count, 1, *rest) or repeated.shape != (batch, count * copies, *rest):
            return key, value
        heads.append(b.squeeze(found["source"], 2))
    return (heads[0], heads[1]) if heads[0].shape[1] == heads[1].shape[1] else (key, value)


def _op(value: Value) -> object:
    return value.producer and value.producer.op


_RECOGNISERS = {"multiply": _gelu, "add": _layer_norm, "matmul": _attention, "attention": _grouped_attention}
