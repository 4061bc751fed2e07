"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from trtcore.sdk import Builder, UnsupportedFormError, Value
from trtcore_onnx.converters.common import register

# Where each of the builder's gates is among ONNX's.
_GATES = {"tanh": (0,), "gru": (1, 0, 2), "lstm": (0, 2, 3, 1)}
_ACTIVATIONS = {"tanh": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}


def layer(
    kind: str,
    b: Builder,
    x: Value,
    input_weights: Value,
    hidden_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    size, directions = (
        hidden_weights.shape[-1],
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction],
    )
    if peepholes or input_forget or list(activations) != (_ACTIVATIONS[kind] * 2)[: len(activations)]:
        raise UnsupportedFormError("peepholes, coupled gates and other activations are not converted")

    def gates(stacked: Value, index: int) -> Value:
        return b.concat([b.narrow(b.select(stacked, 0, index), 0, gate * size, size) for gate in _GATES[kind]])

    x, runs = b.move_axis(x, layout, 0), []
    halves = b.split(biases, [size * len(_GATES[kind])] * 2, 1) if biases else (None, None)
    for index, reverse in enumerate(directions):
        initial = [
            b.select(each, layout, index) if each else b.full((x.shape[1], size), 0, x.dtype)
            for each in (hidden, memory)[: 1 + (kind == "lstm")]
        ]
        from_input, from_hidden = (
            (gates(weights, index), bias and gates(bias, index))
            for weights, bias in zip((input_weights, hidden_weights), halves, strict=True)
        )
        cell = (
            functools.partial(_gru_resetting_first, b, from_hidden)
            if kind == "gru" and not linear_before_reset
            else kind
        )
        runs.append(b.recurrent(cell, x, initial, from_input, from_hidden, reverse=reverse, lengths=lengths))
    outputs, *finals = zip(*runs, strict=True)
    return [b.move_axis(b.stack(outputs, 1), 2, 0 if layout else 2), *(b.stack(each, layout) for each in finals)]


def _gru_resetting_first(
    b: Builder, affine: tuple[Value, Value | None], from_input: Value, from_hidden: Value, states: Sequence[Value]
) -> list[Value]:
    (hidden,), size = states, states[0].shape[-1]
    reset, keep, _ = b.split(b.activation("sigmoid", b.add(from_input, from_hidden)), [size] * 3, -1)
    candidate = b.activation(
        "tanh", b.slice(b.add(from_input, b.linear(b.multiply(reset, hidden), *affine)), -1, 2 * size)
    )
    return [b.add(b.multiply(b.subtract(hidden, candidate), keep), candidate)]


for _name, _kind in {"RNN": "tanh", "GRU": "gru", "LSTM": "lstm"}.items():
    register(_name)(functools.partial(layer, _kind))
