"""Branches, loops and recurrent layers. A subgraph arrives as a function of Values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, Iterate, Scan, SizeCondition, UnsupportedFormError, Value, bounds
from trtcore_torch.converters.registry import converters

Subgraph = Callable[..., list[Value]]


@converters.register("higher_order.cond")
def cond(
    b: Builder, test: Value | SizeCondition | bool, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]
) -> list[Value]:
    if isinstance(test, SizeCondition):
        low, high = bounds(test.margin)
        test = low >= 0 if low >= 0 or high < 0 else test.as_tensor(b)
    if not isinstance(test, Value):
        return (if_true if test else if_false)(*operands)
    return b.conditional(test, lambda: if_true(*operands), lambda: if_false(*operands))


@converters.register("higher_order.while_loop")
def while_loop(b: Builder, test: Subgraph, body: Subgraph, states: Sequence[Any], outer: Sequence[Any]) -> list[Value]:
    return b.loop(lambda *values: body(*values, *outer), states, condition=lambda *values: test(*values, *outer)[0])


@converters.register("higher_order.scan")
def scan(
    b: Builder, body: Subgraph, states: Sequence[Value], sequences: Sequence[Value], outer: Sequence[Any]
) -> list[Value]:
    def step(*values: Value) -> list[Value]:
        return body(*values, *outer)

    types = [*(each.type for each in states), *(each.type.with_shape(each.shape[1:]) for each in sequences)]
    scan_count = len(b.region(types, step).results) - len(states)
    return b.loop(step, states, iterate=list(map(Iterate, sequences)), scans=[Scan()] * scan_count)


@converters.register("higher_order.map_impl")
def map_rows(b: Builder, body: Subgraph, sequences: Sequence[Value], outer: Sequence[Any]) -> list[Value]:
    return scan(b, body, [], sequences, outer)


@converters.register("trtcore.recurrent")
def recurrent(
    b: Builder,
    x: Value,
    initial: Sequence[Value],
    weights: Sequence[Value],
    kind: str,
    biased: bool,
    layers: int,
    both_ways: bool,
    batch_first: bool,
) -> list[Value]:
    share, cells = len(weights) // (layers * (1 + both_ways)), []
    for own in (weights[start : start + share] for start in range(0, len(weights), share)):
        from_input, from_hidden = zip(own[:2], own[2:4] if biased else (None, None), strict=True)
        cells.append((functools.partial(_projected_lstm, b, own[-1]) if share % 2 else kind, from_input, from_hidden))
    x, *finals = b.stacked_recurrent(cells, b.move_axis(x, int(batch_first), 0), initial, bidirectional=both_ways)
    return [b.move_axis(x, 0, int(batch_first)), *finals]


def _projected_lstm(
    b: Builder, projection: Value, from_input: Value, from_hidden: Value, states: Sequence[Value]
) -> list[Value]:
    hidden, memory = b.recurrent_cell("lstm", from_input, from_hidden, states)
    return [b.linear(hidden, projection), memory]


def _layer(
    kind: str,
    b: Builder,
    x: Value,
    initial: Any,
    weights: Sequence[Value],
    biased: bool,
    layers: int,
    dropout: float,
    training: bool,
    both_ways: bool,
    batch_first: bool,
) -> list[Value]:
    if dropout and training:
        raise UnsupportedFormError("dropout between its layers is random in training mode; call .eval() on the model")
    return recurrent(
        b, x, initial if kind == "lstm" else [initial], weights, kind, biased, layers, both_ways, batch_first
    )


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    converters.register(f"aten.{_name}.input")(functools.partial(_layer, _name.removeprefix("rnn_")))
