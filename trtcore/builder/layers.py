"""Matmul, convolution, pooling, normalisation and attention. Images are [batch, channels, ...]."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from trtcore import ops
from trtcore.builder.core import Operand, normalise_axis
from trtcore.builder.integer_pooling import pool_integers
from trtcore.builder.materialising import Materialising
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import Op, Shape, Size, Value, bounds, product, provably_at_most
from trtcore.ops.rules import broadcast_shapes

PerAxis: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = int | Sequence[Size | tuple[Size, Size]]
T = TypeVar("T")


class Layers(Materialising):
    def matmul(self, a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Value:
        """NumPy's `matmul`. A vector ignores its transpose flag."""
        a, b = self.promote(a, b)
        left = self.unsqueeze(a, 0) if a.rank == 1 else a
        right = self.unsqueeze(b, 1) if b.rank == 1 else b
        result = self.emit(ops.MatMul(transpose_a and a.rank > 1, transpose_b and b.rank > 1), left, right)
        return self.squeeze(result, [axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1])

    def linear(self, x: Value, weight: Operand, bias: Operand | None = None) -> Value:
        """`x @ weight.T + bias`."""
        return self._weighted(ops.Linear(), x, weight, bias)

    def conv(
        self,
        x: Value,
        weight: Operand,
        bias: Operand | None = None,
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
    ) -> Value:
        """Convolution, as cross-correlation. The weight is [outputs, inputs / groups, ...]."""
        return self._weighted(ops.Conv(*window_geometry(x, strides, padding, dilations), groups), x, weight, bias)

    def conv_transpose(
        self,
        x: Value,
        weight: Operand,
        bias: Operand | None = None,
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        output_padding: PerAxis = 0,
    ) -> Value:
        """Transposed convolution. The weight is [inputs, outputs / groups, ...], and padding crops the result."""
        steps, pairs, gaps = window_geometry(x, strides, padding, dilations)
        extras = per_axis(output_padding, x.rank - 2)
        cuts = tuple((before, after - extra) for (before, after), extra in zip(pairs, extras, strict=True))
        return self._weighted(ops.ConvTranspose(steps, cuts, gaps, groups), x, weight, bias)

    def max_pool(
        self, x: Value, window: PerAxis, *, strides: PerAxis = 1, padding: PaddingLike = 0, dilations: PerAxis = 1
    ) -> Value:
        """The largest value of each window. The number of windows is rounded down; see `ceil_mode_padding`."""
        geometry = window_geometry(x, strides, padding, dilations)
        op = _within(x, ops.Pool(*geometry, "max_pool", per_axis(window, x.rank - 2)))
        return pool_integers(self, op, x) if x.dtype.is_integer else self.emit(op, x)

    def average_pool(
        self,
        x: Value,
        window: PerAxis,
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        counts_padding: bool = False,
        divisor: int | None = None,
    ) -> Value:
        """The mean of each window. Padding counts as zeros if `counts_padding`, and else is left out.

        With a `divisor`, each sum is divided by that. The mean of integers is rounded toward zero.
        """
        geometry = window_geometry(x, strides, padding, 1)
        op = ops.Pool(*geometry, "average_pool", per_axis(window, x.rank - 2), counts_padding or divisor is not None)
        if x.dtype.is_integer:
            return pool_integers(self, op, x, divisor)
        mean = self.emit(_within(x, op), x)
        if divisor is None:
            return mean
        return self.multiply(mean, self.cast(self.divide(product(op.window), divisor), x.dtype))

    def adaptive_average_pool(self, x: Value, sizes: Sequence[Size]) -> Value:
        """Means that bring the trailing axes to `sizes`. Result i of n pools from `floor(i * length / n)` up to
        `ceil((i + 1) * length / n)`.
        """
        return self.emit(ops.AdaptivePool(tuple(sizes), "adaptive_average"), x)

    def adaptive_max_pool(self, x: Value, sizes: Sequence[Size]) -> Value:
        """As `adaptive_average_pool`, with the largest value of each window."""
        return self.emit(ops.AdaptivePool(tuple(sizes), "adaptive_max"), x)

    def resize(
        self, x: Value, sizes: Sequence[Size], mode: str, coordinates: str, scales: Sequence[float] | None = None
    ) -> Value:
        """The trailing axes interpolated to `sizes`. Modes: nearest, linear, cubic.

        With r = input size / output size, or 1 / scale, position i reads by `coordinates` from: half_pixel
        `(i + 0.5) * r - 0.5`, asymmetric `i * r`, align_corners `i * (input - 1) / (output - 1)`.
        Nearest floors an asymmetric position, and rounds the others half up.
        """
        return self.emit(ops.Resize(tuple(sizes), mode, coordinates, tuple(map(float, scales)) if scales else None), x)

    def softmax(self, x: Value, axis: int = -1) -> Value:
        """`exp(x) / sum(exp(x))` along an axis. A 0-d tensor counts as a vector."""
        if x.rank == 0:
            return self.reshape(self.softmax(self.with_rank(x, 1), axis), ())
        return self.emit(ops.Softmax(normalise_axis(axis, x.rank)), x)

    def log_softmax(self, x: Value, axis: int = -1) -> Value:
        """`log(softmax(x))`, with no underflow in between."""
        if x.rank == 0:
            return self.reshape(self.log_softmax(self.with_rank(x, 1), axis), ())
        if 0 in x.shape:
            return x
        wide = self._widened(x)
        shifted = self.subtract(wide, self.reduce("max", wide, axis, keepdim=True))
        total = self.reduce("sum", self.unary("exp", shifted), axis, keepdim=True)
        return self.cast(self.subtract(shifted, self.unary("log", total)), x.dtype)

    def layer_norm(
        self,
        x: Value,
        scale: Operand | None = None,
        bias: Operand | None = None,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
    ) -> Value:
        """Layer normalisation over `axis` and all after it."""
        op = ops.LayerNorm(normalise_axis(axis, x.rank), float(epsilon))
        return self._normalised(op, x, x.shape[axis:], (scale, 1), (bias, 0))

    def rms_norm(self, x: Value, scale: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-6) -> Value:
        """`x / sqrt(mean(x ** 2) + epsilon) * scale`, over `axis` and all after it."""
        return self._normalised(
            ops.RmsNorm(normalise_axis(axis, x.rank), float(epsilon)), x, x.shape[axis:], (scale, 1)
        )

    def group_norm(
        self, x: Value, groups: int, scale: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
    ) -> Value:
        """Normalisation of each sample's groups of channels. The scale and the bias have one value a channel."""
        return self._normalised(ops.GroupNorm(groups, float(epsilon)), x, x.shape[1:2], (scale, 1), (bias, 0))

    def instance_norm(
        self, x: Value, scale: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
    ) -> Value:
        """`group_norm` with a group for each channel."""
        if not isinstance(channels := x.shape[normalise_axis(1, x.rank)], int):
            raise UnsupportedFormError("the number of channels must be fixed")
        return self.group_norm(x, channels, scale, bias, epsilon=epsilon)

    def batch_norm(
        self,
        x: Value,
        mean: Operand,
        variance: Operand,
        scale: Operand | None = None,
        bias: Operand | None = None,
        *,
        epsilon: float = 1e-5,
    ) -> Value:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, each with one value a channel."""
        parameters = ((mean, 0), (variance, 1), (scale, 1), (bias, 0))
        return self._normalised(ops.BatchNorm(float(epsilon)), x, x.shape[1:2], *parameters)

    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None = None,
        *,
        scale: float | None = None,
        causal: bool = False,
    ) -> Value:
        """Scaled dot-product attention on [..., heads, length, size], with leading axes that broadcast.

        Consecutive query heads may share a key head. A mask is bool (true attends) or additive. With `causal`, query i
        sees keys 0 to i. A query that sees no key gives zeros. The default scale is `1 / sqrt(size)`.
        """
        if scale is None:
            size = query.shape[-1]
            if not isinstance(size, int):
                query, size = self.divide(query, self.cast(self.unary("sqrt", size), query.dtype)), 1
            scale = max(size, 1) ** -0.5
        operands = [query, key, value] if mask is None else [query, key, value, mask]
        rank = max(operand.rank for operand in operands)
        operands = [self.with_rank(operand, max(rank, 4)) for operand in operands]
        batch = broadcast_shapes(self.guards, *(operand.shape[:-3] for operand in operands))
        for index, operand in enumerate(operands):
            if index < 3 or len(batch) > 1:
                spread = self.broadcast_to(operand, (*batch, *operand.shape[-3:]))
                operands[index] = self.reshape(spread, (product(batch), *operand.shape[-3:]))
        result = self.emit(ops.Attention(float(scale), causal), *operands)
        return self.reshape(result, (*batch, *result.shape[1:])[-rank:])

    def _weighted(self, op: Op, x: Value, weight: Operand, bias: Operand | None) -> Value:
        return self.emit(op, *self.promote(x, weight, *([] if bias is None else [bias])))

    def _normalised(self, op: Op, x: Value, shape: Shape, *parameters: tuple[Operand | None, int]) -> Value:
        filled = [self.full(shape, neutral, x.dtype) if given is None else given for given, neutral in parameters]
        return self.cast(self.emit(op, *self.promote(x, *filled)), x.dtype)


def per_axis(setting: T | Sequence[T], count: int) -> tuple[T, ...]:
    settings = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    if len(settings) not in (1, count):
        raise GraphError(f"{list(settings)} does not give one setting for each of {count} spatial axes")
    return settings * count if len(settings) == 1 else settings


def _within(x: Value, pool: ops.Pool) -> ops.Pool:
    """An axis's only window ends with the axis. Some models pool globally with a window of any great size."""
    if pool.counts_padding or set(pool.dilations) != {1}:
        return pool
    window, padding = list(pool.window), list(pool.padding)
    for axis, (size, (before, after), stride) in enumerate(zip(x.shape[2:], pool.padding, pool.strides, strict=True)):
        longest, spare = bounds(size + before)[1], size + before + after - window[axis]
        if 0 < longest < window[axis] and provably_at_most(0, spare) and provably_at_most(spare, stride - 1):
            window[axis], padding[axis] = int(longest), (before, int(longest) - size - before)
    return dataclasses.replace(pool, window=tuple(window), padding=tuple(padding))


def window_geometry(
    x: Value, strides: PerAxis, padding: PaddingLike, dilations: PerAxis
) -> tuple[tuple[int, ...], ops.Padding, tuple[int, ...]]:
    count = x.rank - 2
    return per_axis(strides, count), padding_pairs(padding, count), per_axis(dilations, count)


def padding_pairs(padding: PaddingLike, count: int) -> ops.Padding:
    listed: Sequence[Size | tuple[Size, Size]] = [padding] if isinstance(padding, int) else padding
    amounts: tuple[Size | tuple[Size, Size], ...] = per_axis(listed, count)
    return tuple(amount if isinstance(amount, tuple) else (amount, amount) for amount in amounts)
