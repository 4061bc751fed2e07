"""Paddle tensors at run time. They travel through the host, also from a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from trtcore.sdk import Array, DType, TensorAdapter, TensorInfo, complex_numbers


def to_numpy(tensor: Any) -> Array:
    array = np.asarray(tensor)
    return array.view(DType.BFLOAT16.numpy) if array.dtype == np.uint16 else array  # how Paddle shows bfloat16


def from_numpy(array: Array, place: Any = None) -> Any:
    array = np.asarray(array, order="C")
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == DType.BFLOAT16.numpy else array, place=place)


class PaddleAdapter(TensorAdapter):
    def describe(self, tensor: Any) -> TensorInfo:
        return TensorInfo(tuple(tensor.shape), str(tensor.dtype).rpartition(".")[2], None)

    def to_numpy(self, tensor: Any) -> Array:
        return to_numpy(tensor)

    def from_numpy(self, array: Array, like: Any) -> Any:
        return from_numpy(array, like.place)

    def as_pairs(self, tensor: Any) -> Any:
        return from_numpy(complex_numbers.array_pairs(to_numpy(tensor)), tensor.place)

    def as_complex(self, pairs: Any) -> Any:
        return paddle.as_complex(pairs)
