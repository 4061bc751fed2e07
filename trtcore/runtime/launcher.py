"""A chain loaded on one GPU: chooses between a CUDA graph and a plain enqueue for each call."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trtcore._moved import renamed_keyword
from trtcore.errors import ExecutionError
from trtcore.options import BuildOptions
from trtcore.runtime.executor import Executor
from trtcore.runtime.gpu import cuda
from trtcore.runtime.layout import BufferLayout
from trtcore.runtime.loaded_chain import LoadedChain
from trtcore.runtime.staging import Stages
from trtcore.storage.chain import Built, Chain

_MOST_SHAPES_REMEMBERED = 4096
# An evicted shape needs this many times the calls to be captured again, so too many shapes do not thrash.
_BACKOFF = 8

Shapes = tuple[tuple[int, ...], ...]


@dataclass
class _ShapeRecord:
    layout: BufferLayout
    plain_calls: int = 0
    captures_at: float = 2


class Launcher:
    def __init__(self, plan: Built, options: BuildOptions, gpu: cuda.Gpu) -> None:
        chain = self.chain = Chain.of(plan)
        self.gpu = gpu
        self.stream = cuda.Stream(gpu)
        self.stages = Stages(gpu)
        self.branches_on_data = chain.branches_on_data
        self.in_place = chain.in_place
        self.interface = chain.interface
        self._loaded = LoadedChain(chain, gpu, options.cache)
        self._options = options
        self._lock = threading.Lock()
        self._records: OrderedDict[Shapes, _ShapeRecord] = OrderedDict()
        self._graphs: OrderedDict[Shapes, Executor] = OrderedDict()
        self._in_callers_graphs: dict[int, object] = {}
        self._plain: Executor | None = None
        self._is_primed = False
        self._captures = options.cuda_graphs and not chain.branches_on_data

    @property
    def captured_shapes(self) -> list[Shapes]:
        with self._lock:
            return list(self._graphs)

    def layout(self, shapes: Shapes) -> BufferLayout:
        with self._lock:
            return self._record(shapes).layout

    binding = layout  # its released name, which callers of `CompiledModel.engine_for` may use

    def queue(
        self,
        layout: BufferLayout,
        inputs: Sequence[int],
        outputs: Iterable[int],
        stream: int,
        all_on_gpu: bool = False,
    ) -> None:
        """Queue a call. The GPU's context must be current. Unless `all_on_gpu`, `outputs` is read after the launch."""
        with self._lock:
            if not self._is_primed:
                self._prime(layout, inputs, stream)
            if cuda.is_capturing(stream):
                self._executor_for_caller(layout).queue(inputs, outputs, stream)
            elif (executor := self._graph_for(layout)) is not None:
                executor.run(inputs, outputs, stream, all_on_gpu)
            else:
                self._plain_for(layout).run(inputs, outputs, stream)
                self._note_run(layout)

    launch = renamed_keyword("binding", "layout")(queue)  # its released name; the wrapper would slow every call

    @renamed_keyword("binding", "layout")
    def bound_executor(self, layout: BufferLayout, addresses: Sequence[int], stream: int) -> Executor:
        """One for the caller's buffers, whose inputs are ready on `stream`. It has run once on them."""
        cuda.synchronise(stream)
        with self._lock:
            if not self._is_primed:
                self._prime(layout, addresses, stream)
            return self._own_executor(layout, addresses, ())

    @renamed_keyword("binding", "layout")
    def filled_executor(self, layout: BufferLayout, inputs: Sequence[int]) -> Executor:
        """One that holds copies of these host inputs, to be launched again and again."""
        with self._lock:
            if not self._is_primed:
                self._prime(layout, inputs, self.stream.handle)
            return self._own_executor(layout, None, _samples(layout, inputs))

    def forget_calls(self) -> None:
        """Free all that calls have made, but for the compiled kernels."""
        with self._lock:
            self._records.clear()
            self._graphs.clear()
            self._plain, self.stages = None, Stages(self.gpu)

    def keep_for_callers_graph(self, resources: object) -> None:
        """Until the engine is dropped, since the caller may replay that graph at any time."""
        self._in_callers_graphs[id(resources)] = resources

    @renamed_keyword("binding", "layout")
    def warm_up(self, layout: BufferLayout) -> None:
        """Compile the kernels of a static engine now, unless zeros as inputs might keep a loop from ending."""
        if not self.branches_on_data:
            with self._lock:
                self._plain_for(layout).warm_up()

    def _own_executor(
        self, layout: BufferLayout, addresses: Sequence[int] | None, samples: Sequence[tuple[int, int]]
    ) -> Executor:
        with cuda.beside_captures():
            executor = self._new_executor()
            executor.prepare(layout, addresses)
            executor.warm_up(samples)
            self._note_run(layout)
            if self._captures and layout.has_results and executor.can_be_captured() and not executor.capture():
                self._captures = False
                return self._own_executor(layout, addresses, samples)
        return executor

    def _prime(self, first: BufferLayout, inputs: Sequence[int], stream: int) -> None:
        """See `Plan`. An engine with a while loop gets the call's own values, since on zeros it might never end.

        Such an engine is alone in its chain.
        """
        for plan, loaded in zip(self.chain.plans, self._loaded.engines, strict=True):
            if (dims := plan.primer(first.dims)) is not None:
                has_samples = self.branches_on_data and not cuda.is_capturing(stream)
                with cuda.beside_captures():
                    if has_samples:
                        cuda.synchronise(stream)
                    executor = Executor(loaded, self.stream)
                    executor.prepare(BufferLayout(plan.interface, plan.interface.input_shapes(dims)))
                    executor.warm_up(_samples(first, inputs) if has_samples else ())
        self._is_primed = True

    def _note_run(self, layout: BufferLayout) -> None:
        self._loaded.note_run(layout.input_shapes)

    def _record(self, shapes: Shapes) -> _ShapeRecord:
        if shapes in self._records:
            self._records.move_to_end(shapes)
        else:
            self._records[shapes] = _ShapeRecord(BufferLayout(self.interface, shapes))
            if len(self._records) > _MOST_SHAPES_REMEMBERED:
                self._records.popitem(last=False)
        return self._records[shapes]

    def _plain_for(self, layout: BufferLayout) -> Executor:
        self._plain = self._plain or self._new_executor()
        self._plain.prepare(layout)
        return self._plain

    def _graph_for(self, layout: BufferLayout) -> Executor | None:
        shapes = layout.input_shapes
        if (executor := self._graphs.get(shapes)) is not None:
            if len(self._graphs) > 1:  # hashing the shapes again is a good part of a call
                self._graphs.move_to_end(shapes)
            return executor
        record = self._record(shapes)
        record.plain_calls += 1
        if not (self._captures and layout.has_results) or record.plain_calls < record.captures_at:
            return None
        if len(self._records) == 1:
            self._plain = None  # a model that is called at one shape holds its memory once
        with cuda.beside_captures():
            # A new execution context costs many times what a capture does.
            is_full = len(self._graphs) >= self._options.max_cuda_graphs
            executor = self._warm_executor(layout, self._graphs.popitem(last=False)[1] if is_full else None)
            if not (executor and executor.memory_size <= self._options.max_cuda_graph_bytes and executor.capture()):
                record.captures_at = float("inf")
                return None
        record.plain_calls, record.captures_at = 0, record.captures_at * _BACKOFF
        self._graphs[shapes] = executor
        while sum(each.memory_size for each in self._graphs.values()) > self._options.max_cuda_graph_bytes:
            self._graphs.popitem(last=False)
        return executor

    def _executor_for_caller(self, layout: BufferLayout) -> Executor:
        """The caller's graph may be replayed at any time, so it gets memory that nothing else uses or frees."""
        with cuda.beside_captures():
            executor = self._warm_executor(layout)
        if executor is None:
            raise ExecutionError("this engine cannot be captured into a CUDA graph; call it outside the capture")
        self.keep_for_callers_graph(executor)
        return executor

    def _warm_executor(self, layout: BufferLayout, evicted: Executor | None = None) -> Executor | None:
        executor = evicted or self._new_executor()
        executor.forget_graph()
        executor.prepare(layout)
        if not executor.can_be_captured():
            return None
        executor.warm_up()
        return executor

    def _new_executor(self) -> Executor:
        with cuda.beside_captures():
            return Executor(self._loaded, self.stream)


def _samples(layout: BufferLayout, inputs: Sequence[int]) -> list[tuple[int, int]]:
    return [(address, size) for address, (_, size) in zip(inputs, layout.input_spans, strict=False)]
