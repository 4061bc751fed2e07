"""Recurrent layers, as loops over a length that may be dynamic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from trtcore.builder.control import Control, Iterate, Scan
from trtcore.errors import GraphError
from trtcore.ir import Value

Affine: TypeAlias = tuple[Value, Value | None]  # a weight as [outputs, inputs], and a bias
Cell: TypeAlias = Callable[[Value, Value, Sequence[Value]], Sequence[Value]]


class Recurrent(Control):
    def recurrent(
        self,
        cell: str | Cell,
        x: Value,
        initial: Sequence[Value],
        from_input: Affine,
        from_hidden: Affine,
        *,
        reverse: bool = False,
        lengths: Value | None = None,
    ) -> list[Value]:
        """One direction of one layer over [length, batch, inputs]. Gives every step's output, then the last states.

        `cell` is a kind for `recurrent_cell`, or a function like it. The first state is the output. Steps beyond a
        sequence's length give zeros, and leave its states as they are.
        """
        update = functools.partial(self.recurrent_cell, cell) if isinstance(cell, str) else cell
        steps = self.unsqueeze(self.iota(x.shape[0]), 1)
        is_real = None if lengths is None else self.unsqueeze(self.less(steps, lengths), -1)

        def step(*values: Value) -> list[Value]:
            states, (item, *real) = values[: len(initial)], values[len(initial) :]
            updated = update(item, self.linear(states[0], *from_hidden), states)
            if real:
                updated = [self.where(real[0], new, old) for new, old in zip(updated, states, strict=True)]
            return [*updated, updated[0]]

        iterate = [
            Iterate(each, reverse=reverse) for each in (self.linear(x, *from_input), is_real) if each is not None
        ]
        *last, output = self.loop(step, initial, iterate=iterate, scans=[Scan(reverse=reverse)])
        return [output if is_real is None else self.where(is_real, output, 0), *last]

    def stacked_recurrent(
        self,
        cells: Sequence[tuple[str | Cell, Affine, Affine]],
        x: Value,
        initial: Sequence[Value],
        *,
        bidirectional: bool = False,
        lengths: Value | None = None,
    ) -> list[Value]:
        """Layers of `recurrent`, each over the output of the one before. Gives the last output, then the last states.

        `cells` has the cell and the weights of each layer; if `bidirectional`, the forward and then the backward ones,
        whose outputs are joined. The first axis of each state numbers the cells.
        """
        directions, finals = (False, True) if bidirectional else (False,), []
        for first in range(0, len(cells), len(directions)):
            outputs = []
            for index, reverse in enumerate(directions, first):
                (cell, *affines), states = cells[index], [self.select(each, 0, index) for each in initial]
                output, *last = self.recurrent(cell, x, states, *affines, reverse=reverse, lengths=lengths)
                outputs.append(output)
                finals.append(last)
            x = self.concat(outputs, -1)
        return [x, *map(self.stack, zip(*finals, strict=True))]

    def recurrent_cell(self, kind: str, from_input: Value, from_hidden: Value, states: Sequence[Value]) -> list[Value]:
        """The next states. Kinds: tanh, relu, lstm (gates: input, forget, cell, output), gru (reset, update, new)."""
        b, size = self, states[-1].shape[-1]
        if kind == "lstm":
            admit, forget, candidate, emit = b.split(b.add(from_input, from_hidden), [size] * 4, -1)
            admit, forget, emit = (b.activation("sigmoid", each) for each in (admit, forget, emit))
            memory = b.add(b.multiply(forget, states[1]), b.multiply(admit, b.activation("tanh", candidate)))
            return [b.multiply(emit, b.activation("tanh", memory)), memory]
        if kind == "gru":
            inputs, hiddens = (b.split(each, [size] * 3, -1) for each in (from_input, from_hidden))
            reset, keep = (b.activation("sigmoid", b.add(inputs[gate], hiddens[gate])) for gate in (0, 1))
            candidate = b.activation("tanh", b.add(inputs[2], b.multiply(reset, hiddens[2])))
            return [b.add(b.multiply(b.subtract(states[0], candidate), keep), candidate)]
        if kind not in ("tanh", "relu"):
            raise GraphError(f"there is no cell {kind!r}; use one of lstm, gru, tanh, relu")
        return [b.activation(kind, b.add(from_input, from_hidden))]
