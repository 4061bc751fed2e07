"""From the user's calibration data to scales."""

from __future__ import annotations

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from trtcore.compiler.chains import built_for
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Array, Graph, Interface, Value
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import Precision, prepare_for_lowering
from trtcore.passes.precision.quantise import quantised_values
from trtcore.passes.precision.ranges import Runner, value_names
from trtcore.passes.precision.sensitivity import LIMITS, sensitive_values
from trtcore.runtime.dispatch import Dispatcher
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors, find_adapter
from trtcore.storage.chain import Chain
from trtcore.storage.scales import Scales

CALIBRATED = ("int8", "fp8")  # the precisions that round activations


@dataclasses.dataclass(frozen=True)
class RecordedCalls:
    """The flat inputs that an engine of a program got on the user's data. They may hold NaN, as inner values do."""

    batches: list[list[Array]]


def scales_for(graph: Graph, calibration: Any, precision: Precision | None, options: BuildOptions) -> Scales:
    """Measured, on the GPU if there is one; or else the given ones, once they are seen to belong to this graph."""
    quantised = quantised_values(graph) if precision in CALIBRATED else []
    if isinstance(calibration, str | os.PathLike):
        calibration = Scales.load(calibration)
    if isinstance(calibration, RecordedCalls):
        return _measured(graph, iter(calibration.batches), quantised, str(precision), options)
    if not isinstance(calibration, Scales):
        return _measured(graph, flat_batches(graph.interface, calibration), quantised, str(precision), options)
    names = value_names(graph)
    if strangers := calibration.largest.keys() ^ set(names.values()):
        raise ConversionError(
            "the scales belong to another model, or to another precision of one with halves: "
            f"only one of the two has {min(strangers)!r}; calibrate again"
        )
    for name in (names[value] for value in quantised):
        if calibration.largest[name] and name not in calibration.cut_offs:
            raise ConversionError(
                f"the scales have no cut-off for {name!r}; calibrate with the precision {precision!r}"
            )
    return calibration


def _measured(
    graph: Graph, batches: Iterator[list[Array]], quantised: list[Value], format: str, options: BuildOptions
) -> Scales:
    first = [array.copy() for array in next(batches)]  # a loader may use its buffers again
    scales = Scales.of(
        graph,
        itertools.chain([first], batches),
        quantised,
        lambda histogram: histogram.cut_off(options.calibration_method, options.calibration_percentile),
        _on_the_gpu if cuda.gpu_count() else None,
    )
    if not (quantised and options.spare_sensitive):
        return scales
    names = value_names(graph)
    spared = [names[x] for x in sensitive_values(graph, format, scales.cut_offs_in(graph), options.keep_fp32, first)]
    if spared:
        warnings.warn(
            f"{len(spared)} of {len(quantised)} values are spared from {format}, since rounding any one of them moves "
            f"an output by over {LIMITS[format]:.1%}; model.scales.spared names them",
            stacklevel=6,
        )
    return dataclasses.replace(scales, spared=tuple(spared))


def _on_the_gpu(probe: Graph) -> Runner:
    options = BuildOptions(cuda_graphs=False, cache=False)
    dispatcher = Dispatcher(Chain.of(built_for(prepare_for_lowering(probe), options)), options)
    return lambda *arrays: dispatcher.on_tensors(None, arrays)


def flat_batches(interface: Interface, calibration: Any) -> Iterator[list[Array]]:
    """Each item is a tuple of arguments, a dict of keywords, or one tensor."""
    if not isinstance(calibration, Iterable) or isinstance(calibration, Mapping) or find_adapter(calibration):
        raise ConversionError(
            f"calibration must be a list or other iterable of calls, not a {type(calibration).__name__}"
        )
    signature, number = interface.signature, -1
    for number, call in enumerate(calibration):
        args, kwargs = (
            ((), call) if isinstance(call, Mapping) else (call if isinstance(call, tuple | list) else [call], {})
        )
        try:
            given = CallTensors(interface, [*signature.flatten(args, kwargs), *signature.state])
            interface.bind_dims(given.shapes)
        except InputError as error:
            raise ConversionError(f"calibration batch {number} does not fit: {error}") from None
        arrays = given.to_numpy()
        for port, array in zip(signature.inputs, arrays, strict=True):
            if port.dtype.is_float and np.isnan(array).any():
                raise ConversionError(f"calibration batch {number} has NaN in input {port.name!r}")
        yield arrays
    if number < 0:
        raise ConversionError("the calibration data is empty; if it is an iterator, it may be used up")
