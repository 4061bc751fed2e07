"""`compile`'s check of its own work. docs/api.md says what it covers."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.api.model import CompiledModel, forget_calls
from trtcore.api.verify import causes
from trtcore.api.verify.comparison import OutputReport, compare, default_tolerance, is_all_nan
from trtcore.api.verify.draws import ON_THE_SAME_DRAWS, on_the_same_draws, random_places
from trtcore.api.verify.near_ties import distance, reach_of_near_ties
from trtcore.api.verify.observation import from_graph, from_model, from_source, observed_names
from trtcore.api.verify.rankings import reranked
from trtcore.compiler.samples import random_arguments, takes_any_values
from trtcore.cost import CostReport
from trtcore.errors import AccuracyWarning, ExecutionError, InputError, TrtcoreError, UnsupportedFormError
from trtcore.ir import Array, DType, Graph, Signature
from trtcore.passes import extend
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors, adapter_for, on_host
from trtcore.sdk.examples import resized
from trtcore.sdk.plugins import frontend_for

# What the evaluator does in some seconds.
MOST_FLOPS, MOST_BYTES = 5e10, 4e9
# Made-up inputs are there to find TensorRT's faults, and the engine and the evaluator round each in their own way.
_LEEWAY = 3
_FEWEST_TO_AVERAGE = 16  # the relative error of fewer numbers is large whenever they happen to be near zero
_FLOAT32_NOISE = 1e-5


@dataclass
class Check:
    """What was compared, or why nothing was; and a message for each problem."""

    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def warn(self, stacklevel: int) -> None:
        for problem in self.problems:
            warnings.warn(f"{problem} BuildOptions(check=False) turns this check off.", AccuracyWarning, stacklevel + 1)


def check_model(model: CompiledModel, source: Any, imported: Graph, example: Sequence[Any] | None) -> Check:
    """`example` has the flat arguments of a call; with None, the source's own serve. No state is changed."""
    checker = _Checker(model, imported)
    checker.check.problems += _nan_weights(imported)
    try:
        checker.run(source, example)
    except ExecutionError as error:
        checker.check.problems.append(f"the engine was built, but it could not be checked on this GPU: {error}.")
    finally:
        forget_calls(model)
    return checker.check


def example_in(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any] | None:
    """The flat arguments, if they are all there and all have values."""
    try:
        arguments = signature.flatten(args, kwargs)
        dtypes = [adapter_for(each, "an example").describe(each).dtype for each in arguments]
    except InputError:
        return None
    return arguments if dtypes == [port.dtype for port in signature.argument_ports] else None


def is_worth_running(model: CompiledModel) -> bool:
    return _has_its_gpu(model) or causes.is_lower(model.precision)


def _has_its_gpu(model: CompiledModel) -> bool:
    architecture, gpus = cuda.current_architecture(), model.options.gpus
    return architecture is not None and (not gpus or f"sm{architecture}" in gpus)


def carried_example(source: Any, signature: Signature) -> list[Any] | None:
    call = None if isinstance(source, Graph) else frontend_for(source).examples(source)
    return None if call is None else example_in(signature, *call)


