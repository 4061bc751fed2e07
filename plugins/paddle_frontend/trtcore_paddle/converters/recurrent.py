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
    count, kind = num_layers * (2 if is_bidirec else 1), mode.removeprefix("RNN_").lower()
    matrices, biases = weights[: 2 * count], weights[2 * count :]
    affines = list(zip(matrices, biases, strict=True) if biases else ((each, None) for each in matrices))
    cells = [(kind, affines[2 * cell], affines[2 * cell + 1]) for cell in range(count)]
    output, *finals = b.stacked_recurrent(cells, x, initial, bidirectional=is_bidirec, lengths=lengths)
    return output, None, finals
