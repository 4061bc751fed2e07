"""Weights that stay outside the engines, so that all engines and kernels of a model read one copy."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtcore.ir import Array, DType, Guards, TensorType, Value
from trtcore.ops.quantisation import LEVELS
from trtcore.ops.rules import DataMovement, need


@dataclass(frozen=True, eq=False)
class SharedWeight(DataMovement):
    """A constant that no pass folds or rearranges. An engine that reads it takes it as an input."""

    name = "shared_weight"
    value: Array

    def infer(self, guards: Guards) -> TensorType:
        return TensorType(DType.of(self.value.dtype), self.value.shape)

    def evaluate(self) -> Array:
        return self.value


@dataclass(frozen=True, eq=False)
class PackedWeight(DataMovement):
    """A shared float16 matrix, held as bytes that stand for `levels_of(format)`. Each scale serves a run of a row."""

    name = "packed_weight"
    format: str
    codes: Array
    scales: Array

    def infer(self, guards: Guards) -> TensorType:
        need(self.format in LEVELS, f"the format must be one of {', '.join(LEVELS)}")
        need(self.codes.ndim == self.scales.ndim == 2, "the codes and the scales must be matrices")
        need(self.codes.dtype == np.uint8 and self.scales.dtype == np.float16, "it takes uint8 codes and fp16 scales")
        rows, width = len(self.codes), self.codes.shape[1] * levels_of(self.format).shape[1]
        need(len(self.scales) == rows and width % max(self.scales.shape[1], 1) == 0, "the scales must divide the rows")
        return TensorType(DType.FLOAT16, (rows, width))

    def evaluate(self) -> Array:
        levels = levels_of(self.format)[self.codes].reshape(*self.scales.shape, -1)
        return np.asarray(levels * self.scales[..., None].astype(np.float32)).reshape(len(self.codes), -1)


@functools.cache
def levels_of(format: str) -> Array:
    """What each byte stands for, as a row. Integers are offset to be unsigned, and the low half of a byte is first."""
    codes = np.arange(256, dtype=np.uint8)
    if format == "fp8":
        return np.asarray(np.nan_to_num(codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32))[:, None])
    parts = [codes & 15, codes >> 4] if format == "int4" else [codes]
    return np.asarray(np.stack(parts, 1).astype(np.float32) + LEVELS[format][0])


def is_shared(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, SharedWeight | PackedWeight)
