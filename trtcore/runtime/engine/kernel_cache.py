"""What only TensorRT-RTX has: kernels that are compiled on the GPU's host, and kept from process to process.

TensorRT leaks about three times their size whenever it reads or writes them. So they are written only after a new
shape has run, and a dropped engine leaves them to the next engine of its plan.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from trtcore.runtime.gpu import cuda
from trtcore.storage import cache
from trtcore.storage.plan import Plan
from trtcore.target import Workaround, collect_errors, load_tensorrt

_MOST_SHAPES_REMEMBERED = 4096
_MOST_IDLE = 16


@dataclass(eq=False)
class _Kernels:
    key: str | None
    gpu: cuda.Gpu
    compiled: Any
    stored_size: int
    may_have_grown: bool = True
    shapes: set[Hashable] = field(default_factory=set)


_idle: deque[_Kernels] = deque(maxlen=_MOST_IDLE)
weakref.finalize(_Kernels, _idle.clear)  # at exit: after all engines, and while CUDA is still there


class KernelCache:
    """It must outlive the runtime configuration, and then be released."""

    def __init__(self, config: Any, plan: Plan, gpu: cuda.Gpu, persists: bool) -> None:
        key = (
            cache.key_of("kernels", plan.tensorrt_release, str(gpu), plan.data)
            if persists and cache.size_limit()
            else None
        )
        self._kernels = _take_idle(key, gpu) or _read(key, gpu, config)
        self.attach(config, plan)

    def attach(self, config: Any, plan: Plan) -> None:
        config.set_runtime_cache(self._kernels.compiled)
        # The kernels that it would compile for each shape of a dynamic engine are sometimes wrong.
        strategies = load_tensorrt().DynamicShapesKernelSpecializationStrategy
        is_unsafe = plan.interface.dim_sources and Workaround.SHAPE_KERNELS.is_needed
        config.dynamic_shapes_kernel_specialization_strategy = strategies.NONE if is_unsafe else strategies.EAGER

    def note_run(self, shapes: Hashable) -> None:
        """Kernels go to disk after 1, 2, 4, ... shapes."""
        kernels = self._kernels
        if len(kernels.shapes) < _MOST_SHAPES_REMEMBERED and shapes not in kernels.shapes:
            kernels.shapes.add(shapes)
            kernels.may_have_grown = True
            if len(kernels.shapes).bit_count() == 1:
                self.persist()

    def persist(self) -> None:
        kernels = self._kernels
        if kernels.key is not None and kernels.may_have_grown:
            kernels.may_have_grown = False
            if len(data := bytes(kernels.compiled.serialize() or b"")) > kernels.stored_size:
                cache.store(kernels.key, data)
                kernels.stored_size = len(data)

    def release(self) -> None:
        if self._kernels.key is not None:
            _idle.append(self._kernels)

    @staticmethod
    def allows_capture(context: Any, stream: int) -> bool:
        return bool(context.is_stream_capturable(stream))


def forget_idle_kernels() -> None:
    _idle.clear()


def _take_idle(key: str | None, gpu: cuda.Gpu) -> _Kernels | None:
    """Two models never share them, as TensorRT does not promise that two threads can."""
    for kernels in _idle.copy():
        if kernels.key == key and kernels.gpu is gpu:
            with contextlib.suppress(ValueError, IndexError):  # another thread was first
                _idle.remove(kernels)
                return kernels
    return None


def _read(key: str | None, gpu: cuda.Gpu, config: Any) -> _Kernels:
    stored = None if key is None else cache.fetch(key)
    compiled = config.create_runtime_cache()
    if stored is not None:
        with collect_errors():  # what another driver compiled is ignored
            compiled.deserialize(stored)
    return _Kernels(key, gpu, compiled, len(stored or b""))
