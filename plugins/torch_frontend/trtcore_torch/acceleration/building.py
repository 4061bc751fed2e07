"""From recorded calls of a method to an engine that is checked and timed on them."""

from __future__ import annotations

import collections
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
from trtcore.sdk import Constant, ConversionError, Dim, Graph, flatten_tensors
from trtcore_torch.acceleration.axes import Axes, axes_for, marks_for
from trtcore_torch.acceleration.calls import Call, Shapes, is_tensor
from trtcore_torch.acceleration.engines import Engine, FlatMethod
from trtcore_torch.acceleration.methods import Method, bypassed
from trtcore_torch.acceleration.snapshots import Contents
from trtcore_torch.attributes import unchanged
from trtcore_torch.isolation import stand_in
from trtcore_torch.modules import DataDependenceError
from trtcore_torch.ranges import takes, within_assumptions
from trtcore_torch.seeding import seeded

_CALIBRATED = ("int8", "fp8")
_MOST_CONSTANT_VALUES = 64
_UNTIMED_CALLS, _TIMED_CALLS = 3, 7


@dataclass(frozen=True)
class Settings:
    precision: str | None
    dynamic: Any
    options: trtcore.BuildOptions
    reference: bool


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

    def built(self, shapes: Iterable[Shapes]) -> Engine:
        """For these shapes with room around them; failing that with none; failing that for the first call's."""
        first = self.calls[0]
        with aside(first):
            expected = self._trial_runs()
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
        with aside(self.calls[0]):
            model = trtcore.refit(engine.model, FlatMethod(self.method, self.calls[0], self.live))
            return self._checked(dataclasses.replace(engine, model=model), self._trial_runs())

    def checked(self, engine: Engine) -> Engine:
        with aside(self.calls[0]):
            return self._checked(engine, self._trial_runs())

    def _trial_runs(self) -> Any:
        """The first call's result. It refuses a method that leaves more behind than its result."""
        if hooked := self.method.users_hook():
            raise ConversionError(f"{hooked} has a hook, which an engine would not call")
        copy: Any = stand_in(FlatMethod(self.method, self.calls[0]))
        with unchanged(copy):
            before = None  # the first call may fill a cache
            for call in map(Call.copy, (*self.calls, self.calls[0])):
                args, kwargs = call.arguments(call.tensors)
                result, after = copy.function(*args, **kwargs), Contents(copy.module)
                now = Call.of(self.method.positions, args, kwargs)
                if now.kind != call.kind or list(map(id, now.tensors)) != list(map(id, call.tensors)):
                    raise ConversionError("it changes a container that it is given")
                if before is not None and (assigned := next(_assigned(before, after), None)):
                    raise ConversionError(f"it assigns {assigned}, which an engine would not")
                before = after
        return result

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
        first, settings = self.calls[0], self.settings
        source = FlatMethod(self.method, first, self.live)
        examples = [Constant(x) if i in constants else x for i, x in enumerate((*first.tensors, *self.live_inputs))]

        def convert(dims: Mapping[str, Dim]) -> Graph:
            with contextlib.redirect_stderr(io.StringIO()):  # torch prints the whole graph of a trace that fails
                return trtcore.convert(source, examples, dynamic=axes.dynamic(dims))

        graph = within_assumptions(convert, axes.dims)
        if graph.signature.updates:
            effect = "draws random numbers" if graph.signature.is_random else "writes to a buffer or an argument"
            raise ConversionError(f"it {effect}")
        calibration = None
        if settings.precision in _CALIBRATED:
            calls = ((*each.tensors, *self.live_inputs) for each in self.calls)
            calibration = [each for each in calls if takes(graph.interface, each)]
        model = _compiled(graph, settings, calibration)
        engine = self._checked(Engine(model, first.kind, first.names, settings.reference), expected)
        return engine if settings.reference else self._timed(engine)

    def _checked(self, engine: Engine, expected: Any) -> Engine:
        if (ours := _form_of(engine(self.calls[0], self.live_inputs))) != (theirs := _form_of(expected)):
            raise ConversionError(f"it gives {theirs}, and an engine would give {ours}")
        source, errors = FlatMethod(self.method, self.calls[0]), [0.0]
        for call in (each for each in self.calls if engine.fits(each, self.live_inputs)):
            arguments = *call.tensors, *self.live_inputs
            report = trtcore.verify(engine.model, source, arguments, reference=engine.is_reference)
            if not report.ok:
                raise ConversionError(f"its engine is off: {next(each for each in report.outputs if not each.ok)}")
            errors += [each.relative_error for each in report.outputs]
        return dataclasses.replace(engine, error=max(errors))

    def _timed(self, engine: Engine) -> Engine:
        calls = {each.shapes: each for each in self.calls if engine.fits(each, self.live_inputs)}.values()
        source = FlatMethod(self.method, self.calls[0])
        before = sum(_seconds(functools.partial(source, *each.tensors), each) for each in calls)
        after = sum(_seconds(functools.partial(engine, each, self.live_inputs), each) for each in calls)
        if after > before:
            raise NoGainError(f"its engine is slower: {after * 1e3:.3g} ms against {before * 1e3:.3g} ms")
        return dataclasses.replace(engine, gain=before / after)


def _compiled(graph: Graph, settings: Settings, calibration: Any) -> trtcore.CompiledModel:
    """The options are for a whole pipeline, so `keep_fp32` may name layers of its other parts."""
    options = dataclasses.replace(settings.options, check=False)  # the recorded calls are a better check
    while True:
        try:
            return trtcore.compile(graph, precision=settings.precision, calibration=calibration, options=options)
        except ConversionError as error:
            pins = tuple(pin for pin in options.keep_fp32 if not str(error).startswith(f"keep_fp32 names {pin!r}"))
            if pins == options.keep_fp32:
                raise
            options = dataclasses.replace(options, keep_fp32=pins)


def _assigned(before: Contents, after: Contents) -> Iterator[str]:
    for old, new in ((before.attributes, after.attributes), (before.tensors, after.tensors)):
        for path in {**old, **new}:
            was, now = old.get(path), new.get(path)
            if was is not now and (is_tensor(was) or is_tensor(now) or was != now):
                yield path


def _form_of(result: Any) -> str:
    """What the caller could tell two results apart by, besides their values."""
    if isinstance(result, torch.Tensor):
        return f"a tensor on {result.device}"
    if not isinstance(result, Mapping | list | tuple):
        return f"{type(result).__name__}({', '.join(map(_form_of, flatten_tensors(result, is_tensor)[0]))})"
    name = {collections.OrderedDict: "dict", torch.Size: "tuple"}.get(type(result), type(result).__name__)
    return f"{name}({', '.join(map(_form_of, result.values() if isinstance(result, Mapping) else result))})"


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
