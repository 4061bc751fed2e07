"""Finds the levels behind a weight that a model dequantises with ordinary ops, as `(w.to(dtype) - zero) * scale`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trtcore import ops
from trtcore.builder.core import Core
from trtcore.ir import Array, Node, Value

_FEWEST_WEIGHTS = 4096
_BLOCKS = (128, 64, 32, 16)
_LONGEST_CHAIN = 24


class Levels(NamedTuple):
    """A weight is `levels * steps + offsets`."""

    levels: Array
    steps: Array
    offsets: Array
    format: str
    block: int | None = None


def levels_behind(b: Core, weight: Value, axis: int) -> Levels | None:
    """Of a matrix that is summed along `axis`. Steps and offsets are one for each output, or for each block."""
    count = weight.type.element_count
    if not isinstance(count, int) or count < _FEWEST_WEIGHTS or (found := _traced(b, weight)) is None:
        return None
    levels, steps, offsets, format, _ = found
    if not (np.isfinite(steps).all() and np.isfinite(offsets).all()):
        return None
    length = levels.shape[axis]
    for block in (length, *(each for each in _BLOCKS if length % each == 0)):
        grids = [np.moveaxis(each, axis, 1).reshape(-1, length // block, block) for each in (steps, offsets)]
        if all((each == each[..., :1]).all() for each in grids):
            steps, offsets = (np.moveaxis(each[..., 0], 1, axis) for each in grids)
            break
    else:
        return None
    if format != "fp8":
        lowest, highest = int(levels.min()), int(levels.max())
        if highest - lowest > 255:
            return None
        # With no scale, few levels are more likely a mask or a permutation.
        format, half = ("int4", 8) if highest - lowest < 16 and (steps != 1).any() else ("int8", 128)
        shift = (
            0 if -half <= lowest and highest < half else half if lowest >= 0 and highest < 2 * half else lowest + half
        )
        levels, offsets = levels - shift, offsets + shift * steps
    return Levels(levels, steps, offsets, format, None if block == length else block)


def _traced(b: Core, weight: Value) -> Levels | None:
    """With a step and an offset for every level."""
    chain: list[tuple[Node, int]] = []
    if (source := _source(weight, chain, _LONGEST_CHAIN)) is None or (values := b.known_contents(source)) is None:
        return None
    op = source.producer and source.producer.op
    if isinstance(op, ops.QuantizeDequantize):
        levels, steps, format = op.levels(values).astype(np.float32), op.spread_step(values.ndim), op.format
    elif source.dtype.itemsize == 1 or any(node.op.label == "multiply" for node, _ in chain):
        levels, steps, format = values.astype(np.float32), np.ones((), np.float32), "int8"
    else:
        return None
    offsets = np.zeros((), np.float32)
    for node, place in chain:
        if isinstance(node.op, ops.Binary):
            other = b.known_contents(node.operands[1 - place])
            if other is None or node.results[0].shape != node.operands[place].shape:
                return None
            other = other.astype(np.float32)
            if node.op.kind == "multiply":
                steps, offsets = steps * other, offsets * other
            else:
                offsets = offsets + (other if node.op.kind == "add" else -other)
        elif not isinstance(node.op, ops.Cast):
            levels, steps, offsets = (node.op.evaluate(each) for each in np.broadcast_arrays(levels, steps, offsets))
    levels, steps, offsets = np.broadcast_arrays(levels, steps, offsets)
    return Levels(levels, steps, offsets, format)


def _source(x: Value, chain: list[tuple[Node, int]], depth: int) -> Value | None:
    """The integers or the stored levels that x is made from. `chain` gets each op after them, and their place in it."""
    node = x.producer
    if x.dtype.is_integer:
        if node and node.op.label == "subtract" and x.dtype.itemsize > 1:  # a zero point, too wide to wrap
            chain.append((node, 0))
            return node.operands[0]
        return x
    if node is None or not depth or not x.dtype.is_float or not x.type.is_static:
        return None
    if isinstance(node.op, ops.QuantizeDequantize):
        return x if node.op.stored else None
    counts = [math.prod(each.type.shape_at({})) if each.type.is_static else 0 for each in node.operands]
    if isinstance(node.op, ops.Cast | ops.Reshape | ops.Transpose) or node.op.label == "subtract":
        place = 0
    elif node.op.label in ("add", "multiply"):
        place = counts.index(max(counts))
    else:
        return None
    source = _source(node.operands[place], chain, depth - 1)
    chain.append((node, place))
    return source
