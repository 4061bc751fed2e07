"""What `compile` and `load` give."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore.api.steps import StepReport
from trtcore.compiler.linking import current_engines, link
from trtcore.errors import ConversionError, ExecutionError, FileError, InputError, NoGpuError
from trtcore.ir import Array, DType, Graph, Interface, evaluate_graph
from trtcore.ir.signature import name_arguments
from trtcore.ir.trimming import Trimming, trimmed_interface, trimming_of
from trtcore.options import BuildOptions
from trtcore.passes import PartitionReport
from trtcore.runtime.bound import BoundCall
from trtcore.runtime.bound_program import BoundProgram
from trtcore.runtime.dispatch import check_device
from trtcore.runtime.effects import Effects
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher, Shapes
from trtcore.runtime.sequencer import Sequencer
from trtcore.runtime.tensors import CallTensors
from trtcore.runtime.trimming import trimmed
from trtcore.storage import saved_generator, saved_model
from trtcore.storage.chain import Built, Chain
from trtcore.storage.contents import Contents, ProgramContents
from trtcore.storage.mapping import file_of
from trtcore.storage.scales import Scales


class CompiledModel:
    """Call it as you would the source. `partition` reports `fallback=True` or several engines, and else is None."""

    def __init__(
        self,
        plans: Sequence[Built],
        graph: Graph | None,
        options: BuildOptions,
        precision: DType | str | None,
        partition: PartitionReport | None = None,
        *,
        statics: Sequence[Built] = (),
        scales: Scales | None = None,
    ) -> None:
        if partition is None or partition.is_whole:
            file = next((file_of(each.data) for each in Chain.of(plans[0]).plans), None)
            self._open(Contents(plans[0], graph, options, precision, tuple(statics), scales, file=file), partition)
        elif graph is None:
            raise ConversionError("a model of several steps needs its graph, which says how they are joined")
        else:
            engines = tuple(Contents(plan, None, options, precision) for plan in plans)
            self._open(ProgramContents(engines, graph, options, precision, partition, scales), partition)

    def _open(self, saved: Contents | ProgramContents, partition: PartitionReport | None) -> None:
        self.options = saved.options
        self.precision = saved.precision
        self.partition = partition
        self.scales = saved.scales
        self._saved, self._interface = saved, saved.interface
        self._callers_interface = trimmed_interface(saved.interface)
        self._trimming = trimming_of(saved.interface.signature)
        self._device: int | None = None
        self._program, self._engines = link(saved)
        self._sole = self._engines[0] if self._program.outline is None else None  # where all runs on one executor
        self._repeater = None if self._interface.signature.updates else self._sole
        self._run = self._runner()
        self._effects, self._reference_effects = Effects(self._interface), Effects(self._interface)

    @property
    def interface(self) -> Interface:
        """The names, types and ranges of the inputs and outputs."""
        return self._callers_interface

    @property
    def plans(self) -> list[bytes]:
        return [bytes(plan.data) for engine in self._current_engines() for plan in Chain.of(engine.plan).plans]

    @property
    def steps(self) -> StepReport:
        """Each engine, kernel and library call, and why it was chosen. Print it."""
        notes = (note for engine in self._saved.engines for note in engine.notes)
        return StepReport.of((each.chain for each in self._engines), notes)

    @property
    def graph(self) -> Graph:
        """The final graph, the one that TensorRT was given. If it is partitioned, each engine is a `segment` node."""
        if (graph := self._saved.graph) is None:
            raise FileError("this model was saved with lean=True, which leaves out the graph")
        self._check_file()
        return graph

    @property
    def captured_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a CUDA graph now. With steps outside TensorRT, those of each engine."""
        return [shapes for each in self._engines for engine in each.loaded for shapes in engine.captured_shapes]

    @property
    def specialised_shapes(self) -> list[Shapes]:
        """The sets of input shapes that have a static engine now. With steps outside TensorRT, those of each engine."""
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
        arguments = self._callers_interface.signature.flatten(args, kwargs)
        results = None if self._repeater is None else self._repeater.repeat(arguments, self._device)
        if results and self._trimming:
            results = trimmed(self._trimming, results)
        return self._built(results or self._results(self._on_gpu, self._effects, arguments), args, kwargs)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call on the NumPy evaluator, which needs no GPU. It has a state of its own."""
        arguments = self._callers_interface.signature.flatten(args, kwargs)
        return self._built(self._results(self._on_evaluator, self._reference_effects, arguments), args, kwargs)

    def bind(self, /, *args: Any, out: Any = None, **kwargs: Any) -> BoundCall | BoundProgram:
        """A function of no arguments that runs on these GPU tensors and writes into `out`, with no copies.

        `out` is nested like the result; with None, it is allocated once. Steps outside TensorRT still make copies.
        With sizes from data, the result is a pair: the padded tensors, and their counts.
        A model's state moves to the GPU, where its bound calls and its own share it.
        """
        signature = self._interface.signature
        if signature.result.has_numbers:
            raise ExecutionError("a model with a Python number in its result cannot be bound; call it")
        arguments = signature.flatten(args, kwargs)
        given = CallTensors(self._interface, [*arguments, *signature.state])
        self._effects.check_writable(given)
        _need_a_gpu(given)
        if given.gpu is None:
            raise InputError("only tensors on a GPU can be bound; call the model on those in host memory")
        state = self._effects.state_to_bind(given)
        given = CallTensors(self._interface, [*arguments, *state])
        if self._sole is not None:
            return BoundCall(self.engine_for(given), given, out)
        run = functools.partial(self._results, self._run, self._effects.for_bound_steps(state), arguments)
        return BoundProgram(run, self._interface, given, out)

    def engine_for(self, given: CallTensors) -> Launcher:
        """The loaded engine that a call on these flat inputs uses."""
        if self._sole is None:
            raise ExecutionError(
                f"this needs a model that runs all in TensorRT, and this one does not:\n{self.partition}"
            )
        _need_a_gpu(given)
        return self._sole.engine_for(given, self._device)

    def wait_for_builds(self) -> None:
        """Until the static engine that is being built for a hot shape, if any, is in use."""
        for each in self._engines:
            each.wait_for_builds()

    def reset_state(self) -> None:
        """Give the state, if the model has one, the values that it had at conversion."""
        self._effects, self._reference_effects = self._effects.reset(), Effects(self._interface)

    def seed(self, seed: int) -> None:
        """Start the model's random numbers anew from this seed, for calls and for `reference`. At first it is 0."""
        self._effects.seed(seed)
        self._reference_effects.seed(seed)

    def with_fresh_state(self) -> CompiledModel:
        """A model that shares this one's engines, and has the state of the conversion."""
        twin = self.__copy__()
        twin._effects, twin._reference_effects = Effects(self._interface), Effects(self._interface)
        return twin

    def save(self, path: str | os.PathLike[str], *, lean: bool = False) -> None:
        """`lean` leaves out the graph: about half the size, but no `reference` and no rebuilding."""
        saved_model.write(Path(path), self.contents(lean=lean))

    def contents(self, *, lean: bool = False) -> Contents | ProgramContents:
        """All that `save` writes."""
        saved, engines = self._saved, self._current_engines()
        if isinstance(saved, Contents):
            saved = engines[0]
        elif saved.calls_a_framework:
            raise FileError(f"a model with a step that runs in its framework cannot be saved:\n{self.partition}")
        else:
            saved = dataclasses.replace(saved, engines=tuple(engines))
        saved = dataclasses.replace(saved, options=self.options, precision=self.precision, scales=self.scales)
        return saved.lean() if lean else saved

    def __copy__(self) -> CompiledModel:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """As it is saved, with its present state. The device is left to whoever receives it."""
        states = self._effects.state_on_host(), self._reference_effects.state_on_host()
        return _unpickled, (*saved_model.packed(self.contents()), *states)

    def _built(self, results: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature = self._callers_interface.signature
        named = name_arguments(signature.positional, args, kwargs) if signature.result.returned_arguments else None
        return signature.result.build(iter(results), named)

    def _current_engines(self) -> list[Contents]:
        self._check_file()
        return current_engines(self._saved, self._program, self._engines)

    def _check_file(self) -> None:
        if self._saved.file is not None:
            self._saved.file.check_unchanged()

    def _runner(self) -> Callable[[CallTensors], list[Any]]:
        """The device is this model's, since its copies share the engines."""
        if self._sole is not None:
            return functools.partial(self._sole, device=self._device)
        engines, file = [functools.partial(each.on_tensors, self._device) for each in self._engines], self._saved.file
        return Sequencer(self._program, engines, None if file is None else file.check_unchanged)

    def _results(self, run: Callable[[CallTensors], list[Any]], effects: Effects, arguments: list[Any]) -> list[Any]:
        has_effects = self._interface.signature.updates
        if self._trimming is not None:
            run = functools.partial(_trimmed_run, run, self._trimming)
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
    if saved_generator.holds_a_generator(Path(path)):
        raise FileError(f"{path} is a saved generator; open it with load_generator")
    model = model_of(saved_model.read(Path(path)))
    model.device = device
    return model


def model_of(saved: Contents | ProgramContents, partition: PartitionReport | None = None) -> CompiledModel:
    model = object.__new__(CompiledModel)
    model._open(saved, partition if isinstance(saved, Contents) else saved.partition)
    return model


def forget_calls(model: CompiledModel) -> None:
    """As if it had never been called, but for the engines that are loaded and compiled."""
    for each in model._engines:
        each.forget_calls()


def _unpickled(manifest: Any, blobs: dict[str, Array], state: list[Array], reference: list[Array]) -> CompiledModel:
    model = model_of(saved_model.unpacked(manifest, blobs))
    model._effects, model._reference_effects = Effects(model._interface, state), Effects(model._interface, reference)
    return model


def _trimmed_run(run: Callable[[CallTensors], list[Any]], trimming: Trimming, given: CallTensors) -> list[Any]:
    """It raises for a size that is out of bounds before any state is changed."""
    outputs, count = run(given), len(trimming.types)
    return [*trimmed(trimming, outputs[: count + 1]), *outputs[count:]]


def _need_a_gpu(given: CallTensors) -> None:
    if given.gpu is None and not cuda.gpu_count():
        raise NoGpuError("there is no CUDA GPU to run the engine on; model.reference(...) runs on the CPU")
