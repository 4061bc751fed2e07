"""A model bound to the caller's own GPU buffers."""

from __future__ import annotations

import itertools
import threading
from typing import Any

from trtcore.errors import ExecutionError, InputError
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher
from trtcore.runtime.tensors import CallTensors, adapter_for
from trtcore.sdk import TensorAdapter, TensorInfo

_ALIGNMENT = 256  # TensorRT's kernels assume it


class BoundCall:
    """Each call runs the model on what the bound inputs hold then, writes into `outputs`, and returns them."""

    def __init__(self, engine: Launcher, given: CallTensors, out: Any) -> None:
        interface, signature = engine.interface, engine.interface.signature
        layout = engine.layout(given.shapes)
        self._engine, self._adapter, self._lock = engine, given.adapter, threading.Lock()
        self._held: list[Any] = []
        self._foreign: list[tuple[TensorAdapter, Any]] = []  # the tensors that are not used on the call's stream
        self._ready = cuda.Event(engine.gpu)
        made = list(zip(layout.output_shapes, (tensor.dtype for tensor in interface.outputs), strict=True))
        results: list[Any] = []
        if out is not None:
            signature.result.flatten(out, "out", results)
        for shape, dtype in made[len(results) :]:
            results.append(given.adapter.publish(given.adapter.allocate(shape, dtype, engine.gpu.index)[1], given.like))
        wanted = [*zip(given.shapes, (tensor.dtype for tensor in interface.inputs), strict=True), *made]
        names = [port.name for port in (*signature.inputs, *signature.outputs)]
        addresses = list(map(self._address, names, [*given.tensors, *results], wanted))
        sizes = [size for _, size in (*layout.input_spans, *layout.output_spans)]
        refuse_overlaps(names, addresses, sizes, len(given.tensors))
        first_new = len(addresses) - len(signature.updates)
        in_place = {old: len(given.tensors) + new for old, new in engine.in_place}
        updated = zip(signature.updates, addresses[first_new:], strict=True)
        self._write_backs = [(addresses[old], new, sizes[old]) for old, new in updated if old not in in_place]
        self.outputs = signature.result.build(iter(results))
        # The engine runs once now, and must not leave its mark on a cache: the cache's unused output keeps a copy.
        spares = [(addresses[old], addresses[new], sizes[old]) for old, new in in_place.items()]
        for old, new in in_place.items():
            addresses[new], self._held[new] = addresses[old], None
        stream = self._stream()
        with engine.gpu:
            if cuda.is_capturing(stream):
                raise ExecutionError("bind the model before the capture of a CUDA graph begins")
            self._follow_producers(stream)
            for cache, spare, size in spares:
                cuda.copy(spare, cache, size, stream)
            try:
                self._executor = engine.bound_executor(layout, addresses, stream)
            finally:
                for each in spares:
                    cuda.copy(*each, stream)
                cuda.synchronise(stream)

    def __call__(self) -> Any:
        """It is queued on the tensors' current stream. If some have none, or another, it waits for the result."""
        stream = self._stream()
        with self._lock, self._engine.gpu:
            if cuda.is_capturing(stream):
                if not self._executor.can_be_captured():
                    raise ExecutionError(
                        "this engine cannot be captured into a CUDA graph; call it outside the capture"
                    )
                self._engine.keep_for_callers_graph(self._executor)
                self._engine.keep_for_callers_graph(self._held)
                self._executor.enqueue(stream)
            else:
                self._follow_producers(stream)
                self._executor.run((), (), stream)
            for each in self._write_backs:
                cuda.copy(*each, stream)
            if self._foreign and not cuda.is_capturing(stream):
                cuda.synchronise(stream)
        return self.outputs

    def _follow_producers(self, stream: int) -> None:
        """Order the stream after what other streams have queued on the tensors: writes, and reads of a last result."""
        for adapter, tensor in self._foreign:
            if (theirs := adapter.current_stream(self._engine.gpu.index)) is None:
                adapter.device_address(tensor, stream)
            else:
                self._ready.record(theirs)
                cuda.wait_event(stream, self._ready)

    def _stream(self) -> int:
        stream = self._adapter.current_stream(self._engine.gpu.index)
        return self._engine.stream.handle if stream is None else stream

    def _address(self, name: str, tensor: Any, wanted: tuple[tuple[int, ...], str]) -> int:
        adapter, gpu = adapter_for(tensor, name), self._engine.gpu.index
        check_bound_type(name, adapter.describe(tensor), wanted, gpu)
        address, owner = address_in_place(name, tensor, self._stream())
        self._held.append(owner)
        if address and (type(adapter) is not type(self._adapter) or adapter.current_stream(gpu) is None):
            self._foreign.append((adapter, tensor))
        return address


def address_in_place(name: str, tensor: Any, stream: int) -> tuple[int, Any]:
    """The tensor's own address, and what keeps it valid."""
    adapter = adapter_for(tensor, name)
    located, span = adapter.device_address(tensor, stream), adapter.memory_span(tensor)
    if located is not None and 0 in adapter.describe(tensor).shape:
        return 0, located[1]  # nothing is read or written there, and the executor gives it a place
    if located is None or (span is not None and span[0] != located[0]) or located[0] % _ALIGNMENT:
        raise InputError(f"to be bound, {name!r} must be contiguous, and start at a multiple of {_ALIGNMENT} bytes")
    return located


def check_bound_type(name: str, info: TensorInfo, wanted: tuple[tuple[int, ...], str], gpu: int) -> None:
    if tuple(info) != (*wanted, gpu):
        place = "the host" if info.gpu is None else f"GPU {info.gpu}"
        raise InputError(
            f"to be bound, {name!r} must be {wanted[1]}{list(wanted[0])} on GPU {gpu}, "
            f"but it is {info.dtype}{list(info.shape)} on {place}"
        )


def refuse_overlaps(names: list[str], addresses: list[int], sizes: list[int], input_count: int) -> None:
    for first, second in itertools.combinations(range(len(names)), 2):
        ends = addresses[first] + sizes[first], addresses[second] + sizes[second]
        if second >= input_count and max(addresses[first], addresses[second]) < min(ends):
            raise InputError(f"the output {names[second]!r} must not share memory with {names[first]!r}")
