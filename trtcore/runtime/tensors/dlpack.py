"""Tensors of any library that speaks DLPack."""

from __future__ import annotations

import ctypes
import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.ir import Array, DType
from trtcore.runtime.gpu import cuda
from trtcore.sdk import TensorAdapter, TensorInfo

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_LEGACY_STREAM = 1

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Borrowed:
    """A producer's tensor. The capsule is never consumed, so dropping it hands the tensor back."""

    def __init__(self, tensor: Any, stream: int = _LEGACY_STREAM) -> None:
        device_type, device_id = tensor.__dlpack_device__()
        if device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
            raise InputError(f"a {type(tensor).__name__} is neither in host memory nor on a CUDA GPU")
        gpu = int(device_id) if device_type in (_CUDA, _CUDA_MANAGED) else None
        self._capsule = tensor.__dlpack__() if gpu is None else tensor.__dlpack__(stream=stream or _LEGACY_STREAM)
        fields = _DLTensor.from_address(_capsule_pointer(self._capsule, b"dltensor"))
        kind = next((name for name, code in _TYPE_CODES.items() if code == fields.type_code), "unknown")
        shape = tuple(fields.shape[: fields.ndim])
        self.info = TensorInfo(shape, kind if kind == "bool" else f"{kind}{fields.bits}", gpu)
        self.address = (fields.data or 0) + fields.byte_offset
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.strides = fields.strides[: fields.ndim] if fields.strides else dense
        self.is_dense = 0 in shape or all(
            size == 1 or a == b for size, a, b in zip(shape, self.strides, dense, strict=True)
        )

    def to_numpy(self) -> Array:
        shape, dtype = self.info.shape, DType.of(self.info.dtype).numpy
        if 0 in shape:
            return np.empty(shape, dtype)
        # CuPy divides a negative stride as unsigned; in 64 bits, the product wraps back to it.
        strides = [ctypes.c_int64(stride * dtype.itemsize).value for stride in self.strides]
        reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
        lowest = sum(min(reach, 0) for reach in reaches)
        span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
        if self.info.gpu is None:
            ctypes.memmove(span.ctypes.data, self.address + lowest, span.size)
        else:
            with cuda.gpu(self.info.gpu):
                cuda.copy(span.ctypes.data, self.address + lowest, span.size, _LEGACY_STREAM)
                cuda.synchronise(_LEGACY_STREAM)
        return np.ndarray(shape, dtype, span, -lowest, strides)


class DLPackArray:
    """A finished result, for a library's `from_dlpack`."""

    def __init__(self, owner: object, address: int, shape: tuple[int, ...], dtype: DType, gpu: int | None) -> None:
        self.shape, self.dtype = shape, dtype
        self._owner, self._address, self._gpu = owner, address, gpu

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._gpu is None else (_CUDA, self._gpu)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array can only be shared where it is")
        # NumPy makes the capsule, because its deleter is C and safe at any time. It never reads the address.
        carrier = np.dtype(np.uint16) if self.dtype is DType.BFLOAT16 else self.dtype.numpy
        layout = {"version": 3, "shape": self.shape, "typestr": carrier.str, "data": (self._address, False)}
        capsule = np.asarray(SimpleNamespace(__array_interface__=layout, owner=self._owner)).__dlpack__()
        fields = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        fields.device_type, fields.device_id = self.__dlpack_device__()
        if self.dtype is DType.BFLOAT16:
            fields.type_code = _TYPE_CODES["bfloat"]
        return capsule


def viewed_as_pairs(tensor: Any) -> Any:
    """For arrays that have NumPy's `view`, as CuPy's and JAX's do."""
    return tensor[..., None].view(np.dtype(f"f{tensor.dtype.itemsize // 2}"))


def viewed_as_complex(pairs: Any) -> Any:
    return pairs.view(np.dtype(f"c{pairs.dtype.itemsize * 2}"))[..., 0]


class DLPackAdapter(TensorAdapter):
    """Results go through the `from_dlpack` of the input's library, if it has one."""

    def describe(self, tensor: Any) -> TensorInfo:
        return _Borrowed(tensor).info

    def to_numpy(self, tensor: Any) -> Array:
        return _Borrowed(tensor).to_numpy()

    def from_numpy(self, array: Array, like: Any) -> Any:
        array, gpu, dtype = np.asarray(array, order="C"), self.describe(like).gpu, DType.of(array.dtype)
        if gpu is None:
            return self.publish(DLPackArray(array, array.ctypes.data, array.shape, dtype, None), like)
        address, tensor = self.allocate(array.shape, dtype, gpu)
        with cuda.gpu(gpu):
            cuda.copy(address, array.ctypes.data, array.nbytes, _LEGACY_STREAM)
            cuda.synchronise(_LEGACY_STREAM)
        return self.publish(tensor, like)

    def as_pairs(self, tensor: Any) -> Any:
        return viewed_as_pairs(tensor) if hasattr(tensor, "view") else super().as_pairs(tensor)

    def as_complex(self, pairs: Any) -> Any:
        return viewed_as_complex(pairs) if hasattr(pairs, "view") else super().as_complex(pairs)

    def corner(self, tensor: Any, index: tuple[slice, ...]) -> Any:
        return tensor[index] if hasattr(tensor, "__getitem__") else super().corner(tensor, index)

    def device_address(self, tensor: Any, stream: int) -> tuple[int, Any] | None:
        borrowed = _Borrowed(tensor, stream)
        return (borrowed.address, borrowed) if borrowed.is_dense else None

    def allocate(self, shape: tuple[int, ...], dtype: DType, gpu: int) -> tuple[int, Any]:
        memory = cuda.Memory(cuda.gpu(gpu), math.prod(shape) * dtype.itemsize)
        return memory.address, DLPackArray(memory, memory.address, shape, dtype, gpu)

    def publish(self, tensor: Any, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            library = like.__array_namespace__()
        else:
            library = sys.modules.get(type(like).__module__.partition(".")[0])
        return library.from_dlpack(tensor) if library is not None and hasattr(library, "from_dlpack") else tensor
