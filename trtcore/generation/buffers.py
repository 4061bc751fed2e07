"""The named buffers that a generator's models are bound to: on a GPU, or on the host for the evaluator."""

from __future__ import annotations

import abc
import ctypes
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtcore.api.model import CompiledModel
from trtcore.ir import Array, DType
from trtcore.runtime.gpu import cuda
from trtcore.runtime.layout import padded
from trtcore.runtime.tensors.device import DeviceArray, stream_of

Shape = tuple[int, ...]
Call = Callable[[], object]


class Buffers(abc.ABC):
    """One block, which starts zeroed. A tensor of a smaller shape is the beginning of its buffer."""

    is_asynchronous = False

    def __init__(self, types: Mapping[str, tuple[int, DType]]) -> None:
        """`types` has the number of elements and the dtype of each."""
        self._dtypes = {name: dtype for name, (_, dtype) in types.items()}
        sizes = [padded(count * dtype.itemsize) for count, dtype in types.values()]
        *starts, self._size = itertools.accumulate(sizes, initial=0)
        self._spans = {name: range(start, start + size) for name, start, size in zip(types, starts, sizes, strict=True)}

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    def bind(self, model: CompiledModel, dims: Mapping[str, int], names: Mapping[str, str] | None = None) -> Call:
        """Each input and result is the buffer of its own name, or of the one in `names`. It may run the model once."""
        interface, names = model.interface, names or {}
        inputs, results = (
            [self._view(names.get(x.name, x.name), y.shape_at(dims)) for x, y in zip(ports, types, strict=False)]
            for ports, types in (
                (interface.signature.inputs, interface.inputs),
                (interface.signature.result_ports, interface.outputs),
            )
        )
        return self._bound(model, inputs, results)

    def zero(self, first: str, last: str | None = None) -> None:
        """That buffer, or all from one to another."""
        self._zero(range(self._spans[first].start, self._spans[last or first].stop))

    def copy(self, target: str, target_offset: int, source: str, source_offset: int, size: int) -> None:
        """In bytes."""
        self._copy(self._spans[target].start + target_offset, self._spans[source].start + source_offset, size)

    @abc.abstractmethod
    def write(self, name: str, array: Array) -> None: ...

    @abc.abstractmethod
    def read(self, name: str, shape: Shape) -> Array: ...

    @abc.abstractmethod
    def read_later(self, name: str, shape: Shape) -> Callable[[], Array]:
        """Queues a copy, and gives a function that waits for it. At most two may be on their way."""

    @abc.abstractmethod
    def _view(self, name: str, shape: Shape) -> Any: ...

    @abc.abstractmethod
    def _bound(self, model: CompiledModel, inputs: list[Any], results: list[Any]) -> Call: ...

    @abc.abstractmethod
    def _zero(self, span: range) -> None: ...

    @abc.abstractmethod
    def _copy(self, target: int, source: int, size: int) -> None: ...


class HostBuffers(Buffers):
    def __init__(self, types: Mapping[str, tuple[int, DType]]) -> None:
        super().__init__(types)
        self._block = np.zeros(self._size, np.uint8)

    def write(self, name: str, array: Array) -> None:
        self._view(name, array.shape)[...] = array

    def read(self, name: str, shape: Shape) -> Array:
        return self._view(name, shape).copy()

    def read_later(self, name: str, shape: Shape) -> Callable[[], Array]:
        return self.read(name, shape).copy

    def _view(self, name: str, shape: Shape) -> Array:
        span = self._spans[name]
        return self._block[span.start : span.stop].view(self._dtypes[name].numpy)[: math.prod(shape)].reshape(shape)

    def _bound(self, model: CompiledModel, inputs: list[Any], results: list[Any]) -> Call:
        def call() -> None:
            found: list[Array] = []
            model.interface.signature.result.flatten(model.reference(*inputs), "the result", found)
            for target, array in zip(results, found, strict=True):
                target[...] = array

        return call

    def _zero(self, span: range) -> None:
        self._block[span.start : span.stop] = 0

    def _copy(self, target: int, source: int, size: int) -> None:
        self._block[target : target + size] = self._block[source : source + size]


class GpuBuffers(Buffers):
    is_asynchronous = True

    def __init__(self, types: Mapping[str, tuple[int, DType]], gpu: int) -> None:
        super().__init__(types)
        self._gpu, self._stream = cuda.gpu(gpu), stream_of(gpu).handle
        self._block = cuda.Memory(self._gpu, self._size)
        self._slots: dict[int, list[tuple[cuda.PinnedMemory, cuda.Event]]] = {}  # by size
        self._zero(range(self._size))

    def write(self, name: str, array: Array) -> None:
        self._view(name, array.shape).write(array)

    def read(self, name: str, shape: Shape) -> Array:
        return self._view(name, shape).read()

    def read_later(self, name: str, shape: Shape) -> Callable[[], Array]:
        source = self._view(name, shape)
        if (size := source.nbytes) not in self._slots:
            self._slots[size] = [(cuda.PinnedMemory(self._gpu, size), cuda.Event(self._gpu)) for _ in range(2)]
        self._slots[size].reverse()
        pinned, done = self._slots[size][0]
        with self._gpu:
            cuda.copy(pinned.address, source.address, size, self._stream)
            done.record(self._stream)

        def arrived() -> Array:
            with self._gpu:
                done.wait()
            return np.frombuffer(ctypes.string_at(pinned.address, size), source.dtype.numpy).reshape(shape)

        return arrived

    def _view(self, name: str, shape: Shape) -> DeviceArray:
        span = self._spans[name]
        view = DeviceArray(self._block, self._block.address + span.start, shape, self._dtypes[name], self._gpu.index)
        assert view.nbytes <= len(span)
        return view

    def _bound(self, model: CompiledModel, inputs: list[Any], results: list[Any]) -> Call:
        return model.bind(*inputs, out=model.interface.signature.result.build(iter(results)))

    def _zero(self, span: range) -> None:
        with self._gpu:
            cuda.zero(self._block.address + span.start, len(span), self._stream)

    def _copy(self, target: int, source: int, size: int) -> None:
        with self._gpu:
            cuda.copy(self._block.address + target, self._block.address + source, size, self._stream)
