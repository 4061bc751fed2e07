"""What a call changes: the model's state, and arguments that the source writes in place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.errors import ExecutionError, InputError
from trtcore.ir import Array, Interface
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors, on_host


class Effects:
    """The state stays where the last call left it, so calls on one GPU and stream never wait for it."""

    def __init__(self, interface: Interface, state: Sequence[Array] | None = None) -> None:
        self._interface = interface
        self._signature = interface.signature
        self._lock = threading.Lock()
        self._state: list[Any] = list(self._signature.state if state is None else state)
        self._home: tuple[type, int | None, int | None] | None = None  # the adapter, the GPU and the stream

    def call(self, run: Callable[[CallTensors], list[Any]], arguments: Sequence[Any]) -> list[Any]:
        """The flat result."""
        signature, count = self._signature, len(arguments)
        given = CallTensors(self._interface, [*arguments, *signature.state])
        self.check_writable(given)
        if not signature.state:
            return self._apply(run(given), given, count)
        with self._lock:
            self._move_state(given)
            return self._apply(run(CallTensors(self._interface, [*arguments, *self._state])), given, count)

    def state_on_host(self) -> list[Array]:
        with self._lock:
            return self._fetched_state()

    def _fetched_state(self) -> list[Array]:
        _, gpu, stream = self._home or (None, None, None)
        if gpu is not None and stream is not None:
            with cuda.gpu(gpu):
                cuda.synchronise(stream)
        return list(map(on_host, self._state))

    def _apply(self, outputs: list[Any], given: CallTensors, count: int) -> list[Any]:
        results = len(self._signature.result_ports)
        for index, update in zip(self._signature.updates, outputs[results:], strict=True):
            if index >= count:
                self._state[index - count] = update
                continue
            adapter, tensor = given.adapters[index], given.tensors[index]
            if type(adapter) is not type(given.adapter):
                update = adapter.from_numpy(given.adapter.to_numpy(update), tensor)
            adapter.assign(tensor, update)
        return outputs[:results]

    def _move_state(self, given: CallTensors) -> None:
        stream = None if given.gpu is None else given.adapter.current_stream(given.gpu)
        if given.gpu is not None and stream is not None:
            with cuda.gpu(given.gpu):
                if cuda.is_capturing(stream):
                    raise ExecutionError("a model with state cannot be captured into a CUDA graph")
        home = type(given.adapter), given.gpu, stream
        if self._home not in (None, home):
            self._state = self._fetched_state()
        self._home = home

    def check_writable(self, given: CallTensors) -> None:
        count, names = len(self._signature.argument_ports), [port.name for port in self._signature.inputs]
        written = [index for index in self._signature.updates if index < count]
        spans = (
            [adapter.memory_span(x) for adapter, x in zip(given.adapters, given.tensors, strict=True)]
            if written
            else []
        )
        for index in written:
            own = spans[index]
            if own is None or not given.adapters[index].is_writable(given.tensors[index]):
                raise InputError(
                    f"the model changes input {names[index]!r} in place, and this tensor cannot be written"
                )
            for other, span in enumerate(spans[:count]):
                if other != index and span is not None and max(own[0], span[0]) < min(own[1], span[1]):
                    raise InputError(
                        f"input {names[index]!r} is changed in place, so it must not share memory with {names[other]!r}"
                    )
