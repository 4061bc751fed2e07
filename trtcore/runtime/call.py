"""One call of an engine: from the caller's tensors to addresses, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtcore._moved import renamed_keyword
from trtcore.ir.trimming import trimming_of
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher
from trtcore.runtime.layout import BufferLayout
from trtcore.runtime.tensors import CallTensors
from trtcore.sdk import TensorAdapter

# Below this many bytes in all, staging costs more than it overlaps.
_LEAST_STAGED = 256 << 10


class Route:
    """A checked call on GPU tensors of one library that has streams, to be repeated on others of the same types."""

    @renamed_keyword("binding", "layout")
    def __init__(self, engine: Launcher, layout: BufferLayout, adapter: TensorAdapter) -> None:
        self._engine, self._layout, self._adapter = engine, layout, adapter
        made = zip(layout.output_shapes, engine.interface.outputs, strict=True)
        self._outputs = [(shape, tensor.dtype, engine.gpu.index) for shape, tensor in made]
        self._is_counted = trimming_of(engine.interface.signature) is not None

    def call(self, tensors: Sequence[Any]) -> list[Any] | None:
        """None if a tensor has to take the way through the host after all."""
        engine, adapter = self._engine, self._adapter
        stream: Any = adapter.current_stream(engine.gpu.index)
        sources, kept, destinations, results = [], [], [], []
        for tensor in tensors:
            if (located := adapter.device_address(tensor, stream)) is None:
                return None
            sources.append(located[0])
            kept.append(located[1])
        if self._is_counted:
            return self._counted_call(sources, stream, tensors[0])
        for shape, dtype, gpu in self._outputs:
            address, result = adapter.allocate(shape, dtype, gpu)
            destinations.append(address)
            results.append(result)
        with engine.gpu:
            engine.queue(self._layout, sources, destinations, stream, all_on_gpu=True)
        return [adapter.publish(result, tensors[0]) for result in results]

    def _counted_call(self, sources: list[int], stream: int, like: Any) -> list[Any]:
        """It has to wait for the counts, which are last and come to the host. So it allocates while the GPU works."""
        *padded, (shape, dtype, _) = self._outputs
        results, counts = [], np.empty(shape, dtype.numpy)

        def destinations() -> Iterator[int]:
            for each in padded:
                address, result = self._adapter.allocate(*each)
                results.append(result)
                yield address
            yield counts.ctypes.data

        with self._engine.gpu:
            self._engine.queue(self._layout, sources, destinations(), stream)
            cuda.synchronise(stream)
        return [*(self._adapter.publish(result, like) for result in results), counts]


def call_engine(engine: Launcher, given: CallTensors) -> tuple[list[Any], Route | None]:
    """GPU tensors of a library with streams are queued and returned at once; any other call waits for its result."""
    layout, interface = engine.layout(given.shapes), engine.interface
    adapter, signature = given.adapter, interface.signature
    callers_stream = None if given.gpu is None else adapter.current_stream(given.gpu)
    stream = engine.stream.handle if callers_stream is None else callers_stream
    must_wait = callers_stream is None

    inputs = []
    for tensor, own_adapter, info, wanted in zip(
        given.tensors, given.adapters, given.infos, interface.inputs, strict=True
    ):
        # Another library's own stream is not the call's, so its tensors take the way through the host.
        is_ordered = own_adapter is adapter or info.gpu is None or own_adapter.current_stream(info.gpu) is None
        is_direct = info.gpu is not None and info.dtype == wanted.dtype and is_ordered
        located = own_adapter.device_address(tensor, stream) if is_direct else None
        if located is None:
            array = np.asarray(own_adapter.to_numpy(tensor), wanted.dtype.numpy, order="C")
            located = array.ctypes.data, array
        must_wait = must_wait or own_adapter is not adapter or isinstance(located[1], np.ndarray)
        inputs.append(located)

    outputs = []
    for port, made, shape in zip(signature.outputs, interface.outputs, layout.output_shapes, strict=True):
        if given.gpu is not None and port.dtype is made.dtype:
            outputs.append(adapter.allocate(shape, made.dtype, given.gpu))
        else:
            array = np.empty(shape, made.dtype.numpy)
            outputs.append((array.ctypes.data, array))
            must_wait = True

    sources, destinations = ([address for address, _ in side] for side in (inputs, outputs))
    with engine.gpu:
        if given.gpu is None and layout.size >= _LEAST_STAGED:
            engine.stages.call(engine.queue, layout, sources, destinations)
        else:
            engine.queue(layout, sources, destinations, stream)
            if must_wait:
                cuda.synchronise(stream)
    results = [
        adapter.from_numpy(result.astype(port.dtype.numpy, copy=False), given.like)
        if isinstance(result, np.ndarray)
        else adapter.publish(result, given.like)
        for port, (_, result) in zip(signature.outputs, outputs, strict=True)
    ]
    return results, None if must_wait else Route(engine, layout, adapter)
