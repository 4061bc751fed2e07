"""Runs a partitioned graph: its segments on engines, refused ops in their framework, and the rest in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.ir import Graph, Node, Value
from trtcore.ir.evaluator import BoundDims, evaluate_node
from trtcore.runtime.tensors import CallTensors, adapter_for, on_host

EngineCall = Callable[[Sequence[Any]], list[Any]]


class MixedRunner:
    def __init__(self, graph: Graph, engines: Sequence[EngineCall]) -> None:
        self._graph = graph
        self._engines = engines
        self._reads = {node: node.reads() for node in graph.nodes}
        self._last_readers = {value: node for node, reads in self._reads.items() for value in reads}
        self._constants: dict[tuple[Value, type, int | None], Any] = {}  # as the callers' tensors

    def __call__(self, given: CallTensors) -> list[Any]:
        graph = self._graph
        dims = BoundDims(graph.interface.bind_dims(given.shapes), graph.guards)
        tensors = dict(zip(graph.inputs, given.tensors, strict=True))
        for node, reads in self._reads.items():
            tensors.update(zip(node.results, self._run(node, tensors, dims, given), strict=True))
            for value in reads:
                if self._last_readers[value] is node and value not in graph.outputs:
                    tensors.pop(value, None)
        return [self._result(value, tensors[value], given) for value in graph.outputs]

    def _run(self, node: Node, tensors: dict[Value, Any], dims: BoundDims, given: CallTensors) -> Sequence[Any]:
        if isinstance(node.op, ops.Opaque) and node.op.call is not None:
            results = node.op.call(*(self._placed(each, tensors[each], given) for each in node.operands))
        elif isinstance(node.op, ops.Segment) and all(0 not in each.type.shape_at(dims) for each in node.operands):
            results = self._engines[node.op.plan]([_like(tensors[each], given) for each in node.operands])
        else:
            return evaluate_node(node, {each: on_host(tensors[each]) for each in self._reads[node]}, dims)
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
        is_fresh = value.producer is not None and isinstance(value.producer.op, ops.Segment)
        tensor = _like(tensor, given)
        return tensor if is_fresh and self._graph.outputs.count(value) == 1 else given.adapter.copy(tensor)


def _like(tensor: Any, given: CallTensors) -> Any:
    adapter = adapter_for(tensor, "a result")
    if type(adapter) is type(given.adapter) and adapter.describe(tensor).gpu == given.gpu:
        return tensor
    return given.adapter.from_numpy(np.asarray(adapter.to_numpy(tensor)), given.like)
