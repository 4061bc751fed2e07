"""What `compile` and `load` give."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore.errors import FileError, NoGpuError
from trtcore.ir import DType, Graph, Interface, evaluate_graph
from trtcore.lowering import BuildOptions
from trtcore.passes import PartitionReport
from trtcore.runtime import cuda, saved_model
from trtcore.runtime.call import call_engine
from trtcore.runtime.effects import Effects
from trtcore.runtime.engine import Engine, Shapes
from trtcore.runtime.mixed import MixedRunner
from trtcore.runtime.plan import Plan
from trtcore.runtime.tensors import CallTensors


class _Engines:
    """One plan, loaded onto each GPU at the first call there."""

    def __init__(self, plan: Plan, options: BuildOptions) -> None:
        self.plan = plan
        self.loaded: dict[int, Engine] = {}
        self._options = options
        self._loading = threading.Lock()

    def __call__(self, given: CallTensors) -> list[Any]:
        index = cuda.current_gpu() if given.gpu is None else given.gpu
        if index not in self.loaded:
            with self._loading:
                if index not in self.loaded:
                    self.loaded[index] = Engine(self.plan, self._options, cuda.gpu(index))
        return call_engine(self.loaded[index], self.plan.interface, given)

    def on_tensors(self, tensors: Sequence[Any]) -> list[Any]:
        return self(CallTensors(self.plan.interface, tensors))


class CompiledModel:
    """Call it as you would the source. `partition` is the report of `fallback=True`, and otherwise None."""

    def __init__(
        self,
        plans: Sequence[Plan],
        graph: Graph | None,
        options: BuildOptions,
        precision: DType | None,
        partition: PartitionReport | None = None,
    ) -> None:
        self.options = options
        self.precision = precision
        self.partition = partition
        self._graph = graph
        self._engines = [_Engines(plan, options) for plan in plans]
        self._is_whole = partition is None or partition.is_whole
        self._interface = plans[0].interface if self._is_whole else self.graph.interface
        self._run = (
            self._engines[0] if self._is_whole else MixedRunner(self.graph, [each.on_tensors for each in self._engines])
        )
        self.reset_state()

    @property
    def interface(self) -> Interface:
        """The names, types and ranges of the inputs and outputs."""
        return self._interface

    @property
    def plans(self) -> list[bytes]:
        return [each.plan.data for each in self._engines]

    @property
    def graph(self) -> Graph:
        """The final graph, the one that TensorRT was given. If it is partitioned, each engine is a `segment` node."""
        if self._graph is None:
            raise FileError("this model was saved with lean=True, which leaves out the graph")
        return self._graph

    @property
    def captured_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a CUDA graph now."""
        engines = [engine for each in self._engines for engine in list(each.loaded.values())]
        return [shapes for engine in engines for shapes in engine.captured_shapes]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._on_gpu, self._effects, args, kwargs)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call on the NumPy evaluator, which needs no GPU. It has a state of its own."""
        return self._call(self._on_evaluator, self._reference_effects, args, kwargs)

    def reset_state(self) -> None:
        """Give the state, if the model has one, the values that it had at conversion."""
        self._effects, self._reference_effects = Effects(self._interface), Effects(self._interface)

    def with_fresh_state(self) -> CompiledModel:
        """A model that shares this one's engines, and has the state of the conversion."""
        twin = copy.copy(self)
        twin.reset_state()
        return twin

    def save(self, path: str | os.PathLike[str], *, lean: bool = False) -> None:
        """`lean` leaves out the graph: about half the size, but no `reference` and no rebuilding."""
        if not self._is_whole:
            raise FileError(f"a model with parts outside TensorRT cannot be saved:\n{self.partition}")
        contents = saved_model.Contents(
            self._engines[0].plan, None if lean else self._graph, self.options, self.precision
        )
        saved_model.write(Path(path), contents)

    def _call(
        self, run: Callable[[CallTensors], list[Any]], effects: Effects, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        signature = self._interface.signature
        arguments = signature.flatten(args, kwargs)
        results = effects.call(run, arguments) if signature.updates else run(CallTensors(self._interface, arguments))
        return signature.result.build(iter(results))

    def _on_gpu(self, given: CallTensors) -> list[Any]:
        if given.gpu is None and not cuda.gpu_count():
            raise NoGpuError("there is no CUDA GPU to run the engine on; model.reference(...) runs on the CPU")
        return self._run(given)

    def _on_evaluator(self, given: CallTensors) -> list[Any]:
        return [given.adapter.from_numpy(array, given.like) for array in evaluate_graph(self.graph, given.to_numpy())]

    def __repr__(self) -> str:
        return f"<CompiledModel {self.interface}>"


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Open a saved model. This needs no GPU and no framework. A plan is native code: open only files you trust."""
    contents = saved_model.read(Path(path))
    return CompiledModel([contents.plan], contents.graph, contents.options, contents.precision)
