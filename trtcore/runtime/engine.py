"""A plan loaded on one GPU: chooses between a CUDA graph and a plain enqueue for each call."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from trtcore.errors import ExecutionError
from trtcore.lowering import BuildOptions
from trtcore.runtime import cuda
from trtcore.runtime.binding import BindingPlan
from trtcore.runtime.executor import Executor
from trtcore.runtime.loading import LoadedPlan
from trtcore.runtime.plan import Plan

_MOST_SHAPES_REMEMBERED = 4096
# An evicted shape needs this many times the calls to be captured again, so too many shapes do not thrash.
_BACKOFF = 8

Shapes = tuple[tuple[int, ...], ...]


@dataclass
class _ShapeRecord:
    binding: BindingPlan
    plain_calls: int = 0
    captures_at: float = 2


class Engine:
    def __init__(self, plan: Plan, options: BuildOptions, gpu: cuda.Gpu) -> None:
        self.gpu = gpu
        self.stream = cuda.Stream(gpu)
        self._loaded = LoadedPlan(plan, gpu)
        self._plan = plan
        self._options = options
        self._lock = threading.Lock()
        self._records: OrderedDict[Shapes, _ShapeRecord] = OrderedDict()
        self._graphs: OrderedDict[Shapes, Executor] = OrderedDict()
        self._in_callers_graphs: list[Executor] = []
        self._plain: Executor | None = None
        self._captures = options.cuda_graphs and not plan.branches_on_data

    @property
    def captured_shapes(self) -> list[Shapes]:
        with self._lock:
            return list(self._graphs)

    def binding(self, shapes: Shapes) -> BindingPlan:
        with self._lock:
            return self._record(shapes).binding

    def launch(self, binding: BindingPlan, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        """Queue a call. The GPU's context must be current."""
        with self._lock:
            if cuda.is_capturing(stream):
                self._executor_for_caller(binding).queue(inputs, outputs, stream)
            else:
                (self._graph_for(binding) or self._plain_for(binding)).run(inputs, outputs, stream)

    def _record(self, shapes: Shapes) -> _ShapeRecord:
        if shapes in self._records:
            self._records.move_to_end(shapes)
        else:
            self._records[shapes] = _ShapeRecord(BindingPlan(self._plan.interface, shapes))
            if len(self._records) > _MOST_SHAPES_REMEMBERED:
                self._records.popitem(last=False)
        return self._records[shapes]

    def _plain_for(self, binding: BindingPlan) -> Executor:
        self._plain = self._plain or self._new_executor()
        self._plain.prepare(binding)
        return self._plain

    def _graph_for(self, binding: BindingPlan) -> Executor | None:
        shapes = binding.input_shapes
        if shapes in self._graphs:
            self._graphs.move_to_end(shapes)
            return self._graphs[shapes]
        record = self._record(shapes)
        record.plain_calls += 1
        if not self._captures or record.plain_calls < record.captures_at:
            return None
        with cuda.beside_captures():
            executor = self._warm_executor(binding)
            if not (executor and executor.memory_size <= self._options.max_cuda_graph_bytes and executor.capture()):
                record.captures_at = float("inf")
                return None
        record.plain_calls, record.captures_at = 0, record.captures_at * _BACKOFF
        self._graphs[shapes] = executor
        while (
            len(self._graphs) > self._options.max_cuda_graphs
            or sum(each.memory_size for each in self._graphs.values()) > self._options.max_cuda_graph_bytes
        ):
            self._graphs.popitem(last=False)
        return executor

    def _executor_for_caller(self, binding: BindingPlan) -> Executor:
        """The caller's graph may be replayed at any time, so it gets memory that nothing else uses or frees."""
        with cuda.beside_captures():
            executor = None if self._plan.branches_on_data else self._warm_executor(binding)
        if executor is None:
            raise ExecutionError("this engine cannot be captured into a CUDA graph; call it outside the capture")
        self._in_callers_graphs.append(executor)
        return executor

    def _warm_executor(self, binding: BindingPlan) -> Executor | None:
        executor = self._new_executor()
        executor.prepare(binding)
        if not executor.can_be_captured():
            return None
        executor.warm_up()
        return executor

    def _new_executor(self) -> Executor:
        with cuda.beside_captures():
            return Executor(self._loaded, self.stream)
