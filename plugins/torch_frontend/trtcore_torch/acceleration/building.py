"""From recorded calls of a method to an engine that is checked and timed on them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import trtcore
from trtcore.sdk import Constant, ConversionError, Dim, Graph
from trtcore_torch.acceleration.axes import Axes, axes_for, marks_for
from trtcore_torch.acceleration.calls import Call, Shapes
from trtcore_torch.acceleration.checking import largest_error, trial_runs
from trtcore_torch.acceleration.engines import Engine, FlatMethod
from trtcore_torch.acceleration.held_layers import HeldLayers, new_buffers
from trtcore_torch.acceleration.methods import Method, bypassed
from trtcore_torch.acceleration.outlines import Outline, outline_of
from trtcore_torch.acceleration.settings import HELD_TYPES, Settings
from trtcore_torch.functions import FunctionModule
from trtcore_torch.modules import DataDependenceError, device_of
from trtcore_torch.ranges import takes, within_assumptions
from trtcore_torch.seeding import seeded

_CALIBRATED = ("int8", "fp8")
_MOST_CONSTANT_VALUES = 64
_UNTIMED_CALLS, _TIMED_CALLS = 3, 7


class NoGainError(ConversionError):
    """The engine is right, but not worth using."""


@contextlib.contextmanager
def aside(call: Call) -> Iterator[None]:
    """For runs that are not the user's: with no engines, gradients, or trace in the random generators."""
    with bypassed(), torch.inference_mode(False), torch.no_grad(), seeded(call.tensors, 0):
        yield


@dataclass(frozen=True)
class Job:
    """All `calls` are of one kind. The engine is sure to fit the first."""

    method: Method
    calls: Sequence[Call]
    live: Sequence[str]
    live_inputs: Sequence[torch.Tensor]
    settings: Settings

    @functools.cached_property
    def _copy(self) -> FunctionModule:
        return self.method.stand_in()

    def built(self, shapes: Iterable[Shapes]) -> Engine:
        """For these shapes with room around them; failing that with none; failing that for the first call's."""
        first = self.calls[0]
        with aside(first):
            expected = trial_runs(self.method, self._copy, self.calls)
            given = marks_for(self.settings.dynamic, self.method.title, first)
            roomy, tight = (axes_for(first, shapes, given, has_room) for has_room in (True, False))
            try:
                return self._engine(roomy, expected)
            except DataDependenceError:
                if not (constants := self._constants()):
                    raise
                return self._engine(Axes([], {}), expected, constants)
            except trtcore.TrtcoreError as error:
                if isinstance(error, NoGainError) or not any(roomy.marks):
                    raise
                if isinstance(error, trtcore.BuildError | trtcore.ExecutionError) and roomy.dims:
                    with contextlib.suppress(trtcore.TrtcoreError):
                        return self._engine(tight, expected)
                note = f"static, since {reason_in(error, first.names)}"
            return dataclasses.replace(self._engine(Axes([], {}), expected), note=note)

    def refitted(self, engine: Engine) -> Engine:
        """It raises if more than the weights has changed."""
        first = self.calls[0]
        if engine.layers is None:
            with aside(first):
                model = trtcore.refit(engine.model, FlatMethod(self.method.stand_in(), first, self.live))
            return self.checked(dataclasses.replace(engine, model=model, runner=model))
        outline = self.outline(engine.layers.sample)
        if outline is None or outline.digest != engine.layers.digest:
            raise ConversionError("it runs other ops")
        engine.layers.fill(outline.groups, outline.maps)
        return self.checked(engine)

    def adopted(self, engine: Engine) -> Engine:
        """A saved engine, with the module's weights. Another release of torch may well give another outline."""
        if engine.layers is not None:
            if (outline := self.outline(engine.layers.sample)) is None:
                raise ConversionError("it cannot be traced")
            engine.layers.fill(outline.groups, outline.maps)
            engine.layers.digest = outline.digest
        return self.checked(engine)

    def checked(self, engine: Engine) -> Engine:
        with aside(self.calls[0]):
            return self._checked(engine, trial_runs(self.method, self._copy, self.calls))

    def outline(self, sample: Sequence[torch.Tensor] = ()) -> Outline | None:
        """Of the first call, or of one of its kind with these tensors. None where the layers are not to be held."""
        first = self.calls[0]
        tensors = [x.to(like.device) for x, like in zip(sample or first.tensors, first.tensors, strict=True)]
        if self.settings.holds_layers_of(self.method.owner) and not self.method.users_hook():
            with aside(first), contextlib.suppress(Exception):  # it has ops that no dispatch mode can follow
                return outline_of(FlatMethod(self._copy, first, self.live), [*tensors, *self.live_inputs])
        return None

    def _constants(self) -> list[int]:
        """Small integer tensors that went with the shapes, as the grid of an image does."""
        first = self.calls[0]
        alike = [call for call in self.calls if call.shapes == first.shapes]
        found = [
            index
            for index, each in enumerate(first.tensors)
            if not each.is_floating_point() and each.numel() <= _MOST_CONSTANT_VALUES
            if all(torch.equal(each, call.tensors[index]) for call in alike)
        ]
        return found if len(found) < len(first.tensors) else []

    def _engine(self, axes: Axes, expected: Any, constants: Sequence[int] = ()) -> Engine:
        """With held layers and the kernels that it picks; failing that, a plain one."""
        settings, layers = self.settings, self._held_layers()
        picks_kernels = settings.picks_kernels and not any(axes.marks)
        options = dataclasses.replace(settings.options, kernels=True) if picks_kernels else settings.options
        graph = self._graph(axes, constants, layers)
        try:
            engine = self._checked(self._compiled(graph, options, layers), expected)
        except trtcore.TrtcoreError:
            if not (picks_kernels or (layers and layers.groups)):
                raise
            engine = self._checked(self._compiled(self._graph(axes, constants, None), settings.options, None), expected)
        return engine if settings.reference else self._timed(engine)

    def _held_layers(self) -> HeldLayers | None:
        if (outline := self.outline()) is None:
            return None
        firsts = (outline.maps[group.paths[0]].weight for group in outline.groups)
        types = [HELD_TYPES[self.settings.precision] or each.dtype for each in firsts]
        buffers = new_buffers(outline.groups, types, device_of(self.method.owner, ()))
        layers = HeldLayers(outline.groups, buffers, outline.digest, [x.cpu() for x in self.calls[0].tensors])
        layers.fill(outline.groups, outline.maps)
        return layers

    def _graph(self, axes: Axes, constants: Sequence[int], layers: HeldLayers | None) -> Graph:
        source = FlatMethod(self.method.stand_in(), self.calls[0], self.live, layers.groups if layers else ())
        tensors = *self.calls[0].tensors, *self.live_inputs, *(layers.buffers if layers else ())
        examples = [Constant(x) if i in constants else x for i, x in enumerate(tensors)]

        def convert(dims: Mapping[str, Dim]) -> Graph:
            with contextlib.redirect_stderr(io.StringIO()):  # torch prints the whole graph of a trace that fails
                return trtcore.convert(source, examples, dynamic=axes.dynamic(dims))

        graph = within_assumptions(convert, axes.dims)
        if graph.signature.updates:
            effect = "draws random numbers" if graph.signature.is_random else "writes to a buffer or an argument"
            raise ConversionError(f"it {effect}")
        return graph

    def _compiled(self, graph: Graph, options: trtcore.BuildOptions, layers: HeldLayers | None) -> Engine:
        first, settings, calibration = self.calls[0], self.settings, None
        if settings.precision in _CALIBRATED:
            calls = ((*each.tensors, *self.live_inputs) for each in self.calls)
            calibration = [each for each in calls if takes(graph.interface, each)]
        model = _compiled(graph, settings.precision, options, calibration)
        return Engine.of(model, layers, first.kind, first.names, settings.reference)

    def _checked(self, engine: Engine, expected: Any) -> Engine:
        error = largest_error(engine, self._copy, self.calls, self.live_inputs, expected)
        return dataclasses.replace(engine, error=error)

    def _timed(self, engine: Engine) -> Engine:
        calls = {each.shapes: each for each in self.calls if engine.fits(each, self.live_inputs)}.values()
        source = FlatMethod(self._copy, self.calls[0])
        before = sum(_seconds(functools.partial(source, *each.tensors), each) for each in calls)
        after = sum(_seconds(functools.partial(engine, each, self.live_inputs), each) for each in calls)
        if after > before:
            raise NoGainError(f"its engine is slower: {after * 1e3:.3g} ms against {before * 1e3:.3g} ms")
        return dataclasses.replace(engine, gain=before / after)


