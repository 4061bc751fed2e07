"""One TensorRT execution context, with the memory that it runs in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from trtcore.errors import ExecutionError
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.runtime.gpu.graphs import CapturedGraph
from trtcore.runtime.layout import BufferLayout
from trtcore.target import collect_errors

_PER_THREAD_STREAM = 2  # the last of the handles that name a default stream


class Executor:
    """The addresses that TensorRT sees never change: they are its own, with copies in and out, or a bound call's."""

    def __init__(self, loaded: LoadedPlan, stream: cuda.Stream, branches_on_data: bool = False) -> None:
        self._loaded = loaded
        self._branches_on_data = branches_on_data
        self._own_stream = stream
        self._last_use = cuda.Event(loaded.gpu)
        self._last_stream: int | None = None
        self._plan: BufferLayout | None = None
        self._inputs: list[tuple[int, int]] = []  # the address and the size of each that is copied
        self._outputs: list[tuple[int, int]] = []
        self._held = _Held(loaded, self._last_use)
        loaded.gpu.release_with(self, self._held.release)

    @property
    def memory_size(self) -> int:
        return 0 if self._held.memory is None else self._held.memory.size

    @property
    def context(self) -> Any:
        return self._held.context

    def prepare(self, plan: BufferLayout, addresses: Sequence[int] | None = None) -> None:
        """`addresses` are the caller's, of the inputs and then the outputs."""
        if plan is self._plan:
            return
        self._plan, context, signature = None, self.context, self._loaded.signature
        block_size = plan.size if addresses is None else 0
        with collect_errors() as errors, cuda.beside_captures():
            self._last_use.wait()  # a context must not change while it runs
            for port, shape in zip(signature.inputs, plan.input_shapes, strict=True):
                context.set_input_shape(port.name, shape)
            scratch_size = self._loaded.fixed_scratch_size
            if scratch_size is None:
                scratch_size = context.update_device_memory_size_for_shapes()
            _raise_logged(errors, f"TensorRT refused the input shapes {[list(shape) for shape in plan.input_shapes]}")
            if self._held.memory is None or self.memory_size < block_size + scratch_size:
                self._held.memory = None
                self._held.memory = cuda.Memory(self._loaded.gpu, block_size + scratch_size)
            base = self._held.memory.address
            if addresses is None:
                self._inputs, self._outputs = (
                    [(base + offset, size) for offset, size in spans] for spans in (plan.input_spans, plan.output_spans)
                )
                for old, new in self._loaded.in_place:
                    self._outputs[new] = self._inputs[old]
                addresses = [address for address, _ in (*self._inputs, *self._outputs)]
            for port, address in zip((*signature.inputs, *signature.outputs), addresses, strict=True):
                context.set_tensor_address(port.name, address or base)  # an empty tensor may have no address
            context.set_device_memory(base + block_size, scratch_size)
            _raise_logged(errors, "TensorRT refused the buffers")
        for port, shape in zip(signature.outputs, plan.output_shapes, strict=True):
            if tuple(context.get_tensor_shape(port.name)) != shape:
                raise ExecutionError(
                    f"the engine gives {port.name!r} shape {context.get_tensor_shape(port.name)}, not {shape}"
                )
        self._plan = plan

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
        return not self._branches_on_data and self._loaded.allows_capture(self.context, self._own_stream.handle)

    def capture(self) -> bool:
        """Replay a CUDA graph from now on. After False, this executor is of no further use."""
        stream = self._own_stream.handle
        cuda.checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            with collect_errors() as errors:
                queued = self.context.execute_async_v3(stream)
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
            if not self.context.execute_async_v3(stream) and not errors:
                errors.append("TensorRT gave no reason")
        _raise_logged(errors, "the engine failed to launch")


class _Held:
    """What must outlive the executor's last launch."""

    def __init__(self, loaded: LoadedPlan, last_use: cuda.Event) -> None:
        self.context = loaded.create_context()
        self._loaded = loaded
        self.graph: CapturedGraph | None = None
        self.memory: cuda.Memory | None = None
        self._last_use = last_use

    def release(self) -> None:
        driver.cuEventSynchronize(self._last_use.handle)
        if self.graph is not None:
            self.graph.release()
        self.context = self.memory = None


def _raise_logged(errors: list[str], summary: str) -> None:
    if errors:
        raise ExecutionError(f"{summary}:\n" + "\n".join(errors))
