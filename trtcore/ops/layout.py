"""Ops that rearrange, cut or extend a tensor. Their sizes are attributes, and may be symbolic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.ir import Array, Guards, Shape, Size, TensorType, product, size_min
from trtcore.ops.rules import DataMovement, need, need_axes, need_broadcasts_to, need_same_dtype, replace_axis

Padding = tuple[tuple[Size, Size], ...]


def _need_valid_shape(guards: Guards, shape: Shape) -> None:
    for size in shape:
        guards.require(0, "<=", size, "a size cannot be negative")


@dataclass(frozen=True)
class Reshape(DataMovement):
    name = "reshape"
    shape: Shape

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        _need_valid_shape(guards, self.shape)
        guards.equal(x.element_count, product(self.shape), f"{list(x.shape)} must reshape to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Any) -> Array:
        return np.asarray(x.reshape(self.shape))


@dataclass(frozen=True)
class Transpose(DataMovement):
    name = "transpose"
    permutation: tuple[int, ...]

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(sorted(self.permutation) == list(range(x.rank)), f"{list(self.permutation)} must permute the axes")
        return x.with_shape(x.shape[axis] for axis in self.permutation)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.permutation)


@dataclass(frozen=True)
class Broadcast(DataMovement):
    name = "broadcast"
    shape: Shape

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        _need_valid_shape(guards, self.shape)
        need_broadcasts_to(guards, x.shape, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        shape: Any = self.shape
        return np.broadcast_to(x, shape)


@dataclass(frozen=True)
class Concat(DataMovement):
    name = "concat"
    axis: int

    def infer(self, guards: Guards, first: TensorType, *others: TensorType) -> TensorType:
        need_axes(first, self.axis)
        length = first.shape[self.axis]
        for other in others:
            need(other.rank == first.rank, "the operands must have one rank")
            aligned = other.with_shape(replace_axis(other.shape, self.axis, first.shape[self.axis]))
            first = guards.same_type(first, aligned, "joined tensors must agree in dtype and on the other axes")
            length += other.shape[self.axis]
        return first.with_shape(replace_axis(first.shape, self.axis, length))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


@dataclass(frozen=True)
class Slice(DataMovement):
    """`length` elements along an axis, from `start` by `step`. All of them lie inside the tensor."""

    name = "slice"
    axis: int
    start: Size
    length: Size
    step: int = 1

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need_axes(x, self.axis)
        need(self.step != 0, "the step cannot be 0")
        _need_valid_shape(guards, (self.length,))
        is_used = size_min(self.length, 1)
        for index in (self.start, self.start + (self.length - 1) * self.step):
            reason = f"index {index} must lie inside axis {self.axis} of {list(x.shape)}"
            guards.require(0, "<=", index * is_used, reason)
            guards.require((index + 1) * is_used, "<=", x.shape[self.axis], reason)
        return x.with_shape(replace_axis(x.shape, self.axis, self.length))

    def evaluate(self, x: Array) -> Array:
        leading: tuple[Any, ...] = (slice(None),) * self.axis
        return np.asarray(x[*leading, self.start :: self.step][*leading, : self.length])


@dataclass(frozen=True)
class Pad(DataMovement):
    """(before, after) for every axis. The mode is constant (with a 0-d fill operand), reflect, edge or wrap."""

    name = "pad"
    padding: Padding
    mode: str = "constant"

    def infer(self, guards: Guards, x: TensorType, fill: TensorType | None = None) -> TensorType:
        need(self.mode in ("constant", "reflect", "edge", "wrap"), f"there is no mode {self.mode!r}")
        need(len(self.padding) == x.rank, "every axis needs a pair of paddings")
        need((fill is not None and fill.rank == 0) == (self.mode == "constant"), "only constant mode has a 0-d fill")
        need_same_dtype(x, fill)
        for size, pair in zip(x.shape, self.padding, strict=True):
            _need_valid_shape(guards, pair)
            for amount in pair:
                if amount != 0 and self.mode != "constant":
                    least = {"reflect": amount + 1, "wrap": amount, "edge": 1}[self.mode]
                    guards.require(least, "<=", size, f"the axis must be long enough for {self.mode} padding")
        return x.with_shape(size + before + after for size, (before, after) in zip(x.shape, self.padding, strict=True))

    def evaluate(self, x: Array, fill: Array | None = None) -> Array:
        arguments: Any = (x, self.padding, self.mode)
        return np.asarray(np.pad(*arguments) if fill is None else np.pad(*arguments, constant_values=fill))
