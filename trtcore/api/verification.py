"""`verify`: a compiled model against its source."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.api.comparison import OutputReport, compare
from trtcore.api.conversion import as_arguments, as_keywords, as_source, imported_like
from trtcore.api.diagnosis import Diagnosis, diagnose
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Array, DType, Graph, evaluate_graph
from trtcore.runtime import CompiledModel, gpu_count
from trtcore.runtime.tensors import adapter_for, on_host, result_arrays
from trtcore.sdk.plugins import frontend_for

_FLOAT32_TOLERANCE = 1e-3
_TF32_TOLERANCE = 5e-3
_HALF_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_QUANTISED_TOLERANCES = {"int8": 0.1, "fp8": 0.15, "int4": 0.25}


@dataclass(frozen=True)
class VerifyReport:
    outputs: tuple[OutputReport, ...]
    ran_on: str  # "gpu" or "reference"
    tf32: bool  # whether float32 products could be rounded to TF32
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
    No argument or state is changed; a model's state is taken as it was at conversion.
    If they differ, `locate` finds the stage and the layer at fault, which can take a dozen builds.
    """
    if not isinstance(model, CompiledModel):
        raise ConversionError(f"verify takes a compiled model first, not a {type(model).__name__}")
    if tolerance is not None and not tolerance >= 0:
        raise ConversionError(f"the tolerance must be 0 or more, not {tolerance}")
    args, kwargs, signature = as_arguments(args), as_keywords(kwargs), model.interface.signature
    source = as_source(source)
    on_gpu = not reference and gpu_count() > 0
    tf32 = on_gpu and model.options.tf32
    tolerance = _default_tolerance(model, tf32) if tolerance is None else tolerance
    arguments, fresh = signature.flatten(args, kwargs), model.with_fresh_state()
    written = [index for index in signature.updates if index < len(arguments)]

    def observed(run: Callable[[Any, Any], Any]) -> list[Array]:
        """The results, then what became of copies of the arguments that are changed in place."""
        leaves = [adapter_for(x, "an input").copy(x) if i in written else x for i, x in enumerate(arguments)]
        results = result_arrays(model.interface, run(*(signature.unflatten(leaves) if written else (args, kwargs))))
        return results + [on_host(leaves[i]) for i in written]

    actual = observed(lambda args, kwargs: (fresh if on_gpu else fresh.reference)(*args, **kwargs))
    if isinstance(source, Graph):
        flat = evaluate_graph(source, list(map(on_host, arguments)))
        count = len(signature.result_ports)
        expected = flat[:count] + [flat[count + signature.updates.index(index)] for index in written]
    else:
        try:
            expected = observed(functools.partial(frontend_for(source).run, source))
        except InputError as error:
            mismatch = OutputReport("result", False, math.inf, math.inf, f"the source's has another structure: {error}")
            return VerifyReport((mismatch,), "gpu" if on_gpu else "reference", tf32, tolerance)
    pairs = zip([*signature.result_ports, *(signature.inputs[i] for i in written)], actual, expected, strict=True)
    outputs = tuple(compare(port.name, got, wanted, tolerance) for port, got, wanted in pairs)
    diagnosis = None
    if locate and not all(output.ok for output in outputs):
        if model.partition is not None and not model.partition.is_whole:
            raise ConversionError("`locate` needs a model that converts whole")
        arrays = list(map(on_host, arguments))
        results = expected[: len(signature.result_ports)]
        diagnosis = diagnose(model, imported_like(model, source), arrays, results, tolerance, on_gpu)
    return VerifyReport(outputs, "gpu" if on_gpu else "reference", tf32, tolerance, diagnosis)


def _default_tolerance(model: CompiledModel, tf32: bool) -> float:
    interface = model.interface
    dtypes = {model.precision, *(tensor.dtype for tensor in (*interface.inputs, *interface.outputs))}
    halves = (tolerance for dtype, tolerance in _HALF_TOLERANCES.items() if dtype in dtypes)
    return max(
        _TF32_TOLERANCE if tf32 else _FLOAT32_TOLERANCE, _QUANTISED_TOLERANCES.get(model.precision or "", 0), *halves
    )
