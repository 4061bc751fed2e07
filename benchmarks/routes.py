"""Each way of running a model. A route is made once, and has one or more ways to be called."""

import copy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorrt_rtx as trt
import torch
from torch import Tensor, nn

import trtcore

# "default" is how the route's manual calls it, "replay" its fastest way on fixed buffers, and "tensors" its fastest
# way that takes any tensors and gives new ones.
Calls = dict[str, Callable[[], Any]]

_LOGGER = trt.Logger(trt.Logger.ERROR)


def calls_of(model: trtcore.CompiledModel, inputs: Sequence[Tensor]) -> Calls:
    return {"default": lambda: model(*inputs), "replay": model.bind(*inputs)}


def eager(module: nn.Module, inputs: Sequence[Tensor]) -> Calls:
    return {"default": lambda: module(*inputs)}


def inductor(module: nn.Module, inputs: Sequence[Tensor], mode: str) -> Calls:
    """With frozen weights, and channels last. Its results are overwritten by the next call unless they are cloned.

    It copies its inputs at each call. Marked as static they would be frozen too, and the whole model with them.
    """
    is_volume = inputs[0].dim() == 5
    module = copy.deepcopy(module).to(memory_format=torch.channels_last_3d if is_volume else torch.channels_last)
    is_image = inputs[0].dim() == 4
    inputs = [x.contiguous(memory_format=torch.channels_last) if is_image and x.dim() == 4 else x for x in inputs]
    torch._inductor.config.freezing = True
    compiled = torch.compile(module, mode=mode, dynamic=False)
    compiled(*map(torch.ones_like, inputs))  # so that a result which ignores its inputs is found wrong

    def replay() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*inputs)

    return {"default": replay, "tensors": lambda: with_copies(replay, (), ())}


def with_copies(replay: Callable[[], Any], fixed: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    for buffer, x in zip(fixed, inputs, strict=True):
        buffer.copy_(x)
    results = replay()
    return [each.clone() for each in ([results] if isinstance(results, Tensor) else results)]


def torch_tensorrt(module: nn.Module, inputs: Sequence[Tensor]) -> Calls:
    sys.modules["tensorrt.plugin"] = None  # TensorRT-RTX has no such module, and the import fails without this
    import torch_tensorrt

    compiled = torch_tensorrt.dynamo.compile(
        torch.export.export(module, tuple(inputs)), inputs=list(inputs), use_explicit_typing=True
    )

    def graphed() -> Any:
        torch_tensorrt.runtime.set_cudagraphs_mode(True)
        return compiled(*inputs)

    def plain() -> Any:
        torch_tensorrt.runtime.set_cudagraphs_mode(False)
        return compiled(*inputs)

    return {"default": plain, "replay": graphed, "tensors": graphed}


def export_onnx(module: nn.Module, inputs: Sequence[Tensor], path: Path, opset: int, **settings: Any) -> Path:
    torch.onnx.export(module, tuple(inputs), path, opset_version=opset, dynamo=True, verbose=False, **settings)
    return path


def parsed_plan(path: Path, ranges: Sequence[tuple[Sequence[int], ...]] = ()) -> bytes:
    """`ranges` has the smallest, optimum and largest shape of each dynamic input."""
    builder = trt.Builder(_LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, config = trt.OnnxParser(network, _LOGGER), builder.create_builder_config()
    if not parser.parse_from_file(str(path)):
        raise RuntimeError(f"the parser refused it: {parser.get_error(0)}")
    if ranges:
        profile = builder.create_optimization_profile()
        for index, shapes in enumerate(ranges):
            profile.set_shape(network.get_input(index).name, *shapes)
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError("TensorRT could not build it")
    return bytes(plan)


class ParserEngine:
    """Bound once to its buffers, so that a call is the enqueue and nothing else."""

    def __init__(self, plan: bytes, inputs: Sequence[Tensor], kernels: bytes = b"") -> None:
        self._runtime = trt.Runtime(_LOGGER)
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._config = config = engine.create_runtime_config()
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self.kernels = config.create_runtime_cache()
        if kernels:
            self.kernels.deserialize(kernels)
        config.set_runtime_cache(self.kernels)
        self._context = engine.create_execution_context(config)
        if self._context is None:
            raise RuntimeError("TensorRT could not compile its kernels")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._given, self._inputs = inputs, [x.clone() for x in inputs]
        for name, x in zip(names, inputs, strict=False):
            self._context.set_input_shape(name, tuple(x.shape))
        shapes = (tuple(self._context.get_tensor_shape(name)) for name in names[len(inputs) :])
        self._outputs = [torch.empty(shape, dtype=torch.half, device="cuda") for shape in shapes]
        for name, buffer in zip(names, (*self._inputs, *self._outputs), strict=True):
            self._context.set_tensor_address(name, buffer.data_ptr())
        self._stream = torch.cuda.current_stream().cuda_stream
        self._graph: torch.cuda.CUDAGraph | None = None

    def calls(self) -> Calls:
        return {
            "default": self._enqueue,
            "replay": self._replay,
            "tensors": lambda: with_copies(self._replay, self._inputs, self._given),
        }

    def _enqueue(self) -> list[Tensor]:
        if not self._context.execute_async_v3(self._stream):
            raise RuntimeError("the parser's engine failed to launch")
        return self._outputs

    def _replay(self) -> list[Tensor]:
        if self._graph is None:
            self._enqueue()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
                self._enqueue()
        self._graph.replay()
        return self._outputs

    def __del__(self) -> None:
        self._graph = self._context = self._config = self.kernels = self._engine = None  # in this order


def with_input_shape(source: Path, shape: Sequence[int], path: Path) -> Path:
    """A copy of an ONNX model in which the input is static."""
    import onnx

    model = onnx.load(source)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dim.dim_value = size
    onnx.save(model, path)
    return path
