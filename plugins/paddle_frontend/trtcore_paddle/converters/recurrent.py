"""`rnn`: LSTM, GRU and plain cells, as loops over a dynamic length."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.sdk import Builder, Iterate, Scan, UnsupportedFormError, Value
from trtcore_paddle.converters.common import register


@register("rnn")
def rnn(
    b: Builder,
    x: Value,
    initial: list[Value],
    weights: list[Value],
    lengths: Value | None,
    dropout_state: Value | None = None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    mode: str,
    seed: int,
    is_test: bool,
) -> tuple[Value, None, list[Value]]:
    if dropout_prob and not is_test and num_layers > 1:
        raise UnsupportedFormError("dropout between its layers is random in training mode; call .eval() on the layer")
    directions = 2 if is_bidirec else 1
    matrices, biases = weights[: 2 * num_layers * directions], weights[2 * num_layers * directions :]
    is_real = None if lengths is None else b.unsqueeze(b.less(b.unsqueeze(b.iota(x.shape[0]), 1), lengths), -1)
    finals = []
    for layer in range(num_layers):
        outputs = []
        for cell in range(layer * directions, (layer + 1) * directions):
            input_bias, hidden_bias = biases[2 * cell : 2 * cell + 2] or (None, None)
            projected = b.linear(x, matrices[2 * cell], input_bias)
            states = [b.select(each, 0, cell) for each in initial]
            *last, output = _scan(
                b, mode, projected, states, (matrices[2 * cell + 1], hidden_bias), is_real, cell % directions == 1
            )
            finals.append(last)
            outputs.append(output if is_real is None else b.where(is_real, output, 0))
        x = b.concat(outputs, -1)
    return x, None, [b.stack(each) for each in zip(*finals, strict=True)]


def _scan(
    b: Builder,
    mode: str,
    projected: Value,
    initial: list[Value],
    recurrent: tuple[Value, Value | None],
    is_real: Value | None,
    reverse: bool,
) -> list[Value]:
    def step(*values: Value) -> list[Value]:
        states, (item, *real) = values[: len(initial)], values[len(initial) :]
        updated = _cell(b, mode, item, b.linear(states[0], *recurrent), states)
        if real:
            updated = [b.where(real[0], new, old) for new, old in zip(updated, states, strict=True)]
        return [*updated, updated[0]]

    iterate = [Iterate(each, reverse=reverse) for each in (projected, is_real) if each is not None]
    return b.loop(step, initial, iterate=iterate, scans=[Scan(reverse=reverse)])


def _cell(b: Builder, mode: str, from_input: Value, from_hidden: Value, states: Sequence[Value]) -> list[Value]:
    size = states[0].shape[-1]
    if mode == "LSTM":
        admit, forget, candidate, emit = b.split(b.add(from_input, from_hidden), [size] * 4, -1)
        admit, forget, emit = (b.activation("sigmoid", each) for each in (admit, forget, emit))
        memory = b.add(b.multiply(forget, states[1]), b.multiply(admit, b.activation("tanh", candidate)))
        return [b.multiply(emit, b.activation("tanh", memory)), memory]
    if mode == "GRU":
        inputs, hiddens = (b.split(each, [size] * 3, -1) for each in (from_input, from_hidden))
        reset, keep = (b.activation("sigmoid", b.add(inputs[gate], hiddens[gate])) for gate in (0, 1))
        candidate = b.activation("tanh", b.add(inputs[2], b.multiply(reset, hiddens[2])))
        return [b.add(b.multiply(b.subtract(states[0], candidate), keep), candidate)]
    return [b.activation({"RNN_TANH": "tanh", "RNN_RELU": "relu"}[mode], b.add(from_input, from_hidden))]
