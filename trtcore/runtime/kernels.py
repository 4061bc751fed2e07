"""What only TensorRT-RTX has: kernels that are compiled on the GPU's host, and kept from process to process."""

from __future__ import annotations

from typing import Any

from trtcore.runtime import cache, cuda
from trtcore.runtime.plan import Plan
from trtcore.target import collect_errors, load_tensorrt


class KernelCache:
    """It must outlive the runtime configuration."""

    def __init__(self, config: Any, plan: Plan, gpu: cuda.Gpu, persists: bool) -> None:
        self._key = (
            cache.key_of("kernels", plan.tensorrt_release, str(gpu), plan.data)
            if persists and cache.size_limit()
            else None
        )
        stored = None if self._key is None else cache.fetch(self._key)
        self._kernels = config.create_runtime_cache()
        self._stored_size = len(stored or b"")
        if stored is not None:
            with collect_errors():  # what another driver compiled is ignored
                self._kernels.deserialize(stored)
        config.set_runtime_cache(self._kernels)
        # The kernels that it would compile for each shape of a dynamic engine are sometimes wrong.
        strategies = load_tensorrt().DynamicShapesKernelSpecializationStrategy
        is_dynamic = bool(plan.interface.dim_sources)
        config.dynamic_shapes_kernel_specialization_strategy = strategies.NONE if is_dynamic else strategies.EAGER

    def persist(self) -> None:
        if self._key is not None and len(data := bytes(self._kernels.serialize() or b"")) > self._stored_size:
            cache.store(self._key, data)
            self._stored_size = len(data)

    @staticmethod
    def allows_capture(context: Any, stream: int) -> bool:
        return bool(context.is_stream_capturable(stream))