class _Checker:
    def __init__(self, model: CompiledModel, imported: Graph) -> None:
        self.check = Check()
        self._model, self._imported, self._interface = model, imported, model.interface
        self._on_gpu = _has_its_gpu(model)
        self._is_whole = model.partition is None or model.partition.is_whole
        # The source may round to TF32 even where the engine does not.
        self._tolerance = default_tolerance(model.interface, model.precision, tf32=self._on_gpu)
        self._names = observed_names(model.interface.signature)
        # Those that stop the evaluator.
        self._kernels = [x.op for x in imported.nodes if isinstance(x.op, ops.Kernel) and not x.regions]

    def run(self, source: Any, example: Sequence[Any] | None) -> None:
        if example is None and is_worth_running(self._model):
            example = carried_example(source, self._interface.signature)
        dims = None if example is None else self._dims_of(example)
        if example is not None and dims is not None and is_worth_running(self._model):
            self._try_source_calls(example, dims)
        may_evaluate = dims is not None and causes.is_lower(self._model.precision) and self._cost(dims) <= 1
        if example is not None and dims is not None and (self._on_gpu or may_evaluate):
            self._against_source(source, example, dims)
        if self._on_gpu and not self.check.problems:
            self._against_evaluator(example, [each for each in self._telling_dims() if each != dims])
        if not self.check.notes:
            self.check.notes.append(f"Not checked: {self._obstacle(dims)}")

    def _try_source_calls(self, example: Sequence[Any], dims: dict[str, int]) -> None:
        """A kernel with no meaning is evaluated by its framework, which may be unable to."""
        if self._kernels and all(each.call for each in self._kernels) and self._share_of_limit(dims) <= 1:
            with contextlib.suppress(UnsupportedFormError, InputError):
                from_graph(self._imported, example)
                self._kernels = []

    def _against_source(self, source: Any, example: Sequence[Any], dims: dict[str, int]) -> None:
        is_affordable = self._cost(dims) <= 1
        if isinstance(source, Graph) and not is_affordable:
            return
        try:
            expected = from_source(source, self._interface, example)
        except TrtcoreError:  # its framework is not installed, or has no kernel for it here
            if source is not self._imported:
                self._against_source(self._imported, example, dims)
            return
        standard = "the imported graph" if isinstance(source, Graph) else "the source"
        subject = "the engine" if self._on_gpu else "the final graph, on the evaluator,"
        self.check.notes.append(f"Checked {subject} against {standard} at {self._shapes(dims)}")
        try:
            calls = list(self._calls(example))
        except InputError as error:
            self.check.problems.append(f"the model fails on its example inputs, though {standard} does not: {error}.")
            return
        if is_affordable:
            drawn, note = on_the_same_draws(self._imported, example, expected, self._tolerance), ON_THE_SAME_DRAWS
        else:
            drawn, note = {i: calls[0][i] for i in random_places(self._imported)}, "it is random, and was not compared"
        self.check.notes += [f"The output {self._names[place]!r}: {note}" for place in drawn]
        expected = [drawn.get(place, each) for place, each in enumerate(expected)]
        for actual in calls:
            departures = self._departures(actual, expected, example, self._tolerance, is_affordable)
            if departures and not self._is_random(actual, example):
                place, report = next(iter(departures.items()))
                cause = self._cause(place, report, expected, example) if is_affordable else None
                cause = cause or causes.guessed(self._model, report, self._tolerance)
                self._report(departures, f"{standard} on the example inputs", self._tolerance, cause)
                return
        for name, array in zip(self._names, expected, strict=True):
            if is_all_nan(array):
                self.check.problems.append(
                    f"the output {name!r} is all NaN on the example inputs, as it is in {standard}, so it could not be "
                    "checked. Look for NaN in the weights and the examples, and give examples like real inputs."
                )

    def _against_evaluator(self, example: Sequence[Any] | None, all_dims: list[dict[str, int]]) -> None:
        if not (self._is_whole and takes_any_values(self._imported)):
            return
        budget, tolerance = 1.0, _LEEWAY * self._tolerance
        for dims in all_dims:
            if (cost := self._cost(dims)) > budget:
                continue
            budget -= cost
            arrays = random_arguments(self._interface, dims)
            if example is not None:
                arrays = [resized(on_host(given), made.shape) for given, made in zip(example, arrays, strict=True)]
            try:
                expected = from_model(self._model, arrays, on_gpu=False)
            except InputError:  # such as an index out of range
                continue
            # On the GPU, some layers drop the NaNs that such inputs can lead to.
            if any(np.isnan(each).any() for each in expected):
                continue
            self.check.notes.append(f"Checked the engine against the evaluator at {self._shapes(dims)}")
            for actual in self._calls(arrays):
                if causes.is_lower(self._model.precision):
                    actual = list(map(_without_subnormal_noise, actual, expected))
                if departures := self._departures(actual, expected, arrays, tolerance, True):
                    cause = causes.of_engine(self._model, next(iter(departures.values())), self._tolerance)
                    self._report(departures, f"the evaluator at {self._shapes(dims)}", tolerance, cause)
                    return

    def _calls(self, arguments: Sequence[Any]) -> Iterator[list[Array]]:
        """An engine's first call is enqueued, and its second replays a CUDA graph."""
        for _ in range(2 if self._on_gpu and self._is_whole else 1):
            yield from_model(self._model, arguments, self._on_gpu)

    def _departures(
        self, actual: list[Array], expected: list[Array], arguments: Sequence[Any], tolerance: float, may_evaluate: bool
    ) -> dict[int, OutputReport]:
        found = {}
        for place, (name, got, wanted) in enumerate(zip(self._names, actual, expected, strict=True)):
            report = compare(name, got, wanted, tolerance * math.sqrt(max(_FEWEST_TO_AVERAGE / max(got.size, 1), 1)))
            if not (report.ok or report.problem or DType.of(got.dtype).is_float):
                report = dataclasses.replace(report, problem=f"{distance(got, wanted)} of its {got.size} values differ")
            if not report.ok and not self._is_noise(report, wanted, arguments):
                found[place] = report
        if found:
            evaluates = may_evaluate and self._is_whole
            excused = reranked(self._imported, arguments if evaluates else None, actual, expected, tolerance, found)
            found = {place: each for place, each in found.items() if place not in excused}
        if not (found and may_evaluate and self._is_whole):
            return found
        reaches = reach_of_near_ties(self._imported, arguments, tolerance)
        return {i: each for i, each in found.items() if not distance(actual[i], expected[i]) <= 2 * reaches[i]}

    def _cause(self, place: int, report: OutputReport, expected: list[Array], example: Sequence[Any]) -> str | None:
        def departs(results: list[Array]) -> bool:
            return not compare("", results[place], expected[place], self._tolerance).ok

        try:
            if self._is_whole and departs(from_graph(self._imported, example)):
                return causes.IMPORT
            if self._is_whole and departs(from_graph(extend(self._imported), example)):
                return causes.PASSES
            if not self._on_gpu or departs(from_model(self._model, example, on_gpu=False)):
                return causes.of_graph(self._model, report)
        except InputError:
            return None
        return causes.of_engine(self._model, report, self._tolerance)

    def _report(self, departures: Mapping[int, OutputReport], standard: str, tolerance: float, cause: str) -> None:
        first, *others = departures.values()
        amount = first.problem or f"a relative error of {first.relative_error:.2g}, where the limit is {tolerance:g}"
        more = f" So do {', '.join(repr(each.name) for each in others[:5])}." if others else ""
        self.check.problems.append(f"the output {first.name!r} departs from {standard}: {amount}.{more} {cause}")

    def _is_noise(self, report: OutputReport, expected: Array, arguments: Sequence[Any]) -> bool:
        """Whether the output is zero but for float32's rounding, as the mean of centred values is."""
        if causes.is_lower(self._model.precision) or expected.dtype != np.float32:
            return False
        floats = (array for array in map(on_host, arguments) if array.dtype.kind == "f")
        scale = max((float(np.abs(x).max(initial=0, where=np.isfinite(x))) for x in floats), default=0)
        return max(report.max_error, float(np.abs(expected).max(initial=0))) <= _FLOAT32_NOISE * scale

    def _is_random(self, actual: list[Array], arguments: Sequence[Any]) -> bool:
        """Only an op that falls back can be."""
        again = actual if self._is_whole else from_model(self._model, arguments, self._on_gpu)
        return not all(compare("", *pair, self._tolerance).ok for pair in zip(again, actual, strict=True))

    def _telling_dims(self) -> list[dict[str, int]]:
        """Those of each engine, and the smallest, at which TensorRT has other kernels."""
        interface = self._interface
        empty = {dim.name: dim.lowest for dim in interface.dim_sources}
        smallest = {dim.name: dim.lowest or dim.multiple_of for dim in interface.dim_sources}
        every = (interface.optimum, empty, smallest, *self._model.options.specialise)
        wanted = {tuple(sorted(each.items())) for each in every}
        allowed = (dims for dims in map(dict, sorted(wanted)) if all(x.holds(dims) for x in interface.input_guards))
        return list(allowed)

    def _dims_of(self, example: Sequence[Any]) -> dict[str, int] | None:
        try:
            given = CallTensors(self._interface, [*example, *self._interface.signature.state])
            return self._interface.bind_dims(given.shapes)
        except InputError:  # a file's own examples may lie outside the range that is asked for
            return None

    def _cost(self, dims: Mapping[str, int]) -> float:
        """Of one run on the evaluator, as a share of the limit."""
        return math.inf if self._kernels else self._share_of_limit(dims)

    def _share_of_limit(self, dims: Mapping[str, int]) -> float:
        report = CostReport(self._imported, dims)
        return float(max(report.flops / MOST_FLOPS, report.bytes_moved / MOST_BYTES))

    def _shapes(self, dims: Mapping[str, int]) -> str:
        shapes = self._interface.input_shapes(dims)[: len(self._interface.signature.argument_ports)]
        return ", ".join(str(list(shape)) for shape in shapes) or "its one call"

    def _obstacle(self, dims: Mapping[str, int] | None) -> str:
        if not is_worth_running(self._model):
            return "there is no GPU here that the engine is for"
        if self._kernels:
            return f"the evaluator cannot run the kernel {self._kernels[0].title}, which has no meaning"
        if self._cost(dims or self._interface.optimum) > 1:
            return (
                f"the model is beyond the evaluator's limit of {MOST_FLOPS:.0e} FLOPs and {MOST_BYTES:.0e} bytes moved"
            )
        return "the model needs real inputs"


