"""From a final graph to a TensorRT plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from trtcore.errors import BuildError, ConversionError
from trtcore.ir import DType, Graph, Interface, bounds
from trtcore.lowering.interruption import Progress, interruptibly
from trtcore.lowering.network import Network
from trtcore.ops.quantisation import LEVELS
from trtcore.options import BuildOptions
from trtcore.target import LIMITS, capabilities, collect_errors, load_tensorrt, tensorrt_logger
from trtcore.target.hardware import refuse_older_gpus
from trtcore.target.messages import collect_build_errors

_CULPRITS_SHOWN = 5


def build_plan(
    graph: Graph,
    options: BuildOptions,
    progress: Progress | None = None,
    timings: bytearray | None = None,
    architectures: Sequence[int] = (),
    channels_last: Sequence[str] = (),
) -> bytes:
    """`timings` is standard TensorRT's timing cache, which the build reads and updates.

    `channels_last` names the inputs and outputs whose second axis is innermost in memory.
    """
    check_profile(graph.interface)
    _check_ranks(graph.interface)
    refuse_older_gpus(graph, architectures)
    build = functools.partial(_build, graph, options, timings, architectures, channels_last)
    return interruptibly(build, progress or (lambda step, done: None))


def _build(
    graph: Graph,
    options: BuildOptions,
    timings: bytearray | None,
    architectures: Sequence[int],
    channels_last: Sequence[str],
    progress: Progress,
) -> bytes:
    """Until the build starts, any logged error is fatal: after a refused setting, TensorRT would build another network.

    In the build itself it also logs each tactic that it skips as an error, so there only a missing plan counts.
    """
    with collect_errors() as errors:
        builder, network = define_network(graph, errors, options.float32_sums, options.tf32)
        _set_formats(network.definition, channels_last)
        config = _configure(builder, graph.interface, options, architectures)
        for name, (_, weights) in network.all_weights.items() if options.refittable else ():
            network.definition.set_weights_name(weights, name)
        timing_cache = None if timings is None else _attach_timing_cache(config, bytes(timings))
        monitor = config.progress_monitor = _monitor(progress)
    plan = None
    if not errors:
        with collect_build_errors() as errors:
            plan = builder.build_serialized_network(network.definition, config)
    if monitor.interruption is not None:
        raise monitor.interruption
    if plan is None:
        message = "\n".join(errors)
        culprits = dict.fromkeys(str(node) for name, node in network.nodes_by_layer_name.items() if name in message)
        pointers = "".join(f"\nIt points to {culprit}" for culprit in list(culprits)[:_CULPRITS_SHOWN])
        raise BuildError(f"TensorRT could not build the engine:\n{message}{pointers}{_quantisation_remedy(graph)}")
    if timings is not None and timing_cache is not None:
        timings[:] = bytes(timing_cache.serialize())
    return bytes(plan)


def _set_formats(definition: Any, channels_last: Sequence[str]) -> None:
    inputs = map(definition.get_input, range(definition.num_inputs))
    for tensor in (*inputs, *map(definition.get_output, range(definition.num_outputs))) if channels_last else ():
        if tensor.name in channels_last:
            tensor.allowed_formats = 1 << int(load_tensorrt().TensorFormat.HWC8)


def _attach_timing_cache(config: Any, stored: bytes) -> Any:
    """One that does not fit, as after a change of driver, gives way to an empty one. None if that fails too."""
    for contents in (stored, b""):
        with collect_errors() as errors:
            cache = config.create_timing_cache(contents)
            if cache is not None and config.set_timing_cache(cache, False) and not errors:
                return cache
    return None


def _quantisation_remedy(graph: Graph) -> str:
    is_quantised = any(getattr(node.op, "format", None) in LEVELS for node in graph.body.walk())
    has_int8_ports = any(value.dtype is DType.INT8 for value in (*graph.inputs, *graph.outputs))
    if capabilities().int8_tensors or not (is_quantised or has_int8_ports):
        return ""
    return "\nThis release takes no int8 input, and builds quantised layers only with a GPU; install TensorRT-RTX 1.6"


def define_network(
    graph: Graph, errors: list[str], float32_sums: bool | None = None, tf32: bool = False
) -> tuple[Any, Network]:
    """The network, and the builder that must outlive it. `float32_sums` is for layers with no accumulation type."""
    trt = load_tensorrt()
    builder = trt.Builder(tensorrt_logger())
    definition = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    network = Network(definition, graph, errors, float32_sums, tf32)
    network.define()
    return builder, network


def check_profile(interface: Interface) -> None:
    """Raise unless the dims make an optimisation profile."""
    if not interface.outputs:
        raise ConversionError("the model returns no tensor, so there is nothing to build")
    for dim, source in interface.dim_sources.items():
        if dim.max is None:
            name = interface.signature.inputs[source.input].name
            raise ConversionError(
                f"axis {source.axis} of input {name!r} has no upper limit, which TensorRT needs; give it one with "
                f"dynamic={{{name!r}: {{{source.axis}: trtcore.Dim({dim.name!r}, max=...)}}}}, or with --input"
            )
    optimum = interface.optimum
    for guard in interface.input_guards:
        if not guard.holds(optimum):
            raise ConversionError(f"the model cannot take the optimum sizes {optimum}: it needs {guard}; set `opt`")


def _check_ranks(interface: Interface) -> None:
    signature = interface.signature
    for port, tensor in zip(signature.inputs + signature.outputs, interface.inputs + interface.outputs, strict=True):
        if tensor.rank > LIMITS.rank:
            raise ConversionError(
                f"{port.name!r} has {tensor.rank} axes, and an engine's inputs and outputs have at most {LIMITS.rank}; "
                "merge some with a reshape. Inside the model, a tensor may have more"
            )


def _configure(builder: Any, interface: Interface, options: BuildOptions, architectures: Sequence[int]) -> Any:
    trt = load_tensorrt()
    config = builder.create_builder_config()
    config.builder_optimization_level = options.optimization_level
    # REQUIRE_USER_ALLOCATION stays off: capture works without it, and with it engines of dynamic shape crash.
    if not options.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if options.gpu_weight_bytes is not None:
        config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING)
    if options.refittable:
        config.set_flag(trt.BuilderFlag.REFIT)
    if capabilities().timing_cache:
        # Or each context would hold the scratch memory of the largest shape.
        config.set_preview_feature(trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)
    elif architectures:
        config.num_compute_capabilities = len(architectures)
        for index, architecture in enumerate(architectures):
            config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{architecture}"), index)
    if options.workspace_bytes is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_bytes)
    if interface.dim_sources:
        profile = builder.create_optimization_profile()
        for port, tensor in zip(interface.signature.inputs, interface.possible_inputs, strict=True):
            if not tensor.is_static:
                lowest, highest = zip(*(map(int, bounds(size)) for size in tensor.shape), strict=True)
                profile.set_shape(port.name, lowest, tensor.shape_at(interface.optimum), highest)
        config.add_optimization_profile(profile)
    return config


def _monitor(progress: Progress) -> Any:
    class Monitor(load_tensorrt().IProgressMonitor):  # type: ignore[misc]
        """TensorRT swallows what its callbacks raise; this keeps it, and cancels the build."""

        def __init__(self) -> None:
            super().__init__()
            self.interruption: BaseException | None = None
            self._step_counts: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, step_count: int) -> None:
            self._step_counts[phase] = max(step_count, 1)
            self.step_complete(phase, -1)

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                progress(phase, (step + 1) / self._step_counts[phase])
            except BaseException as error:
                self.interruption = error
            return self.interruption is None

        def phase_finish(self, phase: str) -> None:
            self._step_counts.pop(phase, None)

    return Monitor()
