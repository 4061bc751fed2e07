"""A step for each link of a chain, and the one block of memory that they run in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from cuda.bindings import driver

from trtcore._moved import renamed_keyword
from trtcore.errors import ExecutionError
from trtcore.runtime.arena import place_inner_buffers
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.runtime.gpu.graphs import CapturedGraph
from trtcore.runtime.layout import BufferLayout
from trtcore.runtime.loaded_chain import LoadedChain
from trtcore.runtime.steps.engine import ContextStep
from trtcore.runtime.steps.step import Step
from trtcore.storage.chain import Chain

_PER_THREAD_STREAM = 2  # the last of the handles that name a default stream


class Executor:
    """The addresses that the steps see never change: they are its own, with copies in and out, or a bound call's.

    Its block holds its own inputs and outputs, then the buffers between steps, then the scratch that they share.
    """

    def __init__(self, loaded: LoadedChain | LoadedPlan, stream: cuda.Stream, branches_on_data: bool = False) -> None:
        if isinstance(loaded, LoadedPlan):
            loaded = LoadedChain(Chain.of(loaded.plan), loaded.gpu, False, [loaded])
        self._chain, self._loaded, self._gpu = loaded.chain, loaded, loaded.gpu
        self._branches_on_data = branches_on_data or loaded.chain.branches_on_data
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
    def steps(self) -> list[Step]:
        return self._held.steps

    @property
    def contexts(self) -> list[Any]:
        return [step.context for step in self.steps if isinstance(step, ContextStep)]

    @property
    def context(self) -> Any:
        """That of its first engine."""
        return self.contexts[0]

    @renamed_keyword("plan", "layout")
    def prepare(self, layout: BufferLayout, addresses: Sequence[int] | None = None) -> None:
        """`addresses` are the caller's, of the inputs and then the outputs."""
        if layout is self._layout:
            return
        self._layout, chain = None, self._chain
        shapes = [*layout.input_shapes, *layout.output_shapes, *(each.shape_at(layout.dims) for each in chain.inner)]
        shapes += [each.shape for each in chain.weights] + [shape for _, shape in chain.held]
        inner_offsets, inner_size = place_inner_buffers(chain, layout.dims) if chain.inner else ([], 0)
        own_size = layout.size if addresses is None else 0
        block_size = own_size + inner_size
        steps = [(step, (*link.inputs, *link.outputs)) for step, link in zip(self.steps, chain.links, strict=True)]
        with cuda.beside_captures():
            self._last_use.wait()  # a step must not change while it runs
            scratch_size = max(step.resize([shapes[each] for each in buffers], layout.dims) for step, buffers in steps)
            if self._held.memory is None or self.memory_size < block_size + scratch_size:
                self._held.memory = None
                self._held.memory = cuda.Memory(self._gpu, block_size + scratch_size)
                # A faulty engine may read what it never wrote, and an earlier engine's results there would hide that.
                cuda.zero(self._held.memory.address, self._held.memory.size, self._own_stream.handle)
                cuda.synchronise(self._own_stream.handle)
            base = self._held.memory.address
            if addresses is None:
                addresses = self._own_addresses(layout, base)
            inner = (base + own_size + offset for offset in inner_offsets)
            addresses = [*addresses, *inner, *self._loaded.weight_addresses]
            for step, buffers in steps:
                step.bind(
                    [addresses[each] or base for each in buffers], base + block_size
                )  # an empty one may have none
        self._layout = layout

    def _own_addresses(self, layout: BufferLayout, base: int) -> list[int]:
        self._inputs, self._outputs = (
            [(base + offset, size) for offset, size in spans] for spans in (layout.input_spans, layout.output_spans)
        )
        for old, new in self._chain.in_place:
            self._outputs[new] = self._inputs[old]
        return [address for address, _ in (*self._inputs, *self._outputs)]

    def run(self, inputs: Sequence[int], outputs: Iterable[int], stream: int, all_on_gpu: bool = False) -> None:
        """Queue one call on the stream, after this executor's last call on whatever stream."""
        if stream != self._last_stream or stream == _PER_THREAD_STREAM:
            cuda.wait_event(stream, self._last_use)
            self._last_stream = stream
        graph = self._held.graph
        try:
            if all_on_gpu and graph is not None:
                outputs = tuple(outputs)
                if graph.launch_with_copies(inputs, outputs, stream):
                    return
            self.queue(inputs, outputs, stream)
        finally:
            self._last_use.record(stream)

    def queue(self, inputs: Sequence[int], outputs: Iterable[int], stream: int) -> None:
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
            cuda.zero(address, size, stream)
        for (source, filled), (address, size) in zip(samples, self._inputs, strict=False):
            cuda.copy(address, source, min(filled, size), stream)
            while 0 < filled < size:
                cuda.copy(address + filled, address, min(filled, size - filled), stream)
                filled *= 2
        self.enqueue(stream)
        cuda.synchronise(stream)

    def can_be_captured(self) -> bool:
        return not self._branches_on_data and all(step.can_be_captured(self._own_stream.handle) for step in self.steps)

    def capture(self) -> bool:
        """Replay a CUDA graph from now on. After False, this executor is of no further use."""
        stream, is_queued = self._own_stream.handle, False
        cuda.checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            with contextlib.suppress(ExecutionError):
                self.enqueue(stream)
                is_queued = True
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return False
        self._held.graph = CapturedGraph(graph, self._inputs, self._outputs)
        if is_queued:
            self._held.graph.instantiate()
        return is_queued

    def forget_graph(self) -> None:
        """So that it can be prepared for another shape."""
        if (graph := self._held.graph) is not None:
            self._last_use.wait()
            self._held.graph = None
            graph.release()

    def enqueue(self, stream: int) -> None:
        for step in self._held.steps:
            step.enqueue(stream)


class _Held:
    """What must outlive the executor's last launch."""

    def __init__(self, loaded: LoadedChain, last_use: cuda.Event) -> None:
        self.steps = loaded.new_steps()
        self._loaded = loaded
        self.graph: CapturedGraph | None = None
        self.memory: cuda.Memory | None = None
        self._last_use = last_use

    def release(self) -> None:
        driver.cuEventSynchronize(self._last_use.handle)
        if self.graph is not None:
            self.graph.release()
        for step in self.steps:
            step.release()
        self.memory = None
