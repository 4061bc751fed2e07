"""Convolution and pooling over one to three spatial axes, laid out as [batch, channels, ...]."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.ir import Array, Cost, Guards, Op, Shape, TensorType, product
from trtcore.ops.accumulation import Accumulating
from trtcore.ops.layout import Padding
from trtcore.ops.rules import need, need_floats, need_shape


@dataclass(frozen=True)
class Windowed(Op):
    strides: tuple[int, ...]
    padding: Padding
    dilations: tuple[int, ...]

    def _check_geometry(self, x: TensorType, window: Shape) -> None:
        counts = {x.rank - 2, len(window), len(self.strides), len(self.padding), len(self.dilations)}
        need(counts in ({1}, {2}, {3}), "window, strides, padding and dilations must match 1 to 3 spatial axes")
        positive = all(isinstance(size, int) and size > 0 for size in (*window, *self.strides, *self.dilations))
        need(positive, "window, strides and dilations must be fixed and positive")

    def _slid_shape(self, guards: Guards, x: TensorType, window: Shape) -> Shape:
        self._check_geometry(x, window)
        sizes = []
        for axis, (before, after) in enumerate(self.padding):
            for amount in (before, after):
                guards.require(0, "<=", amount, "padding cannot be negative")
            padded, span = x.shape[2 + axis] + before + after, self.dilations[axis] * (window[axis] - 1) + 1
            guards.require(span, "<=", padded, "the window must fit in the padded input")
            sizes.append((padded - span) // self.strides[axis] + 1)
        return tuple(sizes)

    def _taps(self, x: Array, window: Sequence[int], fill: float) -> Iterator[Array]:
        """For each position in the window, the elements that it sees as the window slides."""
        padding: Any = ((0, 0), (0, 0), *self.padding)
        padded = np.pad(x, padding, constant_values=fill) if np.any(padding) else x
        spans = [dilation * (size - 1) for dilation, size in zip(self.dilations, window, strict=True)]
        for position in np.ndindex(*window):
            starts = np.multiply(position, self.dilations)
            stops = starts + padded.shape[2:] - spans
            yield padded[:, :, *map(slice, starts, stops, self.strides)]


def _with_bias(x: Array, bias: Array | None) -> Array:
    return x if bias is None else np.asarray(x + bias.reshape(-1, *[1] * (x.ndim - 2)))


@dataclass(frozen=True)
class Conv(Windowed, Accumulating):
    """The weight is [outputs, inputs / groups, ...]."""

    name = "conv"
    groups: int

    def infer(self, guards: Guards, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        need_floats(x, weight, bias)
        sizes = self._slid_shape(guards, x, weight.shape[2:])
        need(weight.is_static and self.groups > 0, "it needs a weight of fixed shape, and a group")
        need(weight.shape[1] != 0, "it needs an input channel")
        guards.equal(x.shape[1], weight.shape[1] * self.groups, "the input must have the weight's channel count")
        guards.equal(weight.shape[0] % self.groups, 0, "the groups must divide the output channels")
        need_shape(guards, bias, weight.shape[:1], "the bias")
        return x.with_shape((x.shape[0], weight.shape[0], *sizes))

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        taps = list(self._taps(x, weight.shape[2:], 0))
        patches = np.stack(taps, axis=2) if len(taps) > 1 else np.ascontiguousarray(taps[0])[:, :, None]
        depth, sizes = math.prod(weight.shape[1:]), patches.shape[3:]
        columns = patches.reshape(len(x), self.groups, depth, math.prod(sizes))
        result = self._matmul(weight.reshape(self.groups, -1, depth), columns)
        return _with_bias(result.reshape(len(x), len(weight), *sizes), bias)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        count = results[0].element_count
        return Cost.of_products(count * product(operands[1].shape[1:]), count if len(operands) == 3 else 0)


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    """The weight is [inputs, outputs / groups, ...]. Padding is cut off the result; negative padding extends it."""

    name = "conv_transpose"
    groups: int

    def infer(self, guards: Guards, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        need_floats(x, weight, bias)
        self._check_geometry(x, weight.shape[2:])
        need(weight.is_static and self.groups > 0, "it needs a weight of fixed shape, and a group")
        need(weight.shape[0] != 0, "it needs an input channel")
        guards.equal(x.shape[1], weight.shape[0], "the input must have the weight's channel count")
        guards.equal(weight.shape[0] % self.groups, 0, "the groups must divide the input channels")
        channels = weight.shape[1] * self.groups
        need_shape(guards, bias, (channels,), "the bias")
        sizes = [
            full - sum(pair) for full, pair in zip(self._full_sizes(x.shape, weight.shape), self.padding, strict=True)
        ]
        for size in sizes:
            guards.require(1, "<=", size, "the padding must leave something of the result")
        return x.with_shape((x.shape[0], channels, *sizes))

    def _full_sizes(self, x: Shape, weight: Shape) -> list[Any]:
        geometry = zip(x[2:], weight[2:], self.strides, self.dilations, strict=True)
        return [(size - 1) * stride + dilation * (window - 1) + 1 for size, window, stride, dilation in geometry]

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        channels, inputs = weight.shape[1] * self.groups, len(weight) // self.groups
        full = np.zeros((len(x), channels, *self._full_sizes(x.shape, weight.shape)), x.dtype)
        columns = x.reshape(len(x), self.groups, inputs, math.prod(x.shape[2:]))
        for position in np.ndindex(*weight.shape[2:]):
            spread = weight[:, :, *position].reshape(self.groups, inputs, -1).mT @ columns
            starts = np.multiply(position, self.dilations)
            stops = starts + np.multiply(np.subtract(x.shape[2:], 1), self.strides) + 1
            full[:, :, *map(slice, starts, stops, self.strides)] += spread.reshape(len(x), channels, *x.shape[2:])
        cuts = np.array([(0, 0), (0, 0), *self.padding])
        full = np.pad(full, np.maximum(-cuts, 0))
        before, after = np.maximum(cuts, 0).T
        return _with_bias(full[*map(slice, before, full.shape - after)], bias)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        macs = operands[0].element_count * product(operands[1].shape[1:])
        return Cost.of_products(macs, results[0].element_count if len(operands) == 3 else 0)


@dataclass(frozen=True)
class Pool(Windowed):
    """`max_pool` or `average_pool`. An average counts padding as zeros if `counts_padding`, else leaves it out."""

    name = "pool"
    kind: str
    window: tuple[int, ...]
    counts_padding: bool = False

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.kind in ("max_pool", "average_pool"), "the kind must be max_pool or average_pool")
        need_floats(x)
        return x.with_shape((*x.shape[:2], *self._slid_shape(guards, x, self.window)))

    def evaluate(self, x: Array) -> Array:
        if self.kind == "max_pool":
            return np.asarray(np.max(list(self._taps(x, self.window, -math.inf)), axis=0))
        counts = sum(self._taps(np.ones((1, 1, *x.shape[2:]), x.dtype), self.window, self.counts_padding))
        return np.asarray(sum(self._taps(x, self.window, 0)) / counts)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=results[0].element_count * math.prod(self.window))
