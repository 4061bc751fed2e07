"""A launch of a CUDA kernel as a step."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from cuda.bindings import driver

from trtcore.errors import ExecutionError
from trtcore.ir import Size
from trtcore.ir.launches import Launch, at_dims
from trtcore.runtime.gpu import cuda
from trtcore.runtime.steps.step import Shapes, Step
from trtcore.storage import cache
from trtcore.target.architectures import HOPPER
from trtcore.target.nvrtc import compile_cuda, nvrtc_release

_C_TYPES: dict[str, Any] = {
    "buffer": ctypes.c_void_p,
    "null": ctypes.c_void_p,
    "int8": ctypes.c_int8,
    "int16": ctypes.c_int16,
    "int32": ctypes.c_int32,
    "int64": ctypes.c_int64,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
}
_DEFAULT_SHARED_BYTES = 48 << 10  # a kernel has to ask for more
_SUCCESS = driver.CUresult.CUDA_SUCCESS


class Module:
    """Loaded code. Launches with the same code share one."""

    _loaded: ClassVar[weakref.WeakValueDictionary[tuple[int, str | bytes], Module]] = weakref.WeakValueDictionary()

    def __init__(self, launch: Launch, gpu: cuda.Gpu, uses_cache: bool) -> None:
        self.architecture = cuda.architecture(gpu.index)
        launch = launch.on(self.architecture)
        status, self.handle = driver.cuModuleLoadData(_image(launch, self.architecture, uses_cache))
        if status != _SUCCESS:
            raise ExecutionError(f"the {launch.language} code of {launch} does not load on {gpu}: {status.name}")
        gpu.release_with(self, driver.cuModuleUnload, self.handle)

    @classmethod
    def of(cls, launch: Launch, gpu: cuda.Gpu, uses_cache: bool) -> Module:
        key = gpu.index, launch.on(cuda.architecture(gpu.index)).code
        return cls._loaded.get(key) or cls._loaded.setdefault(key, cls(launch, gpu, uses_cache))


class LaunchStep(Step):
    def __init__(self, launch: Launch, module: Module) -> None:
        self._general = self._launch = launch = launch.on(module.architecture)
        self._module = module
        status, self._function = driver.cuModuleGetFunction(module.handle, launch.function.encode())
        if status != _SUCCESS:
            raise ExecutionError(f'the code has no kernel {launch.function!r}; in CUDA C++, declare it extern "C"')
        self._check_parameters()

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        launch: Any = at_dims(self._general, dims)
        for each in launch.arguments:
            if each.kind.startswith("int") and _C_TYPES[each.kind](each.value).value != each.value:
                raise ExecutionError(f"the kernel {launch} takes an {each.kind}, which cannot hold {each.value}")
        if launch.shared_bytes > _DEFAULT_SHARED_BYTES:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            is_allowed = cuda.checked(driver.cuFuncGetAttribute(limit, self._function)) >= launch.shared_bytes
            if not is_allowed and driver.cuFuncSetAttribute(self._function, limit, launch.shared_bytes)[0] != _SUCCESS:
                raise ExecutionError(
                    f"the kernel {launch} needs {launch.shared_bytes} bytes of shared memory, more than this GPU has"
                )
        self._launch = launch
        return 0

    def bind(self, addresses: Sequence[int], scratch: int) -> None:
        arguments: Any = self._launch.arguments
        self._values = [
            _C_TYPES[x.kind](addresses[x.value] + x.offset if x.kind == "buffer" else x.value) for x in arguments
        ]
        self._pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, self._values))

    def enqueue(self, stream: int) -> None:
        launch = self._launch
        if 0 in launch.grid:
            return
        grid, block, parameters = (*launch.grid, 1, 1)[:3], (*launch.block, 1, 1)[:3], ctypes.addressof(self._pointers)
        if launch.overlaps and self._module.architecture >= HOPPER:
            config = _overlapping(grid, block, launch.shared_bytes, stream)
            (status,) = driver.cuLaunchKernelEx(config, self._function, parameters, 0)
        else:
            (status,) = driver.cuLaunchKernel(self._function, *grid, *block, launch.shared_bytes, stream, parameters, 0)
        if status != _SUCCESS:
            raise ExecutionError(
                f"the kernel {launch} failed to launch on a grid of {list(launch.grid)}, "
                f"with blocks of {list(launch.block)}: {status.name}"
            )

    def _check_parameters(self) -> None:
        """The driver would read whatever lies beside an argument that is missing or too small."""
        given, wanted = [ctypes.sizeof(_C_TYPES[each.kind]) for each in self._launch.arguments], list[int]()
        while (found := driver.cuFuncGetParamInfo(self._function, len(wanted)))[0] == _SUCCESS:
            wanted.append(found[2])
        if given != wanted:
            raise ExecutionError(f"the kernel {self._launch} has parameters of {wanted} bytes, and is given {given}")


def _overlapping(grid: Sequence[Size], block: Sequence[int], shared_bytes: Size, stream: int) -> Any:
    """The settings of a programmatic dependent launch."""
    config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.sharedMemBytes, config.hStream, config.attrs, config.numAttrs = shared_bytes, stream, [attribute], 1
    return config


def _image(launch: Launch, architecture: int, uses_cache: bool) -> bytes:
    if isinstance(launch.code, bytes):
        return launch.code
    if launch.language == "ptx":
        return launch.code.encode() + b"\0"
    if not uses_cache:
        return compile_cuda(launch.code, architecture)
    key = cache.key_of("cubin", nvrtc_release(), str(architecture), launch.code)
    if (cubin := cache.fetch(key)) is None:
        cache.store(key, cubin := compile_cuda(launch.code, architecture))
    return cubin
