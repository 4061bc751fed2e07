"""A model's state at fixed addresses on a GPU, for bound calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtcore.errors import InputError
from trtcore.ir import Array
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors, adapter_for, on_host

_LEGACY_STREAM = 1


class BoundState:
    """Its tensors are of the first bound call's library, and are used on that library's current stream."""

    def __init__(self, state: Sequence[Array], given: CallTensors) -> None:
        assert given.gpu is not None
        self._adapter, self._gpu = given.adapter, given.gpu
        self.tensors = [given.adapter.from_numpy(each, given.like) for each in state]
        self._sizes = [each.nbytes for each in state]

    def to_bind(self, given: CallTensors) -> list[Any]:
        if given.gpu != self._gpu:
            raise InputError(f"the model's state is bound on GPU {self._gpu}; bind model.with_fresh_state() on another")
        return self.tensors

    def for_call(self, given: CallTensors) -> list[Any]:
        is_at_hand = given.gpu == self._gpu and type(given.adapter) is type(self._adapter)
        return self.tensors if is_at_hand else list(map(on_host, self.tensors))

    def write(self, state: Sequence[Any]) -> None:
        """From the first of these tensors or arrays."""
        adapter, current = self._adapter, self._adapter.current_stream(self._gpu)
        stream = _LEGACY_STREAM if current is None else current
        for target, size, new in zip(self.tensors, self._sizes, state, strict=False):
            own = adapter_for(new, "the state")
            if type(own) is not type(adapter) or own.describe(new).gpu != self._gpu:
                new = adapter.from_numpy(own.to_numpy(new), target)
            if current is not None and adapter.is_writable(target):
                adapter.assign(target, new)
                continue
            located: list[Any] = [adapter.device_address(each, stream) for each in (target, new)]
            with cuda.gpu(self._gpu):
                cuda.copy(located[0][0], located[1][0], size, stream)
                cuda.synchronise(stream)
