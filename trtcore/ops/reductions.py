"""Ops that combine or order elements along axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, DType, Guards, Op, Size, TensorType, resolve
from trtcore.ops.rules import need, need_axes, need_floats, need_numbers, replace_axis

_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class _OnePass(Op):
    """One FLOP per element of the operand."""

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=operands[0].element_count)


@dataclass(frozen=True)
class Reduce(_OnePass):
    """Reduced axes stay, with size 1. `min` and `max` pass NaN on."""

    name = "reduce"
    kind: str
    axes: tuple[int, ...]

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in _REDUCERS, f"the kind must be one of {', '.join(_REDUCERS)}")
        need(len(self.axes) > 0, "there must be an axis to reduce")
        need_axes(x, *self.axes)
        (need_floats if self.kind == "mean" else need_numbers)(x)
        if self.kind in ("min", "max"):
            for axis in self.axes:
                guards.require(1, "<=", x.shape[axis], f"the {self.kind} of no elements is undefined")
        return x.with_shape(1 if axis in self.axes else size for axis, size in enumerate(x.shape))

    def evaluate(self, x: Array) -> Array:
        dtype = np.float64 if x.dtype.kind == "f" else x.dtype
        reduced: Array = _REDUCERS[self.kind].reduce(x, self.axes, dtype, keepdims=True)
        return reduced / np.prod([x.shape[axis] for axis in self.axes]) if self.kind == "mean" else reduced


@dataclass(frozen=True)
class Moments(Op):
    """The variance, over `correction` fewer elements than there are, and the mean. Reduced axes stay, with size 1."""

    name = "moments"
    axes: tuple[int, ...]
    correction: int

    def infer(self, guards: Guards, x: TensorType) -> list[TensorType]:
        return [Reduce("mean", self.axes).infer(guards, x) if self.axes else x] * 2

    def evaluate(self, x: Array) -> list[Array]:
        count, wide = np.prod([x.shape[axis] for axis in self.axes]), x.astype(np.float64)
        mean = wide.sum(self.axes, keepdims=True) / count
        return [np.square(wide - mean).sum(self.axes, keepdims=True) / max(count - self.correction, 0), mean]

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=3 * operands[0].element_count)


@dataclass(frozen=True)
class ArgExtreme(_OnePass):
    """`argmin` or `argmax`: the first such position, NaN counting as the extreme. The axis stays, with size 1."""

    name = "arg_extreme"
    kind: str
    axis: int

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in ("argmin", "argmax"), "the kind must be argmin or argmax")
        return Reduce(self.kind[3:], (self.axis,)).infer(guards, x).with_dtype(DType.INT64)

    def evaluate(self, x: Array) -> Array:
        return np.asarray((np.argmax if self.kind == "argmax" else np.argmin)(x, self.axis, keepdims=True))


@dataclass(frozen=True)
class CumulativeSum(_OnePass):
    name = "cumulative_sum"
    axis: int

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need_axes(x, self.axis)
        need_numbers(x)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.cumsum(x, self.axis, np.float64 if x.dtype.kind == "f" else x.dtype)


@dataclass(frozen=True)
class TopK(_OnePass):
    """The k largest or smallest values in order, and their positions. NaN is the largest.

    Equal values come in order of position if it is `stable`, and else in any.
    """

    name = "top_k"
    k: Size
    axis: int
    largest: bool
    stable: bool = False

    def infer(self, guards: Guards, x: TensorType) -> list[TensorType]:
        need_axes(x, self.axis)
        need_numbers(x)
        guards.require(0, "<=", self.k, "k cannot be negative")
        guards.require(self.k, "<=", x.shape[self.axis], "k must not exceed the length of the axis")
        values = x.with_shape(replace_axis(x.shape, self.axis, self.k))
        return [values, values.with_dtype(DType.INT64)]

    def evaluate(self, x: Array) -> list[Array]:
        if self.largest:
            backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        positions = np.take(order, np.arange(resolve(self.k, {})), self.axis)
        return [np.take_along_axis(x, positions, self.axis), positions]
