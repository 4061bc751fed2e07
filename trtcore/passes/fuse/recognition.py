"""Finds GELU, layer norm and attention that a model has written in primitives, and key heads that it repeats."""

from __future__ import annotations

import math

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Op, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import OneOf, OpSpec, P, PatternLike, number_in, op_of, uncast
from trtcore.passes.rewrite.rules import Match, rule


def recognise_composites(graph: Graph) -> Graph:
    return apply_rules(graph, [gelu, layer_norm, attention, grouped_attention])


def _op(op: OpSpec, *operands: PatternLike, name: str = "_") -> P:
    """The op's pattern, with any casts between floats before its operands."""
    return P(op, *map(uncast, operands), name=name)


_CUBE = OneOf(_op("power", "x", 3), _op("multiply", _op("multiply", "x", "x"), "x"))
_GATE = OneOf(
    _op("erf", OneOf(_op("divide", "x", math.sqrt(2)), _op("multiply", "x", math.sqrt(0.5))), name="erf"),
    _op("tanh", _op("multiply", _op("add", "x", _op("multiply", _CUBE, 0.044715)), math.sqrt(2 / math.pi))),
)
_ONE_MORE = _op("add", _GATE, 1)


@rule(
    _op("multiply", _op("multiply", "x", 0.5), _ONE_MORE),
    _op("multiply", _op("multiply", "x", _ONE_MORE), 0.5),
    _op("multiply", _op("multiply", _ONE_MORE, 0.5), "x"),
    check=lambda match: match["x"].shape == match.result.shape,
)
def gelu(b: Builder, op: Op, *factors: Value, x: Value, match: Match) -> Value:
    return b.activation("gelu_erf" if "erf" in match.values else "gelu_tanh", b.cast(x, match.result.dtype))


_CENTRED = _op("subtract", "x", _op("mean", "x", name="mean"), name="centred")
_SQUARE = OneOf(_op("power", _CENTRED, 2), _op("multiply", _CENTRED, _CENTRED))
_SPREAD = _op("sqrt", _op("add", _op("mean", _SQUARE, name="variance"), "epsilon"))
_STANDARD = OneOf(_op("divide", _CENTRED, _SPREAD), _op("multiply", _CENTRED, _op("reciprocal", _SPREAD)))


def _normalises_the_last_axis(match: Match) -> bool:
    x, epsilon = match["x"], number_in(match["epsilon"])
    if epsilon is None or epsilon <= 0:
        return False
    is_last = all(match.producer(name).op == ops.Reduce("mean", (x.rank - 1,)) for name in ("mean", "variance"))
    return is_last and all(y.shape == (1,) * (y.rank - 1) + x.shape[-1:] for y in (match["scale"], match["bias"]))


@rule(_op("add", _op("multiply", _STANDARD, "scale"), "bias"), check=_normalises_the_last_axis)
def layer_norm(b: Builder, op: Op, *terms: Value, x: Value, scale: Value, bias: Value, match: Match) -> Value | None:
    if x.dtype.itemsize < match.result.dtype.itemsize:
        x = b.cast(x, match.result.dtype)
    whole = b.layer_norm(x, b.flatten(scale), b.flatten(bias), epsilon=number_in(match["epsilon"]) or 0)
    return whole if whole.type == match.result.type else None


_PRODUCT = _op("matmul", "query", "key", name="product")
_SCORES = OneOf(_op("multiply", _PRODUCT, "factor"), _op("divide", _PRODUCT, "divisor"), _PRODUCT)
_WEIGHTS = _op(ops.Softmax(3), OneOf(_SCORES, _op("add", _SCORES, "mask")), name="weights")
_CHOICE = uncast(_op("where", "condition", "first", "second"))
_REPEATED = uncast(_op("reshape", _op("broadcast", "source", name="spread")))


def _is_attention(match: Match) -> bool:
    """A row that is masked whole gives NaN here and zeros in `attention`, so a mask must be known not to do that."""
    query, key, value, mask = match["query"], match["key"], match["value"], match.values.get("mask")
    is_batched = query.rank == key.rank == value.rank == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2]
    if not is_batched or _scale(match) is None or op_of(match["product"], ops.MatMul).transpose_a:
        return False
    if any(each.dtype != match.result.dtype for each in (query, key, value, mask or query)):
        return False
    return match["weights"].shape == match["product"].shape and (mask is None or _leaves_a_key(mask))


@rule(_op(ops.MatMul(), _WEIGHTS, "value"), check=_is_attention)
def attention(
    b: Builder, op: Op, *operands: Value, query: Value, key: Value, value: Value, mask: Value | None, match: Match
) -> Value | None:
    key = key if op_of(match["product"], ops.MatMul).transpose_b else b.move_axis(key, 2, 3)
    whole = b.attention(query, *_unrepeated(b, key, value), mask, scale=_scale(match))
    return whole if whole.type == match.result.type else None


@rule(P(ops.Attention, "query", "key", "value", ...), check=lambda match: bool(_sources(match["key"], match["value"])))
def grouped_attention(b: Builder, op: Op, query: Value, key: Value, value: Value, *mask: Value) -> Value:
    return b.emit(op, query, *_unrepeated(b, key, value), *mask)


def _scale(match: Match) -> float | None:
    factor, divisor = (number_in(match[name]) if name in match.values else 1.0 for name in ("factor", "divisor"))
    return factor / divisor if factor and divisor else None


def _leaves_a_key(mask: Value) -> bool:
    if (contents := Builder().known_contents(mask)) is not None:
        return bool(np.atleast_1d(np.isfinite(contents)).any(-1).all())
    choice = _CHOICE.match(mask)
    penalties = [] if choice is None else [number_in(choice[name]) for name in ("first", "second")]
    return bool(penalties) and all(each is not None and math.isfinite(each) for each in penalties)


def _unrepeated(b: Builder, key: Value, value: Value) -> tuple[Value, Value]:
    if not (sources := _sources(key, value)):
        return key, value
    # The heads may have been cast after they were repeated.
    return b.cast(b.squeeze(sources[0], 2), key.dtype), b.cast(b.squeeze(sources[1], 2), value.dtype)


def _sources(key: Value, value: Value) -> list[Value]:
    """Keys and values before each of their heads was repeated in a row. Empty, unless that is how they were made."""
    sources = []
    for repeated in (key, value):
        found = _REPEATED.match(repeated)
        if found is None or found["source"].rank != 5:
            return []
        batch, count, copies, *rest = found["spread"].shape
        if found["source"].shape != (batch, count, 1, *rest) or repeated.shape != (batch, count * copies, *rest):
            return []
        sources.append(found["source"])
    return sources if sources[0].shape[1] == sources[1].shape[1] else []
