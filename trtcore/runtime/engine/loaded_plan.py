"""TensorRT's objects for one plan on one GPU."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from trtcore.errors import ExecutionError
from trtcore.runtime.engine.kernel_cache import KernelCache
from trtcore.runtime.gpu import cuda
from trtcore.storage.entries import ALIGNMENT
from trtcore.storage.plan import Plan
from trtcore.target import capabilities, collect_errors, load_tensorrt, tensorrt_logger, tensorrt_release
from trtcore.target.architectures import listed
from trtcore.target.hardware import misfit
from trtcore.target.library import way_to

_WITH_ITS_GRAPH = "A model that is saved with its graph is rebuilt by itself"


class LoadedPlan:
    """Makes execution contexts, which share their compiled kernels. It must outlive them."""

    def __init__(self, plan: Plan, gpu: cuda.Gpu, keeps_kernels: bool = False, host: LoadedPlan | None = None) -> None:
        """With a `host`, its compiled kernels join that engine's. The two must never compile at the same time."""
        if plan.tensorrt_release != tensorrt_release():
            raise ExecutionError(
                f"the plan was built by {plan.tensorrt_release} and cannot run on {tensorrt_release()}; "
                f"{way_to(plan.tensorrt_release)}, or convert the source again. {_WITH_ITS_GRAPH}"
            )
        if (architecture := cuda.architecture(gpu.index)) < plan.oldest_architecture:
            raise ExecutionError(f"{misfit(architecture, plan.oldest_architecture)}; convert it in another precision")
        plan.check_readable()
        self.plan, self.gpu = plan, gpu
        self.signature = plan.interface.signature
        self._objects: dict[str, Any] = {"host": host}
        gpu.release_with(self, _release_newest_first, self._objects)
        with gpu, cuda.beside_captures():
            self._deserialise(plan)
            if plan.gpu_weight_bytes is not None and (streamable := self.engine.streamable_weights_size):
                self.engine.weight_streaming_budget_v2 = min(plan.gpu_weight_bytes, streamable)
            self._configure(plan, keeps_kernels, host)
        # TensorRT's figure for one shape can be absurd if the engine branches, and may leave out streamed weights.
        is_fixed = plan.branches_on_data or plan.gpu_weight_bytes is not None
        self.fixed_scratch_size: int | None = self.engine.device_memory_size_v2 if is_fixed else None

    @property
    def engine(self) -> Any:
        return self._objects["engine"]

    def create_context(self) -> Any:
        with collect_errors() as errors:
            context = self.engine.create_execution_context(self._objects["config"])
        if context is None or errors:
            raise ExecutionError(f"TensorRT cannot compile the engine's kernels for {self.gpu}:\n" + "\n".join(errors))
        return context

    def allows_capture(self, context: Any, stream: int) -> bool:
        if self.plan.gpu_weight_bytes is not None:  # the copies take far longer than the launches
            return False
        return not capabilities().runtime_cache or KernelCache.allows_capture(context, stream)

    def note_run(self, shapes: Hashable) -> None:
        if "kernels" in self._objects:
            self._objects["kernels"].note_run(shapes)

    def _deserialise(self, plan: Plan) -> None:
        with collect_errors() as errors:
            runtime = self._objects["runtime"] = load_tensorrt().Runtime(tensorrt_logger())
            engine = self._objects["engine"] = runtime.deserialize_cuda_engine(_aligned(plan.data))
        if engine is None or errors:
            if any("compute capability 9.0" in error for error in errors):
                errors.append("TensorRT-RTX 1.6 is the last release that runs on an H100 or H200.")
            if not plan.is_built_for(cuda.architecture(self.gpu.index)):
                errors.append(
                    f"It was built for {listed(plan.architectures)}; see BuildOptions.gpus. {_WITH_ITS_GRAPH}."
                )
            raise ExecutionError(f"{tensorrt_release()} cannot load the plan on {self.gpu}:\n" + "\n".join(errors))

    def _configure(self, plan: Plan, keeps_kernels: bool, host: LoadedPlan | None) -> None:
        trt, config = load_tensorrt(), self.engine.create_runtime_config()
        if capabilities().runtime_cache and host is not None:
            host._objects["kernels"].attach(config, plan)
        elif capabilities().runtime_cache:
            self._objects["kernels"] = KernelCache(config, plan, self.gpu, keeps_kernels)
        self._objects["config"] = config
        config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)


def _aligned(data: bytes | memoryview) -> bytes | memoryview:
    """TensorRT does not say that it takes a plan at any address, and files of formats 1 and 2 align nothing."""
    is_aligned = isinstance(data, bytes) or not np.frombuffer(data, np.uint8).ctypes.data % ALIGNMENT
    return data if is_aligned else bytes(data)


def _release_newest_first(objects: dict[str, Any]) -> None:
    if "kernels" in objects:
        objects["kernels"].persist()
        objects.pop("config", None)
        objects["kernels"].release()
    while objects:
        objects.popitem()
