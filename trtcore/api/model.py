"""What `compile` and `load` give."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trtcore.compiler.rebuilding import Rebuilder
from trtcore.errors import ExecutionError, FileError, InputError, NoGpuError
from trtcore.ir import Array, DType, Graph, Interface, evaluate_graph
from trtcore.options import BuildOptions
from trtcore.passes import PartitionReport
from trtcore.runtime.bound import BoundCall
from trtcore.runtime.dispatch import Dispatcher, check_device
from trtcore.runtime.effects import Effects
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher, Shapes
from trtcore.runtime.sequencer import MixedRunner
from trtcore.runtime.tensors import CallTensors
from trtcore.storage import saved_model
from trtcore.storage.mapping import file_of
from trtcore.storage.plan import Plan
from trtcore.storage.saved_model import Recipe
from trtcore.storage.scales import Scales


class CompiledModel:
    """Call it as you would the source. `partition` is the report of `fallback=True`, and otherwise None."""

    def __init__(
        self,
        plans: Sequence[Plan],
        graph: Graph | None,
        options: BuildOptions,
        precision: DType | str | None,
        partition: PartitionReport | None = None,
        *,
        statics: Sequence[Plan] = (),
        scales: Scales | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        self.options = options
        self.precision = precision
        self.partition = partition
        self.scales = scales
        self._graph, self._recipe = graph, recipe
        self._file = file_of(plans[0].data) if plans else None
        self._device: int | None = None
        self._is_whole = partition is None or partition.is_whole
        rebuild = Rebuilder(graph, recipe, options, self._file) if graph is not None and self._is_whole else None
        self._engines = [Dispatcher(plan, options, rebuild, statics) for plan in plans]
        self._interface = plans[0].interface if self._is_whole else self.graph.interface
        self._run = self._runner()
        self.reset_state()

    @property
    def interface(self) -> Interface:
        """The names, types and ranges of the inputs and outputs."""
        return self._interface

    @property
    def plans(self) -> list[bytes]:
        self._check_file()
        return [bytes(each.plan.data) for each in self._engines]

    @property
    def graph(self) -> Graph:
        """The final graph, the one that TensorRT was given. If it is partitioned, each engine is a `segment` node."""
        if self._graph is None:
            raise FileError("this model was saved with lean=True, which leaves out the graph")
        self._check_file()
        return self._graph

    @property
    def captured_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a CUDA graph now."""
        return [shapes for each in self._engines for engine in each.loaded for shapes in engine.captured_shapes]

    @property
    def specialised_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a static engine now."""
        return [shapes for each in self._engines for shapes in each.statics]

    @property
    def device(self) -> int | None:
        """The GPU that it runs on. With None, that of the inputs, or for host inputs the thread's current one."""
        return self._device

    @device.setter
    def device(self, index: int | None) -> None:
        check_device(index, cuda.gpu_count_if_started())
        self._device = index
        self._run = self._runner()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._interface.signature
        arguments = signature.flatten(args, kwargs)
        results = self._engines[0].repeat(arguments, self._device) if self._is_whole and not signature.updates else None
        return signature.result.build(iter(results or self._results(self._on_gpu, self._effects, arguments)))

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call on the NumPy evaluator, which needs no GPU. It has a state of its own."""
        signature = self._interface.signature
        arguments = signature.flatten(args, kwargs)
        return signature.result.build(iter(self._results(self._on_evaluator, self._reference_effects, arguments)))

    def bind(self, /, *args: Any, out: Any = None, **kwargs: Any) -> BoundCall:
        """A function of no arguments that runs on these GPU tensors and writes into `out`, with no copies.

        `out` is nested like the result; with None, it is allocated once.
        """
        signature = self._interface.signature
        if signature.state or signature.result.has_numbers:
            raise ExecutionError("a model with state, or with a Python number in its result, cannot be bound; call it")
        given = CallTensors(self._interface, signature.flatten(args, kwargs))
        self._effects.check_writable(given)
        engine = self.engine_for(given)
        if given.gpu is None:
            raise InputError("only tensors on a GPU can be bound; call the model on those in host memory")
        return BoundCall(engine, given, out)

    def engine_for(self, given: CallTensors) -> Launcher:
        """The loaded engine that a call on these flat inputs uses."""
        if not self._is_whole:
            raise ExecutionError(f"this needs a model that is one engine, and this one is not:\n{self.partition}")
        _need_a_gpu(given)
        return self._engines[0].engine_for(given, self._device)

    def wait_for_builds(self) -> None:
        """Until the static engine that is being built for a hot shape, if any, is in use."""
        for each in self._engines:
            each.wait_for_builds()

    def reset_state(self) -> None:
        """Give the state, if the model has one, the values that it had at conversion."""
        self._effects, self._reference_effects = Effects(self._interface), Effects(self._interface)

    def with_fresh_state(self) -> CompiledModel:
        """A model that shares this one's engines, and has the state of the conversion."""
        twin = self.__copy__()
        twin.reset_state()
        return twin

    def save(self, path: str | os.PathLike[str], *, lean: bool = False) -> None:
        """`lean` leaves out the graph: about half the size, but no `reference` and no rebuilding."""
        saved_model.write(Path(path), self.contents(lean=lean))

    def contents(self, *, lean: bool = False) -> saved_model.Contents:
        """All that `save` writes."""
        if not self._is_whole:
            raise FileError(f"a model with parts outside TensorRT cannot be saved:\n{self.partition}")
        self._check_file()
        engines, graph = self._engines[0], None if lean else self._graph
        statics = tuple(engines.statics.values())
        recipe = None if lean else self._recipe
        return saved_model.Contents(engines.plan, graph, self.options, self.precision, statics, self.scales, recipe)

    def __copy__(self) -> CompiledModel:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """As it is saved, with its present state. The device is left to whoever receives it."""
        states = self._effects.state_on_host(), self._reference_effects.state_on_host()
        return _unpickled, (*saved_model.packed(self.contents()), *states)

    def _check_file(self) -> None:
        if self._file is not None:
            self._file.check_unchanged()

    def _runner(self) -> Callable[[CallTensors], list[Any]]:
        """The device is this model's, since its copies share the engines."""
        if self._is_whole:
            return functools.partial(self._engines[0], device=self._device)
        return MixedRunner(self.graph, [functools.partial(each.on_tensors, self._device) for each in self._engines])

    def _results(self, run: Callable[[CallTensors], list[Any]], effects: Effects, arguments: list[Any]) -> list[Any]:
        has_effects = self._interface.signature.updates
        return effects.call(run, arguments) if has_effects else run(CallTensors(self._interface, arguments))

    def _on_gpu(self, given: CallTensors) -> list[Any]:
        _need_a_gpu(given)
        return self._run(given)

    def _on_evaluator(self, given: CallTensors) -> list[Any]:
        return [given.adapter.from_numpy(array, given.like) for array in evaluate_graph(self.graph, given.to_numpy())]

    def __repr__(self) -> str:
        return f"<CompiledModel {self.interface}>"


