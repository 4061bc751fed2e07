"""What a call changes: the model's state, and arguments that the source writes in place."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtcore.errors import ExecutionError, InputError
from trtcore.ir import Array, Interface
from trtcore.ir.randomness import key_from, key_of_seed
from trtcore.runtime.bound_state import BoundState
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors, on_host

# The keys that callers' CUDA graphs read and write, which may be replayed at any time. Each is a few bytes.
_captured_keys: dict[int, Any] = {}


class Effects:
    """The state stays where the last call left it, so calls on one GPU and stream never wait for it."""

    def __init__(self, interface: Interface, state: Sequence[Array] | None = None) -> None:
        self._interface = interface
        self._signature = interface.signature
        self._lock = threading.Lock()
        self._state: list[Any] = list(self._signature.state if state is None else state)
        self._home: tuple[type, int | None, int | None] | None = None  # the adapter, the GPU and the stream
        self._bound: BoundState | None = None  # where the state is, but for the key, once a call is bound to it

    def call(self, run: Callable[[CallTensors], list[Any]], arguments: Sequence[Any]) -> list[Any]:
        """The flat result."""
        signature, count = self._signature, len(arguments)
        given = CallTensors(self._interface, [*arguments, *signature.state])
        self.check_writable(given)
        if not signature.state:
            return self._apply(run(given), given, count)
        with self._lock:
            if (stream := _capturing_stream(given)) is not None:
                return self._captured_call(run, given, count, stream)
            self._move_state(given)
            if (bound := self._bound) is not None:
                self._state[: len(bound.tensors)] = bound.for_call(given)
            results = self._apply(run(CallTensors(self._interface, [*arguments, *self._state])), given, count)
            if bound is not None:
                bound.write(self._state)
                self._state[: len(bound.tensors)] = bound.tensors
            return results

    def reset(self) -> Effects:
        """Those with the state of the conversion. Bound calls get it too."""
        fresh = Effects(self._interface)
        with self._lock:
            if (bound := self._bound) is not None:
                bound.write(self._signature.state)
                fresh._bound = bound
        return fresh

    def seed(self, seed: int) -> None:
        if not isinstance(seed, numbers.Integral) or isinstance(seed, bool):
            raise InputError(f"a seed is an integer, not {seed!r}")
        if self._signature.is_random:
            with self._lock:
                self._state[-1] = key_of_seed(int(seed))

    def state_to_bind(self, given: CallTensors) -> list[Any]:
        """The model's own state, on the GPU. If it draws, the bound call gets a key of its own."""
        count, state = len(self._state) - self._signature.is_random, []
        with self._lock:
            if count:
                self._bound = self._bound or BoundState(self._fetched_state()[:count], given)
                self._state[:count] = state = list(self._bound.to_bind(given))
            if self._signature.is_random:
                words = self._fetched_state(count)[0].tolist()
                self._state[-1] = key_from("rest", words)
                state.append(given.adapter.from_numpy(key_from("bound", words), given.like))
        return state

    def for_bound_steps(self, state: Sequence[Any]) -> Effects:
        """For a bound call of several steps, with what `state_to_bind` gave."""
        effects = Effects(self._interface, state)
        effects._bound = self._bound
        return effects

    def state_on_host(self) -> list[Array]:
        with self._lock:
            return self._fetched_state()

    def _fetched_state(self, first: int = 0) -> list[Array]:
        _, gpu, stream = self._home or (None, None, None)
        if gpu is not None and stream is not None:
            with cuda.gpu(gpu):
                cuda.synchronise(stream)
        shared = [] if self._bound is None else self._bound.tensors
        return list(map(on_host, [*shared, *self._state[len(shared) :]][first:]))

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

    def _captured_call(
        self, run: Callable[[CallTensors], list[Any]], given: CallTensors, count: int, stream: int
    ) -> list[Any]:
        """The graph writes the next key over the one that it read, so each replay draws anew."""
        if len(self._state) > self._signature.is_random:
            raise ExecutionError("a model with state cannot be captured into a CUDA graph")
        key, adapter = self._state[-1], given.adapter
        if isinstance(key, np.ndarray) or self._home is None or self._home[:2] != (type(adapter), given.gpu):
            raise ExecutionError("a model that draws random numbers must be called on this GPU before it is captured")
        outputs = run(CallTensors(self._interface, [*given.tensors[:count], key]))
        located: list[Any] = [adapter.device_address(each, stream) for each in (key, outputs[-1])]
        assert given.gpu is not None
        with cuda.gpu(given.gpu):
            cuda.copy(located[0][0], located[1][0], self._signature.state[-1].nbytes, stream)
        _captured_keys[id(key)] = key
        return self._apply([*outputs[:-1], key], given, count)

    def _move_state(self, given: CallTensors) -> None:
        stream = None if given.gpu is None else given.adapter.current_stream(given.gpu)
        home = type(given.adapter), given.gpu, stream
        if id(self._state[-1]) in _captured_keys:  # or this call would draw what that graph draws next
            self._state = [key_from("uncaptured", self._fetched_state()[-1].tolist())]
        elif self._home not in (None, home):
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


def _capturing_stream(given: CallTensors) -> int | None:
    if given.gpu is None or (stream := given.adapter.current_stream(given.gpu)) is None:
        return None
    with cuda.gpu(given.gpu):
        return stream if cuda.is_capturing(stream) else None
