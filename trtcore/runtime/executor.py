"""An execution context for each engine of a chain, and the one block of memory that they run in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from trtcore.errors import ExecutionError
from trtcore.runtime.arena import place_inner_buffers
from trtcore.runtime.chain import Chain
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.runtime.gpu.graphs import CapturedGraph
from trtcore.runtime.layout import BufferLayout
from trtcore.target import collect_errors

_PER_THREAD_STREAM = 2  # the last of the handles that name a default stream


class Executor:
    """The addresses that TensorRT sees never change: they are its own, with copies in and out, or a bound call's.

    Its block holds its own inputs and outputs, then the buffers between engines, then the scratch that they share.
    """

    def __init__(self, chain: Chain, loaded: Sequence[LoadedPlan], stream: cuda.Stream) -> None:
        self._chain, self._loaded, self._gpu = chain, loaded, loaded[0].gpu
        self._own_stream = stream
        self._last_use = cuda.Event(self._gpu)
        self._last_stream: int | None = None
        self._layout: BufferLayout | None = None
        self._inputs: list[tuple[int, int]] = []  # the address and the size of each that is copied
        self._outputs: list[tuple[int, int]] = []
        self._held = _Held(loaded, self._last_use)
        self._gpu.release_with(self, self._held.release)

    @property
    def memory_size(self) -> int:
        return 0 if self._held.memory is None else self._held.memory.size

    @property
    def contexts(self) -> list[Any]:
        return self._held.contexts

    def prepare(self, layout: BufferLayout, addresses: Sequence[int] | None = None) -> None:
        """`addresses` are the caller's, of the inputs and then the outputs."""
        if layout is self._layout:
            return
        self._layout, chain = None, self._chain
        shapes = [*layout.input_shapes, *layout.output_shapes, *(each.shape_at(layout.dims) for each in chain.inner)]
        inner_offsets, inner_size = place_inner_buffers(chain, layout.dims) if chain.inner else ([], 0)
        own_size = layout.size if addresses is None else 0
        block_size = own_size + inner_size
        engines = list(zip(chain.links, self._loaded, self.contexts, strict=True))
        with collect_errors() as errors, cuda.beside_captures():
            self._last_use.wait()  # a context must not change while it runs
            scratch_sizes = []
            for link, loaded, context in engines:
                for port, number in zip(loaded.signature.inputs, link.inputs, strict=True):
                    context.set_input_shape(port.name, shapes[number])
                fixed = loaded.fixed_scratch_size
                scratch_sizes.append(context.update_device_memory_size_for_shapes() if fixed is None else fixed)
            _raise_logged(errors, f"TensorRT refused the input shapes {[list(each) for each in layout.input_shapes]}")
            if self._held.memory is None or self.memory_size < block_size + max(scratch_sizes):
                self._held.memory = None
                self._held.memory = cuda.Memory(self._gpu, block_size + max(scratch_sizes))
            base = self._held.memory.address
            if addresses is None:
                addresses = self._own_addresses(layout, base)
            addresses = [*addresses, *(base + own_size + offset for offset in inner_offsets)]
            for (link, loaded, context), scratch_size in zip(engines, scratch_sizes, strict=True):
                ports = *loaded.signature.inputs, *loaded.signature.outputs
                for port, number in zip(ports, (*link.inputs, *link.outputs), strict=True):
                    context.set_tensor_address(port.name, addresses[number] or base)  # an empty tensor may have none
                context.set_device_memory(base + block_size, scratch_size)
            _raise_logged(errors, "TensorRT refused the buffers")
        for link, loaded, context in engines:
            for port, number in zip(loaded.signature.outputs, link.outputs, strict=True):
                if (shape := tuple(context.get_tensor_shape(port.name))) != shapes[number]:
                    raise ExecutionError(f"the engine gives {port.name!r} shape {shape}, not {shapes[number]}")
        self._layout = layout

    def _own_addresses(self, layout: BufferLayout, base: int) -> list[int]:
        self._inputs, self._outputs = (
            [(base + offset, size) for offset, size in spans] for spans in (layout.input_spans, layout.output_spans)
        )
        for old, new in self._chain.in_place:
            self._outputs[new] = self._inputs[old]
        return [address for address, _ in (*self._inputs, *self._outputs)]

    def run(self, inputs: Sequence[int], outputs: Sequence[int], stream: int, all_on_gpu: bool = False) -> None:
        """Queue one call on the stream, after this executor's last call on whatever stream."""
        if stream != self._last_stream or stream == _PER_THREAD_STREAM:
            cuda.wait_event(stream, self._last_use)
            self._last_stream = stream
        graph = self._held.graph
        try:
            if not (all_on_gpu and graph is not None and graph.launch_with_copies(inputs, outputs, stream)):
                self.queue(inputs, outputs, stream)
        finally:
            self._last_use.record(stream)

    def queue(self, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        for source, (address, size) in zip(inputs, self._inputs, strict=True):
            cuda.copy(address, source, size, stream)
        self.launch(stream)
        for destination, (address, size) in zip(outputs, self._outputs, strict=True):
            cuda.copy(destination, address, size, stream)

    def launch(self, stream: int) -> None:
        if self._held.graph is not None:
            self._held.graph.launch(stream)
        elif stream > _PER_THREAD_STREAM:
            self.enqueue(stream)
        else:  # on a default stream, TensorRT warns and synchronises
            self._last_use.record(stream)
            cuda.wait_event(self._own_stream.handle, self._last_use)
            self.enqueue(self._own_stream.handle)
            self._last_use.record(self._own_stream.handle)
            cuda.wait_event(stream, self._last_use)

    def warm_up(self, samples: Sequence[tuple[int, int]] = ()) -> None:
        """Run once, so that what TensorRT does only at a shape's first use is done.

        Each input is filled with its sample, an address and a size, over and over; with no samples, with zeros.
        """
        stream = self._own_stream.handle
        for address, size in self._inputs:
            cuda.checked(driver.cuMemsetD8Async(address, 0, size, stream))
        for (source, filled), (address, size) in zip(samples, self._inputs, strict=False):
            cuda.copy(address, source, min(filled, size), stream)
            while 0 < filled < size:
                cuda.copy(address + filled, address, min(filled, size - filled), stream)
                filled *= 2
        self.enqueue(stream)
        cuda.synchronise(stream)

    def can_be_captured(self) -> bool:
        pairs, stream = zip(self._loaded, self.contexts, strict=True), self._own_stream.handle
        return not self._chain.branches_on_data and all(each.allows_capture(context, stream) for each, context in pairs)

    def capture(self) -> bool:
        """Replay a CUDA graph from now on. After False, this executor is of no further use."""
        stream = self._own_stream.handle
        cuda.checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            with collect_errors() as errors:
                queued = all(context.execute_async_v3(stream) for context in self.contexts)
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return False
        self._held.graph = CapturedGraph(graph, self._inputs, self._outputs)
        if queued and not errors:
            self._held.graph.instantiate()
        return bool(queued and not errors)

    def enqueue(self, stream: int) -> None:
        with collect_errors() as errors:
            for context in self._held.contexts:
                if not context.execute_async_v3(stream) and not errors:
                    errors.append("TensorRT gave no reason")
                if errors:
                    break
        _raise_logged(errors, "the engine failed to launch")


class _Held:
    """What must outlive the executor's last launch."""

    def __init__(self, loaded: Sequence[LoadedPlan], last_use: cuda.Event) -> None:
        self.contexts = [each.create_context() for each in loaded]
        self._loaded = loaded
        self.graph: CapturedGraph | None = None
        self.memory: cuda.Memory | None = None
        self._last_use = last_use

    def release(self) -> None:
        driver.cuEventSynchronize(self._last_use.handle)
        if self.graph is not None:
            self.graph.release()
        self.contexts.clear()
        self.memory = None


def _raise_logged(errors: list[str], summary: str) -> None:
    if errors:
        raise ExecutionError(f"{summary}:\n" + "\n".join(errors))
