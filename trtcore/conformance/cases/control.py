"""Branches, loops and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trtcore.conformance.cases.activations import sigmoid
from trtcore.conformance.catalogue import Family, M, N, case, given, normal, uniform, weights
from trtcore.ir import Array

control, recurrent = Family("control flow"), Family("recurrent")


@control.op
def branch(x: Array, y: Array) -> Any:
    """`x * 2 + y` if `x.sum() > 0`, else `x - y`."""
    return x * 2 + y if x.sum() > 0 else x - y


@control.op
def double_until(x: Array, *, limit: float) -> list[Any]:
    """Doubles `x` while `x.sum() < limit`. Gives it, and the int64 count of doublings."""
    count = 0
    while x.sum() < limit:
        x, count = x * 2, count + 1
    return [x, np.int64(count)]


@control.op
def fibonacci(a: Array, b: Array, trips: Array) -> list[Any]:
    """`a, b = b, a + b`, as often as the 0-d tensor `trips` says. Gives both."""
    for _ in range(trips):
        a, b = b, a + b
    return [a, b]


@control.op
def decay(initial: Array, rows: Array) -> list[Any]:
    """`state = state * 0.5 + row` for each row. Gives the last state, and all after the first, stacked."""
    states = [initial]
    for row in rows:
        states.append(states[-1] * 0.5 + row)
    return [states[-1], np.array(states[1:])]


def _run(step: Callable[..., tuple[Any, Any]], x: Array, parameters: tuple[Array, ...]) -> Array:
    directions = []
    for start in range(0, len(parameters), 4):
        input_weight, hidden_weight, input_bias, hidden_bias = parameters[start : start + 4]
        order = -1 if start else 1
        hidden = memory = np.zeros((x.shape[1], hidden_weight.shape[1]))
        outputs = []
        for item in x[::order]:
            sums = item @ input_weight.T + input_bias, hidden @ hidden_weight.T + hidden_bias
            hidden, memory = step(*sums, hidden, memory)
            outputs.append(hidden)
        directions.append(np.array(outputs[::order]))
    return np.concatenate(directions, -1)


@recurrent.op
def rnn(x: Array, *parameters: Array) -> Array:
    """One tanh layer on [length, batch, inputs] from a state of zeros; gives every step's output. The parameters
    are the input and hidden weights, then their biases; four more add the backward direction.
    """
    return _run(lambda inputs, hiddens, hidden, memory: (np.tanh(inputs + hiddens), memory), x, parameters)


@recurrent.op
def lstm(x: Array, *parameters: Array) -> Array:
    """As `rnn`, with the gates in the order input, forget, cell, output."""

    def step(inputs: Array, hiddens: Array, hidden: Array, memory: Array) -> tuple[Any, Any]:
        i, f, g, o = np.split(inputs + hiddens, 4, -1)
        memory = sigmoid(f) * memory + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(memory), memory

    return _run(step, x, parameters)


@recurrent.op
def gru(x: Array, *parameters: Array) -> Array:
    """As `rnn`, with the gates in the order reset, update, new. The reset gate scales the hidden product."""

    def step(inputs: Array, hiddens: Array, hidden: Array, memory: Array) -> tuple[Any, Any]:
        reset, update, _ = np.split(sigmoid(inputs + hiddens), 3, -1)
        new = np.tanh(np.split(inputs, 3, -1)[2] + reset * np.split(hiddens, 3, -1)[2])
        return (1 - update) * new + update * hidden, memory

    return _run(step, x, parameters)


case("branch", "taken", uniform(0.1, 1, N, M), normal(N, M))
case("branch", "not_taken", uniform(-1, -0.1, 3, 4), normal(3, 4))
case("double_until", "dynamic", uniform(0.1, 1, N, M), limit=100.0)
case("double_until", "no_trips", uniform(50, 60, 3), limit=100.0)
case("fibonacci", "states_swap", uniform(1, 2, N, 3), uniform(1, 2, N, 3), given(5, "int64"))
case("fibonacci", "no_trips", normal(3), normal(3), given(0, "int64"))
case("decay", "static", normal(3), normal(4, 3))
case("decay", "dynamic_length", normal(N, 3), normal(M, N, 3))
for _name, _gates in (("rnn", 1), ("gru", 3), ("lstm", 4)):
    _cell = weights(3 * _gates, 4), weights(3 * _gates, 3), weights(3 * _gates), weights(3 * _gates)
    case(_name, "static", normal(5, 2, 4), *_cell)
    case(_name, "both_ways_with_dynamic_length", normal(M, N, 4), *_cell, *_cell)
