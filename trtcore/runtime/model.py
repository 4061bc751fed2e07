"""What `compile` and `load` give."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from trtcore.errors import FileError, NoGpuError
from trtcore.ir import DType, Graph, Interface, evaluate_graph
from trtcore.lowering import BuildOptions
from trtcore.runtime import cuda, saved_model
from trtcore.runtime.call import call_engine
from trtcore.runtime.engine import Engine, Shapes
from trtcore.runtime.plan import Plan
from trtcore.runtime.tensors import CallTensors


class CompiledModel:
    """Call it as you would the source. Its engine is loaded onto a GPU at the first call there."""

    def __init__(self, plan: Plan, graph: Graph | None, options: BuildOptions, precision: DType | None) -> None:
        self.options = options
        self.precision = precision
        self._plan = plan
        self._graph = graph
        self._engines: dict[int, Engine] = {}
        self._loading = threading.Lock()

    @property
    def interface(self) -> Interface:
        """The names, types and ranges of the inputs and outputs."""
        return self._plan.interface

    @property
    def plans(self) -> list[bytes]:
        return [self._plan.data]

    @property
    def graph(self) -> Graph:
        """The final graph, the one that TensorRT was given."""
        if self._graph is None:
            raise FileError("this model was saved with lean=True, which leaves out the graph")
        return self._graph

    @property
    def captured_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a CUDA graph now."""
        return [shapes for engine in list(self._engines.values()) for shapes in engine.captured_shapes]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        interface = self._plan.interface
        given = CallTensors(interface, interface.signature.flatten(args, kwargs))
        return interface.signature.result.build(iter(call_engine(self._engine_on(given.gpu), interface, given)))

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call on the NumPy evaluator, which needs no GPU."""
        signature = self.interface.signature
        given = CallTensors(self.interface, signature.flatten(args, kwargs))
        arrays = evaluate_graph(self.graph, given.to_numpy())
        return signature.result.build(given.adapter.from_numpy(array, given.like) for array in arrays)

    def save(self, path: str | os.PathLike[str], *, lean: bool = False) -> None:
        """`lean` leaves out the graph: about half the size, but no `reference` and no rebuilding."""
        graph = None if lean else self._graph
        saved_model.write(Path(path), saved_model.Contents(self._plan, graph, self.options, self.precision))

    def _engine_on(self, index: int | None) -> Engine:
        if index is None:
            if not cuda.gpu_count():
                raise NoGpuError("there is no CUDA GPU to run the engine on; model.reference(...) runs on the CPU")
            index = cuda.current_gpu()
        if index not in self._engines:
            with self._loading:
                if index not in self._engines:
                    self._engines[index] = Engine(self._plan, self.options, cuda.gpu(index))
        return self._engines[index]

    def __repr__(self) -> str:
        return f"<CompiledModel {self.interface}>"


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Open a saved model. This needs no GPU and no framework. A plan is native code: open only files you trust."""
    contents = saved_model.read(Path(path))
    return CompiledModel(contents.plan, contents.graph, contents.options, contents.precision)