def _compiled(
    graph: Graph, precision: str | None, options: trtcore.BuildOptions, calibration: Any
) -> trtcore.CompiledModel:
    """The options are for a whole pipeline, so `keep_fp32` may name layers of its other parts."""
    options = dataclasses.replace(options, check=False)  # the recorded calls are a better check
    while True:
        try:
            return trtcore.compile(graph, precision=precision, calibration=calibration, options=options)
        except ConversionError as error:
            pins = tuple(pin for pin in options.keep_fp32 if not str(error).startswith(f"keep_fp32 names {pin!r}"))
            if pins == options.keep_fp32:
                raise
            options = dataclasses.replace(options, keep_fp32=pins)


def _seconds(run: Callable[[], object], call: Call) -> float:
    times = []
    for _ in range(_UNTIMED_CALLS + _TIMED_CALLS):
        started = time.perf_counter()
        run()
        for device in {each.device for each in call.tensors if each.is_cuda}:
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return statistics.median(times[_UNTIMED_CALLS:])


def reason_in(error: Exception, names: Sequence[str] = ()) -> str:
    """In one line, and with the tensors under their own names."""
    text = str(error) if isinstance(error, trtcore.TrtcoreError) else f"{type(error).__name__}: {error}"
    text = re.sub(r"\btensors_(\d+)", lambda match: dict(enumerate(names)).get(int(match[1]), match[0]), text)
    text = re.sub(r"; use tensors, numbers.*| If they come from .*", "", text)  # remedies for those who call `compile`
    return re.sub(r"\s+", " ", " ".join(text.splitlines()[:3]))[:400]
