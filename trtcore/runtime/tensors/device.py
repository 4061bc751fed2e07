"""GPU tensors of trtcore's own, for code that binds models with no framework."""

from __future__ import annotations

import functools
import math

import numpy as np

from trtcore.ir import Array, DType
from trtcore.runtime.gpu import cuda
from trtcore.sdk import TensorAdapter, TensorInfo


@functools.cache
def stream_of(gpu: int) -> cuda.Stream:
    """The stream on which all work on that GPU's arrays is queued."""
    return cuda.Stream(cuda.gpu(gpu))


class DeviceArray:
    """A dense array, somewhere in a block of memory that it keeps alive. As a dataclass, it would pass for a record."""

    def __init__(self, memory: cuda.Memory, address: int, shape: tuple[int, ...], dtype: DType, gpu: int) -> None:
        self.memory, self.address, self.shape, self.dtype, self.gpu = memory, address, shape, dtype, gpu

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: DType, gpu: int) -> DeviceArray:
        memory = cuda.Memory(cuda.gpu(gpu), math.prod(shape) * dtype.itemsize)
        return cls(memory, memory.address, shape, dtype, gpu)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def write(self, array: Array) -> None:
        """The driver has taken the contents of pageable memory when it returns, so the array may go."""
        dense = np.ascontiguousarray(array, self.dtype.numpy)
        assert dense.nbytes == self.nbytes
        with cuda.gpu(self.gpu):
            cuda.copy(self.address, dense.ctypes.data, dense.nbytes, stream_of(self.gpu).handle)

    def read(self) -> Array:
        array, stream = np.empty(self.shape, self.dtype.numpy), stream_of(self.gpu).handle
        with cuda.gpu(self.gpu):
            cuda.copy(array.ctypes.data, self.address, array.nbytes, stream)
            cuda.synchronise(stream)
        return array


class DeviceAdapter(TensorAdapter):
    def describe(self, tensor: DeviceArray) -> TensorInfo:
        return TensorInfo(tensor.shape, tensor.dtype.value, tensor.gpu)

    def to_numpy(self, tensor: DeviceArray) -> Array:
        return tensor.read()

    def from_numpy(self, array: Array, like: DeviceArray) -> DeviceArray:
        tensor = DeviceArray.empty(array.shape, DType.of(array.dtype), like.gpu)
        tensor.write(array)
        return tensor

    def memory_span(self, tensor: DeviceArray) -> tuple[int, int]:
        return tensor.address, tensor.address + tensor.nbytes

    def is_writable(self, tensor: DeviceArray) -> bool:
        return True

    def assign(self, tensor: DeviceArray, contents: DeviceArray) -> None:
        with cuda.gpu(tensor.gpu):
            cuda.copy(tensor.address, contents.address, tensor.nbytes, self.current_stream(tensor.gpu))

    def current_stream(self, gpu: int) -> int:
        return stream_of(gpu).handle

    def device_address(self, tensor: DeviceArray, stream: int) -> tuple[int, DeviceArray]:
        return tensor.address, tensor

    def allocate(self, shape: tuple[int, ...], dtype: DType, gpu: int) -> tuple[int, DeviceArray]:
        tensor = DeviceArray.empty(shape, dtype, gpu)
        return tensor.address, tensor
