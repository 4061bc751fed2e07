"""Convolution whose taps are moved by offsets from data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder.control import Control
from trtcore.builder.layers import PaddingLike, PerAxis, window_geometry
from trtcore.errors import GraphError
from trtcore.ir import DType, Size, Value, bounds, product
from trtcore.ops.rules import need_shape


class Deformable(Control):
    def deformable_conv(
        self,
        x: Value,
        weight: Value,
        offsets: Value,
        mask: Value | None = None,
        bias: Value | None = None,
        *,
        strides: PerAxis = 1,
        padding: PaddingLike = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        offset_groups: int = 1,
    ) -> Value:
        """`conv`, with each tap moved by an offset, read by linear interpolation among zeros, and scaled by `mask`.

        `offsets` is [batch, offset groups * taps * axes, ...], and `mask` is [batch, offset groups * taps, ...].
        """
        b, conv = self, ops.Conv(*window_geometry(x, strides, padding, dilations), groups)
        batch, outputs, *sizes = conv.infer(b.guards, x.type, weight.type).shape
        channels, window = weight.shape[1] * groups, weight.shape[2:]
        if offset_groups < 1 or channels % offset_groups != 0:
            raise GraphError(f"{offset_groups} offset groups do not divide {channels} channels")
        taps, places, count = product(window), product(sizes), len(sizes)
        need_shape(b.guards, offsets.type, (batch, offset_groups * taps * count, *sizes), "the offsets")
        need_shape(b.guards, None if mask is None else mask.type, (batch, offset_groups * taps, *sizes), "the mask")

        moves = b.reshape(b._widened(offsets), (batch, offset_groups, taps, count, places))
        positions = []
        for axis, (before, _) in enumerate(conv.padding):
            starts = b.subtract(b.multiply(_coordinates(b, sizes, axis), conv.strides[axis]), before)
            reach = b.unsqueeze(b.multiply(_coordinates(b, window, axis), conv.dilations[axis]), 1)
            positions.append(b.add(b.select(moves, 3, axis), b.add(starts, reach)))
        images = b.reshape(x, (batch, offset_groups, channels // offset_groups, *x.shape[2:]))
        samples = _interpolated(b, images, positions, mask and b.reshape(mask, positions[0].shape))
        columns = b.reshape(b.move_axis(b.cast(samples, x.dtype), -1, 2), (batch, channels * taps, *sizes))
        return b.conv(columns, b.reshape(weight, (outputs, weight.shape[1] * taps, *[1] * count)), bias, groups=groups)


def _coordinates(b: Control, shape: Sequence[Size], axis: int) -> Value:
    """Along one axis, of each place of a grid in turn."""
    line = b.reshape(b.iota(shape[axis], DType.INT32), (shape[axis], *[1] * (len(shape) - 1 - axis)))
    return b.flatten(b.broadcast_to(line, shape))


def _interpolated(b: Control, images: Value, positions: Sequence[Value], scale: Value | None) -> Value:
    """[batch, group, channels, ...] read at [batch, group, tap, place], which gives that shape with channels last."""
    batch, groups, channels, *sizes = images.shape
    # All that lies outside reads a border of zeros. Channels go last, so that each read is contiguous.
    padded = b.move_axis(b.pad(images, [(1, 2)] * len(sizes)), 2, -1)
    table = b.flatten(padded, 0, -2)
    index_type = DType.INT32 if bounds(table.shape[0] * channels)[1] < 2**31 else DType.INT64
    first, shares = b.reshape(b.iota(batch * groups, index_type), (batch, groups, 1, 1)), []
    for position, size in zip(positions, sizes, strict=True):
        is_inside = b.logical_and(b.greater(position, -1), b.less(position, size))
        inside = b.where(is_inside, position, size)
        floor = b.unary("floor", inside)
        first = b.add(b.multiply(first, size + 3), b.add(b.cast(floor, index_type), 1))
        fraction = b.where(b.unary("isnan", position), position, b.subtract(inside, floor))
        shares.append((b.subtract(1, fraction), fraction))
    steps = [product(size + 3 for size in sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = []
    for corner in itertools.product((0, 1), repeat=len(sizes)):
        share = functools.reduce(b.multiply, (pair[side] for pair, side in zip(shares, corner, strict=True)))
        pixels = b.gather(table, b.add(first, sum(itertools.compress(steps, corner))))
        terms.append(b.multiply(pixels, b.unsqueeze(share if scale is None else b.multiply(share, scale), -1)))
    return functools.reduce(b.add, terms)
