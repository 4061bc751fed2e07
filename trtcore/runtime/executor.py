"""One TensorRT execution context, with the memory that it runs in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from trtcore.errors import ExecutionError
from trtcore.runtime import cuda
from trtcore.runtime.binding import BindingPlan
from trtcore.runtime.loading import LoadedPlan
from trtcore.target import collect_errors

_LAST_DEFAULT_STREAM = 2  # the handles 0, 1 and 2 all name a default stream


class Executor:
    """A call copies its inputs in and its outputs out, so the addresses that TensorRT sees never change."""

    def __init__(self, loaded: LoadedPlan, stream: cuda.Stream) -> None:
        self._signature = loaded.signature
        self._gpu = loaded.gpu
        self._fixed_scratch_size = loaded.fixed_scratch_size
        self._own_stream = stream
        self._last_use = cuda.Event(loaded.gpu)
        self._plan: BindingPlan | None = None
        self._base = 0
        self._held = _Held(loaded, self._last_use)
        loaded.gpu.release_with(self, self._held.release)

    @property
    def memory_size(self) -> int:
        return 0 if self._held.memory is None else self._held.memory.size

    def prepare(self, plan: BindingPlan) -> None:
        if plan is self._plan:
            return
        self._plan, context = None, self._held.context
        with collect_errors() as errors, cuda.beside_captures():
            self._last_use.wait()  # a context must not change while it runs
            for port, shape in zip(self._signature.inputs, plan.input_shapes, strict=True):
                context.set_input_shape(port.name, shape)
            scratch_size = self._fixed_scratch_size
            if scratch_size is None:
                scratch_size = context.update_device_memory_size_for_shapes()
            _raise_logged(errors, f"TensorRT refused the input shapes {[list(shape) for shape in plan.input_shapes]}")
            if self._held.memory is None or self.memory_size < plan.size + scratch_size:
                self._held.memory = None
                self._held.memory = cuda.Memory(self._gpu, plan.size + scratch_size)
            self._base = self._held.memory.address
            ports = (*self._signature.inputs, *self._signature.outputs)
            for port, (offset, _) in zip(ports, (*plan.input_spans, *plan.output_spans), strict=True):
                context.set_tensor_address(port.name, self._base + offset)
            context.set_device_memory(self._base + plan.size, scratch_size)
            _raise_logged(errors, "TensorRT refused the buffers")
        for port, shape in zip(self._signature.outputs, plan.output_shapes, strict=True):
            if tuple(context.get_tensor_shape(port.name)) != shape:
                raise ExecutionError(
                    f"the engine gives {port.name!r} shape {context.get_tensor_shape(port.name)}, not {shape}"
                )
        self._plan = plan

    def run(self, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        """Queue one call on the stream, after this executor's last call on whatever stream."""
        self._last_use.hold_up(stream)
        try:
            self.queue(inputs, outputs, stream)
        finally:
            self._last_use.record(stream)

    def queue(self, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        assert self._plan is not None
        for address, (offset, size) in zip(inputs, self._plan.input_spans, strict=True):
            cuda.copy(self._base + offset, address, size, stream)
        if self._held.graph is not None:
            cuda.checked(driver.cuGraphLaunch(self._held.graph, stream))
        elif stream > _LAST_DEFAULT_STREAM:
            self._enqueue(stream)
        else:  # on a default stream, TensorRT warns and synchronises
            self._last_use.record(stream)
            self._last_use.hold_up(self._own_stream.handle)
            self._enqueue(self._own_stream.handle)
            self._last_use.record(self._own_stream.handle)
            self._last_use.hold_up(stream)
        for address, (offset, size) in zip(outputs, self._plan.output_spans, strict=True):
            cuda.copy(address, self._base + offset, size, stream)

    def warm_up(self) -> None:
        """Run once on zeros, so that what TensorRT does only at a shape's first use is not captured."""
        assert self._plan is not None
        stream = self._own_stream.handle
        cuda.checked(driver.cuMemsetD8Async(self._base, 0, self._plan.size, stream))
        self._enqueue(stream)
        cuda.synchronise(stream)

    def can_be_captured(self) -> bool:
        return bool(self._held.context.is_stream_capturable(self._own_stream.handle))

    def capture(self) -> bool:
        """Replay a CUDA graph from now on. After False, this executor is of no further use."""
        stream = self._own_stream.handle
        cuda.checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            with collect_errors() as errors:
                queued = self._held.context.execute_async_v3(stream)
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return False
        try:
            if queued and not errors:
                self._held.graph = cuda.checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        return self._held.graph is not None

    def _enqueue(self, stream: int) -> None:
        with collect_errors() as errors:
            if not self._held.context.execute_async_v3(stream) and not errors:
                errors.append("TensorRT gave no reason")
        _raise_logged(errors, "the engine failed to launch")


class _Held:
    """What must outlive the executor's last launch."""

    def __init__(self, loaded: LoadedPlan, last_use: cuda.Event) -> None:
        self.context = loaded.create_context()
        self._loaded = loaded
        self.graph: Any = None
        self.memory: cuda.Memory | None = None
        self._last_use = last_use

    def release(self) -> None:
        driver.cuEventSynchronize(self._last_use.handle)
        if self.graph is not None:
            driver.cuGraphExecDestroy(self.graph)
        self.context = self.memory = None


def _raise_logged(errors: list[str], summary: str) -> None:
    if errors:
        raise ExecutionError(f"{summary}:\n" + "\n".join(errors))
