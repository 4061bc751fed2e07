"""`convert`, `compile` and `evaluate`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore import ops
from trtcore.api.files import is_saved, load_graph
from trtcore.api.model import CompiledModel, model_of
from trtcore.api.verify.checking import check_model, example_in
from trtcore.compiler.calibration import CALIBRATED
from trtcore.compiler.chains import built_for
from trtcore.compiler.preparation import Preparation, check_specialised_shapes
from trtcore.compiler.programs import build_program
from trtcore.errors import ConversionError
from trtcore.ir import Array, DType, Graph, evaluate_graph
from trtcore.ir.trimming import trimmed_outputs
from trtcore.lowering import Progress, check_profile
from trtcore.ops.quantisation import LEVELS
from trtcore.options import BuildOptions
from trtcore.passes import Partition, PartitionReport, extend
from trtcore.passes.pipeline import Precision
from trtcore.passes.precision.half import is_pinned
from trtcore.passes.rewrite.inlining import inline_kernels, inline_segments
from trtcore.runtime.tensors import find_adapter, on_host
from trtcore.sdk import Input, Request
from trtcore.sdk.kernel_targets import importing_for
from trtcore.sdk.plugins import frontend_for
from trtcore.storage.scales import Scales
from trtcore.target import load_tensorrt

PRECISIONS: dict[str, Precision] = {"fp32": DType.FLOAT32, "fp16": DType.FLOAT16, "bf16": DType.BFLOAT16}
PRECISIONS |= {name: name for name in LEVELS}


def convert(
    source: Any, args: Sequence[Any] = (), *, kwargs: Mapping[str, Any] | None = None, dynamic: Any = None
) -> Graph:
    """Import a model into the IR. Unsupported ops become opaque nodes, which `compile` and `evaluate` refuse.

    `args` and `kwargs` hold examples or `Input`s. `dynamic` maps an argument's name or position to `{axis: Dim}`.
    """
    source = as_source(source)
    if isinstance(source, Graph):
        if len(as_arguments(args)) or kwargs or dynamic:
            raise ConversionError("a Graph has its inputs already; give it no examples and no `dynamic`")
        return source
    return frontend_for(source).convert(Request(source, as_arguments(args), as_keywords(kwargs), dynamic))


def compile(
    source: Any,
    args: Sequence[Any] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: Any = None,
    precision: str | None = None,
    calibration: Iterable[Any] | Scales | str | os.PathLike[str] | None = None,
    fallback: bool = False,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
) -> CompiledModel:
    """Build a TensorRT engine from a model or a Graph. This needs no GPU.

    `precision` is "fp32", "fp16", "bf16", "int8", "fp8", "int4", or None for the model's own types; inputs and
    outputs keep theirs. `calibration` is an iterable of calls, or the `scales` of an earlier model, or their file.
    "int8" and "fp8" need it, and whatever would overflow half precision on it stays in float32.
    With `fallback`, what TensorRT cannot run goes outside it; `model.partition` says what.
    `progress` is called with the name of each step, and the part of it that is done if that is known.
    The result is run on the examples, and an `AccuracyWarning` says if it departs from the source.
    """
    options = BuildOptions() if options is None else options
    inside = checked_precision(precision, calibration, options)
    load_tensorrt()  # fail before the import, if it is missing
    report = progress or (lambda step, done: None)

    report("Importing the model", None)
    source = as_source(source)
    with importing_for(options.gpus):
        graph = convert(source, args, kwargs=kwargs, dynamic=dynamic)
    model = model_from(graph, inside, calibration, fallback, options, report)
    if options.check:
        report("Checking the result", None)
        example = example_in(graph.signature, as_arguments(args), as_keywords(kwargs))
        check_model(model, source, graph, example).warn(stacklevel=2)
    return model


def model_from(
    graph: Graph, inside: Precision | None, calibration: Any, fallback: bool, options: BuildOptions, report: Progress
) -> CompiledModel:
    """All of `compile` between the import and the check."""
    for pin in options.keep_fp32:
        if not any(is_pinned(node, pin) for node in graph.body.walk()):
            raise ConversionError(f"keep_fp32 names {pin!r}, which is no op or layer of the model")
    check_specialised_shapes(graph.interface, options)
    report("Optimising the graph", None)
    graph = _extended(graph if options.kernels else inline_kernels(graph), fallback)
    may_have_parts = fallback or any(node.op.finds for node in graph.nodes)
    parts = Partition(graph, fallback=fallback, max_data_size=options.max_data_size) if may_have_parts else None
    summary = None if parts is None else parts.report()
    if parts is not None and summary is not None and not summary.is_whole:
        return model_of(build_program(parts, inside, calibration, options, report))
    return model_of(
        Preparation(graph, inside, calibration, options).build(report, options.specialise),
        summary if fallback else None,
    )


def checked_precision(precision: Any, calibration: Any, options: Any) -> Precision | None:
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        raise ConversionError(f"precision must be None or one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    if not isinstance(options, BuildOptions):
        raise ConversionError(f"options must be a trtcore.BuildOptions, not a {type(options).__name__}")
    if (calibration is not None or options.keep_fp32) and precision in (None, "fp32"):
        raise ConversionError('calibration and keep_fp32 are for the precisions below "fp32"')
    if options.shared_weights and precision in LEVELS:
        if calibration is not None:
            raise ConversionError(f"with shared_weights, {precision!r} rounds only weights, and takes no calibration")
    elif calibration is None and precision in CALIBRATED:
        raise ConversionError(f"the precision {precision!r} needs calibration=: some calls with typical inputs")
    return PRECISIONS.get(precision or "")


def build_model(final: Graph, options: BuildOptions) -> CompiledModel:
    """From a graph that is legal already, exactly as it is."""
    return CompiledModel([built_for(final, options)], final, options, None)


def partition(
    source: Any, args: Sequence[Any] = (), *, kwargs: Mapping[str, Any] | None = None, dynamic: Any = None
) -> PartitionReport:
    """The report that `compile(..., fallback=True)` would give, without building."""
    return Partition(_extended(convert(source, args, kwargs=kwargs, dynamic=dynamic), True)).report()


def _extended(graph: Graph, fallback: bool) -> Graph:
    """What cannot be built is refused before the first pass, so that one error lists it all."""
    graph = inline_segments(graph)
    ops.refuse_opaque_nodes(graph, can_fall_back=fallback, is_imported=True)
    check_profile(graph.interface)
    graph = extend(graph)
    ops.refuse_opaque_nodes(graph, can_fall_back=fallback)
    return graph


def evaluate(graph: Graph, *arrays: Any) -> list[Array]:
    """Run a graph in NumPy: flattened inputs in, flattened outputs out.

    State may be left out, and then has its first values. New values of inputs and state follow the results.
    """
    if not isinstance(graph, Graph):
        raise ConversionError(f"evaluate takes a Graph from trtcore.convert, not a {type(graph).__name__}")
    ops.refuse_opaque_nodes(graph)
    outputs = evaluate_graph(graph, [on_host(each, f"input {i}") for i, each in enumerate(arrays)])
    return trimmed_outputs(graph.signature, outputs)


def imported_like(model: CompiledModel, source: Any) -> Graph:
    """The source, imported with the model's own inputs and ranges."""
    source = as_source(source)
    if isinstance(source, Graph):
        return source
    interface = model.interface
    pairs = zip(interface.signature.argument_ports, interface.possible_inputs, strict=False)
    args, kwargs = interface.signature.unflatten(Input(x.shape, port.dtype) for port, x in pairs)
    graph = convert(source, args, kwargs=kwargs)
    own, new = interface.signature, graph.signature
    if [port.name for port in own.result_ports] == new.numbered_names:  # as earlier releases name all outputs
        graph.signature = new.with_result_names(new.numbered_names)
    return graph


def as_source(source: Any) -> Any:
    """A path as a Path; or, if it is one of trtcore's own files, the graph in it."""
    if not isinstance(source, str | os.PathLike):
        return source
    return load_graph(source) if is_saved(Path(source)) else Path(source)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """A lone tensor is one argument, never a sequence of its rows."""
    if isinstance(args, tuple | list):
        return tuple(args)
    if isinstance(args, Input) or find_adapter(args):
        return (args,)
    raise ConversionError(f"the arguments must be a tuple, not a {type(args).__name__}; keywords go in `kwargs=`")


def as_keywords(kwargs: Any) -> dict[str, Any]:
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise ConversionError(f"kwargs must be a dict, not a {type(kwargs).__name__}")
    return dict(kwargs or {})
