"""`verify`: a compiled model against its source."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.api.comparison import OutputReport, compare
from trtcore.api.conversion import as_arguments, as_keywords, as_source, convert
from trtcore.api.diagnosis import Diagnosis, diagnose
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Array, Dim, DType, Graph, Size, bounds, evaluate_graph, resolve
from trtcore.runtime import CompiledModel, gpu_count
from trtcore.runtime.tensors import adapter_for, find_adapter
from trtcore.sdk import Input
from trtcore.sdk.plugins import frontend_for

_FLOAT32_TOLERANCE = 1e-3
_TF32_TOLERANCE = 5e-3
_HALF_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}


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
    on_gpu = not reference and gpu_count() > 0
    tf32 = on_gpu and model.options.tf32
    tolerance = _default_tolerance(model, tf32) if tolerance is None else tolerance
    arguments, fresh = signature.flatten(args, kwargs), model.with_fresh_state()
    written = [index for index in signature.updates if index < len(arguments)]

    def observed(run: Callable[[Any, Any], Any]) -> list[Array]:
        """The results, then what became of copies of the arguments that are changed in place."""
        leaves = [adapter_for(x, "an input").copy(x) if i in written else x for i, x in enumerate(arguments)]
        results = _flat_arrays(model, run(*(signature.unflatten(leaves) if written else (args, kwargs))))
        return results + [adapter_for(leaves[i], "an input").to_numpy(leaves[i]) for i in written]

    actual = observed(lambda args, kwargs: (fresh if on_gpu else fresh.reference)(*args, **kwargs))
    if isinstance(source, Graph):
        flat = evaluate_graph(source, [adapter_for(each, "an input").to_numpy(each) for each in arguments])
        count = len(signature.result_ports)
        expected = flat[:count] + [flat[count + signature.updates.index(index)] for index in written]
    else:
        try:
            expected = observed(functools.partial(frontend_for(as_source(source)).run, as_source(source)))
        except InputError as error:
            mismatch = OutputReport("result", False, math.inf, math.inf, f"the source's has another structure: {error}")
            return VerifyReport((mismatch,), "gpu" if on_gpu else "reference", tf32, tolerance)
    pairs = zip([*signature.result_ports, *(signature.inputs[i] for i in written)], actual, expected, strict=True)
    outputs = tuple(compare(port.name, got, wanted, tolerance) for port, got, wanted in pairs)
    diagnosis = None
    if locate and not all(output.ok for output in outputs):
        arrays = [adapter_for(each, "an input").to_numpy(each) for each in arguments]
        results = expected[: len(signature.result_ports)]
        diagnosis = diagnose(model, _imported_again(model, source), arrays, results, tolerance, on_gpu)
    return VerifyReport(outputs, "gpu" if on_gpu else "reference", tf32, tolerance, diagnosis)


def _imported_again(model: CompiledModel, source: Any) -> Graph:
    if model.partition is not None and not model.partition.is_whole:
        raise ConversionError("`locate` needs a model that converts whole")
    if isinstance(source, Graph):
        return source
    interface = model.interface
    ranges = {dim.size: dim for dim in interface.dim_sources}

    def as_dim(size: Size) -> int | Dim:
        if isinstance(size, int) or size in ranges:
            return size if isinstance(size, int) else ranges[size]
        low, high = map(int, bounds(size))
        return Dim(str(size), low, resolve(size, interface.optimum), high)

    pairs = zip(interface.signature.argument_ports, interface.inputs, strict=False)
    args, kwargs = interface.signature.unflatten(Input(map(as_dim, x.shape), port.dtype) for port, x in pairs)
    return convert(source, args, kwargs=kwargs)


def _flat_arrays(model: CompiledModel, result: Any) -> list[Array]:
    leaves: list[Any] = []
    model.interface.signature.result.flatten(result, "the result", leaves)
    return [adapter.to_numpy(leaf) if (adapter := find_adapter(leaf)) else np.asarray(leaf) for leaf in leaves]


def _default_tolerance(model: CompiledModel, tf32: bool) -> float:
    interface = model.interface
    dtypes = {model.precision, *(tensor.dtype for tensor in (*interface.inputs, *interface.outputs))}
    return max(
        [_TF32_TOLERANCE if tf32 else _FLOAT32_TOLERANCE, *(_HALF_TOLERANCES.get(each, 0) for each in dtypes if each)]
    )
