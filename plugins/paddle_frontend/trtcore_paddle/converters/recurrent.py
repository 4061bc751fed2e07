"""`rnn`: LSTM, GRU and plain cells, as loops over a dynamic length."""

from __future__ import annotations

from trtcore.sdk import Builder, UnsupportedFormError, Value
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
    kind, finals = mode.removeprefix("RNN_").lower(), []
    for layer in range(num_layers):
        outputs = []
        for cell in range(layer * directions, (layer + 1) * directions):
            affines = zip(
                matrices[2 * cell : 2 * cell + 2], biases[2 * cell : 2 * cell + 2] or (None, None), strict=True
            )
            states = [b.select(each, 0, cell) for each in initial]
            output, *last = b.recurrent(kind, x, states, *affines, reverse=cell % directions == 1, lengths=lengths)
            finals.append(last)
            outputs.append(output)
        x = b.concat(outputs, -1)
    return x, None, [b.stack(each) for each in zip(*finals, strict=True)]
