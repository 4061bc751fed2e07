"""`verify`: a compiled model against its source."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.api.conversion import as_arguments, as_keywords, as_source, imported_like
from trtcore.api.diagnosis import Diagnosis, diagnose
from trtcore.api.model import CompiledModel
from trtcore.api.verify.comparison import OutputReport, compare, default_tolerance, is_all_nan
from trtcore.api.verify.draws import ON_THE_SAME_DRAWS, on_the_same_draws
from trtcore.api.verify.observation import from_model, from_source, observed_names
from trtcore.api.verify.rankings import reranked, share_rows
from trtcore.errors import ConversionError, InputError, TrtcoreError
from trtcore.ir import Array, Graph
from trtcore.runtime import gpu_count
from trtcore.runtime.tensors import on_host


@dataclass(frozen=True)
class VerifyReport:
    outputs: tuple[OutputReport, ...]
    ran_on: str  # "gpu" or "reference"
    tf32: bool  # whether float32 matmuls and convolutions could be rounded to TF32
    tolerance: float
    diagnosis: Diagnosis | None = None

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        runner = f"the engine on the GPU, TF32 {'on' if self.tf32 else 'off'}"
        runner = runner if self.ran_on == "gpu" else "the reference evaluator; the engine has not run"
        heading = f"{'Matches' if self.ok else 'Does NOT match'} the source within {self.tolerance:g} ({runner})"
        return "\n  ".join([heading, *map(str, self.outputs), *([str(self.diagnosis)] if self.diagnosis else [])])


def verify(
    model: CompiledModel,
    source: Any,
    args: Sequence[Any] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    reference: bool = False,
    locate: bool = False,
) -> VerifyReport:
    """Compare on one call: the engine if there is a GPU, else (or if `reference`) the evaluator.

    Integers and bools must be equal, and floats within a relative L2 error that by default suits the precision.
    What follows from NMS or top-k is compared row by row, and may differ as far as near ties explain.
    No argument or state is changed; a model's state is taken as it was at conversion.
    If they differ, `locate` finds the stage, the pass and the layer at fault, which can take a dozen builds.
    """
    if not isinstance(model, CompiledModel):
        raise ConversionError(f"verify takes a compiled model first, not a {type(model).__name__}")
    if tolerance is not None and not tolerance >= 0:
        raise ConversionError(f"the tolerance must be 0 or more, not {tolerance}")
    args, kwargs, signature = as_arguments(args), as_keywords(kwargs), model.interface.signature
    source = as_source(source)
    on_gpu = not reference and gpu_count() > 0
    tf32 = on_gpu and model.options.tf32
    tolerance = default_tolerance(model.interface, model.precision, tf32) if tolerance is None else tolerance
    arguments = signature.flatten(args, kwargs)
    actual = from_model(model, arguments, on_gpu)
    try:
        expected = from_source(source, model.interface, arguments)
    except InputError as error:
        if isinstance(source, Graph):
            raise
        mismatch = OutputReport("result", False, math.inf, math.inf, f"the source's has another structure: {error}")
        return VerifyReport((mismatch,), "gpu" if on_gpu else "reference", tf32, tolerance)
    drawn = (
        on_the_same_draws(imported_like(model, source), arguments, expected, tolerance) if signature.is_random else {}
    )
    expected = [drawn.get(place, each) for place, each in enumerate(expected)]
    outputs = tuple(
        _compared(*each, tolerance) for each in zip(observed_names(signature), actual, expected, strict=True)
    )
    outputs = _but_for_near_ties(model, source, arguments, actual, expected, outputs, tolerance)
    outputs = tuple(dataclasses.replace(x, note=ON_THE_SAME_DRAWS) if i in drawn else x for i, x in enumerate(outputs))
    diagnosis = None
    if locate and not all(output.ok for output in outputs):
        if model.partition is not None and not model.partition.is_whole:
            raise ConversionError("`locate` needs a model that converts whole")
        arrays = list(map(on_host, arguments))
        results = expected[: len(signature.result_ports)]
        diagnosis = diagnose(model, imported_like(model, source), arrays, results, tolerance, on_gpu)
    return VerifyReport(outputs, "gpu" if on_gpu else "reference", tf32, tolerance, diagnosis)


def _but_for_near_ties(
    model: CompiledModel,
    source: Any,
    arguments: Sequence[Any],
    actual: list[Array],
    expected: list[Array],
    outputs: tuple[OutputReport, ...],
    tolerance: float,
) -> tuple[OutputReport, ...]:
    """The source is imported again only if the rows that it gives are much the same."""
    failed = {place: each for place, each in enumerate(outputs) if not each.ok}
    if not any(share_rows(actual[place], expected[place], tolerance) for place in failed):
        return outputs
    try:
        graph = imported_like(model, source)
    except TrtcoreError:
        return outputs
    is_whole = model.partition is None or model.partition.is_whole
    excused = reranked(graph, arguments if is_whole else None, actual, expected, tolerance, failed)
    return tuple(excused.get(place, each) for place, each in enumerate(outputs))


def _compared(name: str, actual: Array, expected: Array, tolerance: float) -> OutputReport:
    if is_all_nan(actual) and is_all_nan(expected):
        problem = "it is all NaN, as the source's is, which shows nothing; look for NaN in the weights and the inputs"
        return OutputReport(name, False, math.inf, math.inf, problem)
    return compare(name, actual, expected, tolerance)