def _without_subnormal_noise(actual: Array, expected: Array) -> Array:
    """Below its least normal number fp16 has few digits, so an output that lies wholly there tells of no fault."""
    if actual.shape != expected.shape or not DType.of(actual.dtype).is_float:
        return actual
    is_tiny = all((np.abs(each) < np.finfo(np.float16).smallest_normal).all() for each in (actual, expected))
    return expected if is_tiny else actual


def _nan_weights(graph: Graph) -> list[str]:
    for node in graph.body.walk():
        if isinstance(node.op, ops.Constant) and ops.is_parameter(node.results[0]) and _has_nan(node.op.value):
            return [
                f"the weight {node.location.layer!r} has NaN, and so will the outputs that depend on it. The likely "
                "cause is a damaged checkpoint, or training that diverged; load other weights."
            ]
    return []


def _has_nan(array: Array) -> bool:
    dtype = DType.of(array.dtype)
    if not dtype.is_float or array.size < 2:  # a lone NaN is a fill value
        return False
    if not dtype.is_half:
        return bool(np.isnan(array.max()))
    # By their bits, since NumPy computes halves in software.
    infinity = int(np.array(np.inf, array.dtype).view(np.int16))
    return bool(array.view(np.int16).max() > infinity or array.view(np.uint16).max() > infinity | 0x8000)
