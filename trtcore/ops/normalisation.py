"""Softmax and the normalisations. Statistics of half-precision operands are taken in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trtcore.ir import Array, Cost, Guards, Op, TensorType
from trtcore.ops.rules import need, need_axes, need_floats, need_shape


class Normalisation(Op):
    flops_per_element: ClassVar[int]

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost(flops=self.flops_per_element * results[0].element_count)


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    return np.asarray(x.sum(axes, np.float64, keepdims=True) / count, x.dtype)


def _standardise(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    centred = x - _mean(x, axes)
    return np.asarray(centred / np.sqrt(_mean(centred * centred, axes) + epsilon))


def _per_channel(parameter: Array, rank: int) -> Array:
    return parameter.reshape(parameter.shape + (1,) * (rank - 2))


def _need_channel_parameters(guards: Guards, x: TensorType, *parameters: TensorType) -> None:
    need(x.rank >= 2, "the operand needs a batch axis and a channel axis")
    need_floats(x, *parameters)
    for parameter in parameters:
        need_shape(guards, parameter, x.shape[1:2], "a per-channel parameter")


def _need_trailing_parameters(guards: Guards, x: TensorType, first_axis: int, *parameters: TensorType) -> None:
    need_axes(x, first_axis)
    need_floats(x, *parameters)
    for parameter in parameters:
        need_shape(guards, parameter, x.shape[first_axis:], "a scale or a bias")


@dataclass(frozen=True)
class Softmax(Normalisation):
    name = "softmax"
    flops_per_element = 5
    axis: int

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need_axes(x, self.axis)
        need_floats(x)
        return x

    def evaluate(self, x: Array) -> Array:
        return softmax(x, self.axis)


@dataclass(frozen=True)
class LayerNorm(Normalisation):
    """Over `first_axis` and all after it."""

    name = "layer_norm"
    flops_per_element = 7
    first_axis: int
    epsilon: float

    def infer(self, guards: Guards, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _need_trailing_parameters(guards, x, self.first_axis, scale, bias)
        return x

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Array:
        return np.asarray(_standardise(x, tuple(range(self.first_axis, x.ndim)), self.epsilon) * scale + bias)


@dataclass(frozen=True)
class RmsNorm(Normalisation):
    """Over `first_axis` and all after it."""

    name = "rms_norm"
    flops_per_element = 4
    first_axis: int
    epsilon: float

    def infer(self, guards: Guards, x: TensorType, scale: TensorType) -> TensorType:
        _need_trailing_parameters(guards, x, self.first_axis, scale)
        return x

    def evaluate(self, x: Array, scale: Array) -> Array:
        return np.asarray(x / np.sqrt(_mean(x * x, tuple(range(self.first_axis, x.ndim))) + self.epsilon) * scale)


@dataclass(frozen=True)
class GroupNorm(Normalisation):
    name = "group_norm"
    flops_per_element = 7
    groups: int
    epsilon: float

    def infer(self, guards: Guards, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _need_channel_parameters(guards, x, scale, bias)
        need(self.groups > 0, "there must be a group")
        guards.equal(x.shape[1] % self.groups, 0, "the groups must divide the channels")
        return x

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Array:
        grouped = x.reshape(x.shape[0], self.groups, math.prod(x.shape[1:]) // self.groups)
        standard = _standardise(grouped, (2,), self.epsilon).reshape(x.shape)
        return np.asarray(standard * _per_channel(scale, x.ndim) + _per_channel(bias, x.ndim))


@dataclass(frozen=True)
class BatchNorm(Normalisation):
    """With given statistics, as at inference. Operands: x, mean, variance, scale, bias."""

    name = "batch_norm"
    flops_per_element = 2
    epsilon: float

    def infer(self, guards: Guards, x: TensorType, *parameters: TensorType) -> TensorType:
        need(len(parameters) == 4, "it takes a mean, a variance, a scale and a bias")
        _need_channel_parameters(guards, x, *parameters)
        return x

    def evaluate(self, x: Array, *parameters: Array) -> Array:
        mean, variance, scale, bias = (_per_channel(parameter, x.ndim) for parameter in parameters)
        return np.asarray((x - mean) * (scale / np.sqrt(variance + self.epsilon)) + bias)
