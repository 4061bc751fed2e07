"""`convert`, `compile` and `evaluate`."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtcore import ops
from trtcore.api.calibration import flat_batches
from trtcore.errors import ConversionError
from trtcore.ir import Array, DType, Graph, evaluate_graph
from trtcore.lowering import BuildOptions, Progress, build_plan, check_profile
from trtcore.passes import Partition, PartitionReport, extend, finish, prepare_for_lowering, refuse_unbuildable
from trtcore.passes.precision import is_pinned
from trtcore.runtime import CompiledModel, Plan
from trtcore.runtime.tensors import adapter_for, find_adapter
from trtcore.sdk import Input, Request
from trtcore.sdk.plugins import frontend_for
from trtcore.target import load_tensorrt, tensorrt_release

PRECISIONS = {"fp32": DType.FLOAT32, "fp16": DType.FLOAT16, "bf16": DType.BFLOAT16}


def convert(
    source: Any, args: Sequence[Any] = (), *, kwargs: Mapping[str, Any] | None = None, dynamic: Any = None
) -> Graph:
    """Import a model into the IR. Unsupported ops become opaque nodes, which `compile` and `evaluate` refuse.

    `args` and `kwargs` hold examples or `Input`s. `dynamic` maps an argument's name or position to `{axis: Dim}`.
    """
    if isinstance(source, Graph):
        if len(as_arguments(args)) or kwargs or dynamic:
            raise ConversionError("a Graph has its inputs already; give it no examples and no `dynamic`")
        return source
    source = as_source(source)
    return frontend_for(source).convert(Request(source, as_arguments(args), as_keywords(kwargs), dynamic))


def compile(
    source: Any,
    args: Sequence[Any] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: Any = None,
    precision: str | None = None,
    calibration: Iterable[Any] | None = None,
    fallback: bool = False,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
) -> CompiledModel:
    """Build a TensorRT engine from a model or a Graph. This needs no GPU.

    `precision` is "fp32", "fp16", "bf16", or None for the model's own types; inputs and outputs keep theirs.
    With `calibration`, an iterable of calls, whatever would overflow half precision on them stays in float32.
    With `fallback`, what TensorRT cannot run goes outside it; `model.partition` says what.
    `progress` is called with the name of each step, and the part of it that is done if that is known.
    """
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        raise ConversionError(f"precision must be None or one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    options = BuildOptions() if options is None else options
    if not isinstance(options, BuildOptions):
        raise ConversionError(f"options must be a trtcore.BuildOptions, not a {type(options).__name__}")
    load_tensorrt()  # fail before the import, if it is missing
    dtype = PRECISIONS.get(precision or "")
    if (calibration is not None or options.keep_fp32) and not (dtype and dtype.is_half):
        raise ConversionError('calibration and keep_fp32 are for the precisions "fp16" and "bf16"')
    report = progress or (lambda step, done: None)

    report("Importing the model", None)
    graph = convert(source, args, kwargs=kwargs, dynamic=dynamic)
    for pin in options.keep_fp32:
        if not any(is_pinned(node, pin) for node in graph.body.walk()):
            raise ConversionError(f"keep_fp32 names {pin!r}, which is no op or layer of the model")
    parts = _partition(graph) if fallback else None
    summary = None if parts is None else parts.report()
    report("Optimising the graph", None)
    if parts is None or (summary and summary.is_whole):
        refuse_unbuildable(graph)
        check_profile(graph.interface)
        batches = None if calibration is None else flat_batches(graph.interface, calibration)
        graph = prepare_for_lowering(graph, dtype, tf32=options.tf32, pins=options.keep_fp32, calibration=batches)
        engines = [graph]
    elif calibration is not None:
        raise ConversionError("calibration needs a model that converts whole; pin layers with keep_fp32 instead")
    else:
        graph, engines = parts.assemble(
            functools.partial(finish, precision=dtype, tf32=options.tf32, pins=options.keep_fp32)
        )
    report("Building the engine", None)
    return CompiledModel([_plan(each, options, report) for each in engines], graph, options, dtype, summary)


def build_model(final: Graph, options: BuildOptions) -> CompiledModel:
    """From a graph that is legal already, exactly as it is."""
    return CompiledModel([_plan(final, options, None)], final, options, None)


def _plan(graph: Graph, options: BuildOptions, progress: Progress | None) -> Plan:
    return Plan(build_plan(graph, options, progress), graph.interface, tensorrt_release(), _branches_on_data(graph))


def partition(
    source: Any, args: Sequence[Any] = (), *, kwargs: Mapping[str, Any] | None = None, dynamic: Any = None
) -> PartitionReport:
    """The report that `compile(..., fallback=True)` would give, without building."""
    return _partition(convert(source, args, kwargs=kwargs, dynamic=dynamic)).report()


def _partition(graph: Graph) -> Partition:
    ops.refuse_opaque_nodes(graph, can_fall_back=True)
    check_profile(graph.interface)
    graph = extend(graph)
    ops.refuse_opaque_nodes(graph, can_fall_back=True)
    return Partition(graph)


def evaluate(graph: Graph, *arrays: Any) -> list[Array]:
    """Run a graph in NumPy: flattened inputs in, flattened outputs out.

    State may be left out, and then has its first values. New values of inputs and state follow the results.
    """
    if not isinstance(graph, Graph):
        raise ConversionError(f"evaluate takes a Graph from trtcore.convert, not a {type(graph).__name__}")
    ops.refuse_opaque_nodes(graph)
    return evaluate_graph(graph, [adapter_for(each, f"input {i}").to_numpy(each) for i, each in enumerate(arrays)])


def as_source(source: Any) -> Any:
    return Path(source) if isinstance(source, str | os.PathLike) else source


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


def _branches_on_data(graph: Graph) -> bool:
    found = (node.op for node in graph.body.walk())
    return any(isinstance(op, ops.If) or (isinstance(op, ops.Loop) and op.trips is None) for op in found)
