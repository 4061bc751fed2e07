"""Finds the adapter for a tensor, and reads a call's tensors through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.ir import Array, Interface
from trtcore.ir.pairs import ComplexType, as_complex, as_pairs
from trtcore.runtime.tensors.device import DeviceAdapter, DeviceArray
from trtcore.runtime.tensors.dlpack import DLPackAdapter, viewed_as_complex, viewed_as_pairs
from trtcore.sdk import TensorAdapter, TensorInfo
from trtcore.sdk.plugins import plugins


class _NumPyAdapter(TensorAdapter):
    def describe(self, tensor: Any) -> TensorInfo:
        return TensorInfo(tensor.shape, tensor.dtype.name, None)

    def to_numpy(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def from_numpy(self, array: Array, like: Any) -> Any:
        return array

    def as_pairs(self, tensor: Any) -> Any:
        return viewed_as_pairs(np.asarray(tensor))

    def as_complex(self, pairs: Any) -> Any:
        return viewed_as_complex(np.ascontiguousarray(pairs))

    def memory_span(self, tensor: Any) -> tuple[int, int]:
        return np.lib.array_utils.byte_bounds(np.asarray(tensor))

    def is_writable(self, tensor: Any) -> bool:
        return isinstance(tensor, np.ndarray) and tensor.flags.writeable

    def assign(self, tensor: Any, contents: Any) -> None:
        tensor[...] = contents


_NUMPY = _NumPyAdapter()
_adapters: dict[type, TensorAdapter] = {}


def find_adapter(tensor: object) -> TensorAdapter | None:
    cls = type(tensor)
    adapter = _adapters.get(cls)
    if adapter is None:
        if issubclass(cls, np.ndarray | np.generic):
            adapter = _NUMPY
        elif cls is DeviceArray:
            adapter = DeviceAdapter()
        else:
            offered = plugins().ask("trtcore_tensor_adapter", TensorAdapter, tensor_type=cls)
            adapter = next(iter(offered.values()), DLPackAdapter() if hasattr(cls, "__dlpack__") else None)
        if adapter is not None:
            _adapters[cls] = adapter
    return adapter


def adapter_for(tensor: object, name: str) -> TensorAdapter:
    adapter = find_adapter(tensor)
    if adapter is None:
        raise InputError(f"{name!r} must be a tensor or a NumPy array, not a {type(tensor).__name__}")
    return adapter


@as_pairs.register(object)
def _as_pairs(tensor: object, dtype: ComplexType, name: str) -> Any:
    adapter = adapter_for(tensor, name)
    if (given := adapter.describe(tensor).dtype) != dtype:
        raise InputError(f"{name!r} must be {dtype}, but is {given}; convert it first")
    return adapter.as_pairs(tensor)


@as_complex.register(object)
def _as_complex(pairs: object, dtype: ComplexType) -> Any:
    adapter = adapter_for(pairs, "a complex tensor")
    if (info := adapter.describe(pairs)).dtype != dtype.part or info.shape[-1:] != (2,):
        raise InputError(f"{dtype} is held as {dtype.part}[..., 2], and not as {info.dtype}{list(info.shape)}")
    return adapter.as_complex(pairs)


def on_host(tensor: object, name: str = "a tensor") -> Array:
    return adapter_for(tensor, name).to_numpy(tensor)


def result_arrays(interface: Interface, result: Any) -> list[Array]:
    """The leaves of a call's result, which must be nested as the interface says."""
    leaves: list[Any] = []
    interface.signature.result.flatten(result, "the result", leaves)
    return [on_host(leaf) if find_adapter(leaf) else np.asarray(leaf) for leaf in leaves]


class CallTensors:
    """A call's flat inputs, checked for dtype. Results are made like the first GPU tensor, or else the first."""

    def __init__(self, interface: Interface, tensors: Sequence[Any]) -> None:
        self.tensors = tensors
        self.adapters = [
            adapter_for(each, port.name) for each, port in zip(tensors, interface.signature.inputs, strict=True)
        ]
        self.infos = [adapter.describe(tensor) for adapter, tensor in zip(self.adapters, tensors, strict=True)]
        interface.check_dtypes([info.dtype for info in self.infos])
        self.shapes = tuple(info.shape for info in self.infos)
        self.gpu: int | None = None
        self.adapter: TensorAdapter = self.adapters[0] if tensors else _NUMPY
        self.like: Any = tensors[0] if tensors else None
        for tensor, adapter, info in zip(tensors, self.adapters, self.infos, strict=True):
            if info.gpu is not None and self.gpu is None:
                self.gpu, self.adapter, self.like = info.gpu, adapter, tensor
            elif info.gpu not in (None, self.gpu):
                raise InputError(f"the inputs are on different GPUs, {self.gpu} and {info.gpu}")

    def to_numpy(self) -> list[Array]:
        return [adapter.to_numpy(tensor) for adapter, tensor in zip(self.adapters, self.tensors, strict=True)]
