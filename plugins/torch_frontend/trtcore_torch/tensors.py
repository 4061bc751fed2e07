"""Torch tensors at run time: torch's allocator, and torch's current stream."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtcore.sdk import Array, ComplexType, DType, InputError, TensorAdapter, TensorInfo

CPU = torch.device("cpu")
_MOST_BYTES_VIEWED = 256 << 10  # a view is quicker to make than a copy, but keeps all of its padding alive
TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_NAMES = {getattr(torch, dtype.value): dtype.value for dtype in (*DType, *ComplexType)}


def to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.dtype is torch.bfloat16:
        return to_numpy(tensor.detach().view(torch.int16)).view(DType.BFLOAT16.numpy)
    return tensor.numpy(force=True)


def from_numpy(array: Array, device: torch.device) -> torch.Tensor:
    if array.dtype == DType.BFLOAT16.numpy:
        return from_numpy(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def as_complex(pairs: torch.Tensor) -> torch.Tensor:
    """A view, unless the pairs lie apart or askew."""
    is_viewable = pairs.stride(-1) == 1 and not any(each % 2 for each in (pairs.storage_offset(), *pairs.stride()[:-1]))
    return torch.view_as_complex(pairs) if is_viewable else torch.complex(*pairs.unbind(-1))


def device_among(items: Any, default: torch.device = CPU) -> torch.device:
    """That of the tensors among nested items, and a GPU before the CPU."""
    devices = (each.device for each in pytree.tree_leaves(items) if isinstance(each, torch.Tensor))
    return max(devices, key=lambda device: device.type != "cpu", default=default)


class TorchAdapter(TensorAdapter):
    def describe(self, tensor: torch.Tensor) -> TensorInfo:
        gpu = tensor.get_device() if tensor.is_cuda else None
        if tensor.layout is not torch.strided or tensor.is_nested or (gpu is None and not tensor.is_cpu):
            raise InputError(f"inputs must be dense CPU or CUDA tensors, not {tensor.layout} ones on {tensor.device}")
        fields = tuple(tensor.shape), _NAMES.get(tensor.dtype) or str(tensor.dtype), gpu
        return tuple.__new__(TensorInfo, fields)  # in a quarter of the constructor's time

    def to_numpy(self, tensor: torch.Tensor) -> Array:
        return to_numpy(tensor)

    def from_numpy(self, array: Array, like: torch.Tensor) -> torch.Tensor:
        return from_numpy(array, like.device)

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    def as_pairs(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_conj():
            return torch.view_as_real(tensor.detach())
        # A lazy conjugate has no such view. As a lazy negation, its copy can be neither bound nor written.
        return torch._neg_view(-torch.view_as_real(tensor.detach().resolve_conj()))

    def as_complex(self, pairs: torch.Tensor) -> torch.Tensor:
        return as_complex(pairs.resolve_neg())

    def corner(self, tensor: torch.Tensor, index: tuple[slice, ...]) -> torch.Tensor:
        if len(index) == 1 and tensor.nbytes <= _MOST_BYTES_VIEWED:
            return tensor[index[0]]
        return tensor[index].clone(memory_format=torch.contiguous_format)

    def memory_span(self, tensor: torch.Tensor) -> tuple[int, int]:
        reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return tensor.data_ptr(), tensor.data_ptr() + (reach * tensor.element_size() if tensor.numel() else 0)

    def is_writable(self, tensor: torch.Tensor) -> bool:
        is_expanded = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return not (is_expanded or tensor.is_neg()) and (not tensor.is_inference() or torch.is_inference_mode_enabled())

    def assign(self, tensor: torch.Tensor, contents: torch.Tensor) -> None:
        with torch.no_grad():
            tensor.copy_(contents)

    def current_stream(self, gpu: int) -> int:
        return int(torch._C._cuda_getCurrentRawStream(gpu))  # the public way takes ten times as long

    def device_address(self, tensor: torch.Tensor, stream: int) -> tuple[int, Any]:
        dense = tensor if tensor.is_contiguous() and not tensor.is_neg() else tensor.resolve_neg().contiguous()
        return dense.data_ptr(), dense

    def allocate(self, shape: tuple[int, ...], dtype: DType, gpu: int) -> tuple[int, Any]:
        tensor = torch.empty(size=shape, dtype=TORCH_DTYPES[dtype], device=gpu)  # a keyword is parsed faster
        return tensor.data_ptr(), tensor