def load(path: str | os.PathLike[str], *, device: int | None = None) -> CompiledModel:
    """Open a saved model. This needs no GPU and no framework. A plan is native code: open only files you trust."""
    if saved_model.holds_a_graph(Path(path)):
        raise FileError(
            f"{path} is a saved graph, and has no engine; build one with trtcore.compile or trtcore convert"
        )
    model = model_of(saved_model.read(Path(path)))
    model.device = device
    return model


def model_of(saved: saved_model.Contents, partition: PartitionReport | None = None) -> CompiledModel:
    return CompiledModel(
        [saved.plan],
        saved.graph,
        saved.options,
        saved.precision,
        partition,
        statics=saved.statics,
        scales=saved.scales,
        recipe=saved.recipe,
    )


def forget_calls(model: CompiledModel) -> None:
    """As if it had never been called, but for the engines that are loaded and compiled."""
    for each in model._engines:
        each.forget_calls()


def _unpickled(manifest: Any, blobs: dict[str, Array], state: list[Array], reference: list[Array]) -> CompiledModel:
    model = model_of(saved_model.unpacked(manifest, blobs))
    model._effects, model._reference_effects = Effects(model.interface, state), Effects(model.interface, reference)
    return model


def _need_a_gpu(given: CallTensors) -> None:
    if given.gpu is None and not cuda.gpu_count():
        raise NoGpuError("there is no CUDA GPU to run the engine on; model.reference(...) runs on the CPU")
