"""Symmetric quantisation, the only kind that TensorRT has kernels for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from trtcore.errors import GraphError
from trtcore.ir import Array, Cost, DType, Guards, Op, TensorType
from trtcore.ops.elementwise import Elementwise
from trtcore.ops.products import MatMul
from trtcore.ops.rules import need, need_axes, need_floats, replace_axis

# The lowest and the highest level of each format.
LEVELS = {"int8": (-128, 127), "fp8": (-448, 448), "int4": (-8, 7)}


@dataclass(frozen=True, eq=False)
class QuantizeDequantize(Elementwise):
    """Rounds to a level times the step, halves to even, and saturates.

    The float32 `step` is 0-d, or a vector along `axis`. With `block`, it has the operand's shape, but one entry for
    each `block` places along `axis`. `stored` marks a weight that the source has as levels, which a matmul then reads
    as they are, whether or not its other operand is rounded.
    """

    name = "quantize_dequantize"
    format: str
    step: Array
    axis: int | None = None
    block: int | None = None
    stored: bool | None = field(default=None, metadata={"omit_none": True})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantizeDequantize) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return self.format, self.axis, self.block, self.stored, self.step.shape, self.step.tobytes()

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.format in LEVELS, f"the format must be one of {', '.join(LEVELS)}")
        need_floats(x)
        need_valid_steps(self.step)
        if self.axis is None:
            need(self.step.ndim == 0, "several steps need an axis")
            return x
        need_axes(x, self.axis)
        length = x.shape[self.axis]
        wanted = (length,) if self.block is None else replace_axis(x.shape, self.axis, length // self.block)
        need(self.step.shape == wanted and length % (self.block or 1) == 0, f"the steps must have shape {list(wanted)}")
        return x

    def spread_step(self, rank: int) -> Array:
        """In a shape that broadcasts to the operand's."""
        if self.axis is None:
            return self.step
        if self.block is None:
            return self.step.reshape(-1, *[1] * (rank - 1 - self.axis))
        return self.step.repeat(self.block, self.axis)

    def levels(self, x: Array) -> Array:
        ratio = np.clip(x.astype(np.float32) / self.spread_step(x.ndim), *LEVELS[self.format])
        return np.asarray(ratio.astype(ml_dtypes.float8_e4m3fn) if self.format == "fp8" else np.rint(ratio))

    def evaluate(self, x: Array) -> Array:
        return np.asarray(self.levels(x).astype(np.float32) * self.spread_step(x.ndim))


@dataclass(frozen=True)
class Int8MatMul(Op):
    """The exact int32 matmul of integers that are saturated to int8. The operands' leading axes broadcast."""

    name = "int8_matmul"

    def infer(self, guards: Guards, a: TensorType, b: TensorType) -> TensorType:
        need(a.dtype.is_integer and b.dtype.is_integer, "the operands must be integers")
        return MatMul().infer(guards, a.with_dtype(DType.INT32), b.with_dtype(DType.INT32))

    def evaluate(self, a: Array, b: Array) -> Array:
        left, right = (each.astype(np.float64).clip(*LEVELS["int8"]) for each in (a, b))
        return np.asarray(left @ right).astype(np.int64).astype(np.int32)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return MatMul().cost(operands, results)


def need_valid_steps(steps: Array) -> None:
    if not ((steps > 0) & np.isfinite(steps)).all():
        raise GraphError(
            f"a quantisation step must be positive and finite, but they range from {steps.min()} to {steps.max()}"
        )


def covering(weight: Array, format: str, axis: int, block: int | None = None) -> QuantizeDequantize:
    """The op whose levels just reach the largest weight of each channel, or of each block."""
    magnitudes = np.abs(weight.astype(np.float32))
    if block is None:
        largest = magnitudes.max(tuple(each for each in range(weight.ndim) if each != axis), initial=0)
    else:
        largest = magnitudes.reshape(*weight.shape[:axis], -1, block, *weight.shape[axis + 1 :]).max(axis + 1)
    return QuantizeDequantize(format, step_for(largest, format), axis, block)


def step_for(largest: Array | float, format: str) -> Array:
    """Rounded up to a number that fp16 holds, so that it means the same in every precision."""
    exact = np.asarray(largest, np.float32) / LEVELS[format][1]
    with np.errstate(over="ignore"):
        half = exact.astype(np.float16)
        half = np.where((half < exact) | (half == 0), np.nextafter(half, np.float16(np.inf)), half)
    return np.asarray(np.where(np.isfinite(half), half, exact), np.float32)


def output_axis(product: Op, rank: int) -> int:
    """The axis that has the output channels, in a layer's weight of this rank."""
    return rank - 1 - product.transpose_b if isinstance(product, MatMul) else 0
