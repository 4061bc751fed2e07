"""Runs a program step by step, where it has steps outside TensorRT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.ir import Value
from trtcore.ir.evaluator import BoundDims, evaluate_node
from trtcore.runtime.program import EngineStep, FrameworkStep, Program, Step
from trtcore.runtime.tensors import CallTensors, adapter_for, on_host
from trtcore.runtime.trimming import trimmed

EngineCall = Callable[[Sequence[Any]], list[Any]]


class Sequencer:
    """Values between steps are tensors of the caller's library, or NumPy arrays. Each is dropped after its last use."""

    def __init__(
        self, program: Program, engines: Sequence[EngineCall], check_weights: Callable[[], None] | None
    ) -> None:
        """`engines` has a call for each step of engines. `check_weights` raises if the host's can no longer be read."""
        self._check_weights = check_weights
        assert program.outline is not None
        self._graph, calls = program.outline, iter(engines)
        self._steps = [
            (step, step.reads, next(calls) if isinstance(step, EngineStep) else None) for step in program.steps
        ]
        self._last_readers = {value: step for step, reads, _ in self._steps for value in reads}
        self._constants: dict[tuple[Value, type, int | None], Any] = {}  # as the callers' tensors

    def __call__(self, given: CallTensors) -> list[Any]:
        if self._check_weights is not None:
            self._check_weights()
        graph = self._graph
        dims = BoundDims(graph.interface.bind_dims(given.shapes), graph.guards)
        tensors = dict(zip(graph.inputs, given.tensors, strict=True))
        for step, reads, engine in self._steps:
            results = self._run(step, {value: tensors[value] for value in reads}, engine, dims, given)
            tensors.update(zip(step.results, results, strict=True))
            for value in reads:
                if self._last_readers[value] is step and value not in graph.outputs:
                    tensors.pop(value, None)
        return [self._result(value, tensors[value], given) for value in graph.outputs]

    def _run(
        self, step: Step, tensors: dict[Value, Any], engine: EngineCall | None, dims: BoundDims, given: CallTensors
    ) -> Sequence[Any]:
        if isinstance(step, EngineStep) and all(0 not in each.type.shape_at(dims) for each in step.operands):
            assert engine is not None
            return engine([_like(tensors[each], given) for each in step.operands])
        # An engine whose input may be empty is a step of its own.
        node = step.nodes[0] if isinstance(step, EngineStep) else step.node
        if isinstance(node.op, ops.Trim):
            results: Sequence[Any] = trimmed(node.op.trimming, [tensors[each] for each in node.operands])
        elif isinstance(step, FrameworkStep):
            assert isinstance(node.op, ops.Opaque)
            assert node.op.call is not None
            results = node.op.call(*(self._placed(each, tensors[each], given) for each in node.operands))
        else:
            return evaluate_node(node, {value: on_host(tensor) for value, tensor in tensors.items()}, dims)
        dims.check(node, [adapter_for(each, str(node)).describe(each).shape for each in results])
        return results

    def _placed(self, value: Value, tensor: Any, given: CallTensors) -> Any:
        """Weights go to the GPU once. A 0-d array may be a size, which the framework needs on the host."""
        if ops.constant_of(value) is None or not value.rank:
            return _like(tensor, given) if value.rank else tensor
        key = value, type(given.adapter), given.gpu
        if key not in self._constants:
            self._constants[key] = _like(tensor, given)
        return self._constants[key]

    def _result(self, value: Value, tensor: Any, given: CallTensors) -> Any:
        """In memory of its own: outside an engine, a result may be a view of an input or a weight."""
        is_fresh = value.producer is not None and isinstance(value.producer.op, ops.Segment | ops.Trim)
        tensor = _like(tensor, given)
        return tensor if is_fresh and self._graph.outputs.count(value) == 1 else given.adapter.copy(tensor)


def _like(tensor: Any, given: CallTensors) -> Any:
    adapter = adapter_for(tensor, "a result")
    if type(adapter) is type(given.adapter) and adapter.describe(tensor).gpu == given.gpu:
        return tensor
    return given.adapter.from_numpy(np.asarray(adapter.to_numpy(tensor)), given.like)
