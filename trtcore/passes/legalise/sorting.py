"""A stable merge sort, for what TensorRT's top-k cannot order.

Short runs are sorted by comparing all pairs. Then many runs are merged at once: an element's new place is the number
of elements before it, which a binary search finds in each run. A tag, which starts as the position, breaks all ties.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.core import Operand
from trtcore.builder.rewriter import Replacement
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds, ceil_divide, product, size_max, size_min
from trtcore.passes.rewrite.rules import Rules
from trtcore.target import LIMITS

rules = Rules()

_LONGEST = 2**28  # so that the tags fit in int32
# Each element meets this many others at a time, or as many as keep the pairs to what a GPU takes in one go.
_WIDTHS, _PAIRS_AT_ONCE = (8, 128), 2**22
_SHORTEST_RUN, _LONGEST_SINGLE_RUN = 32, 512


@rules.on(ops.TopK)
def merge_sort(b: Builder, op: ops.TopK, x: Value) -> Replacement:
    if (not op.stable and bounds(op.k)[1] <= LIMITS.top_k) or op.k == 0 or 0 in x.shape:
        return None
    moved = b.move_axis(x, op.axis, -1)
    rows = b.reshape(moved, (product(moved.shape[:-1]), moved.shape[-1]))
    positions = sorted_positions(b, rows, op.k, largest=op.largest)
    results = b.gather_elements(rows, positions, 1), b.cast(positions, DType.INT64)
    return [b.move_axis(b.reshape(each, (*moved.shape[:-1], op.k)), -1, op.axis) for each in results]


def sorted_positions(b: Builder, x: Value, k: Size, *, largest: bool, valid: Value | None = None) -> Value:
    """As int32, the positions of the first k in each row of a matrix. Those that are not `valid` come last."""
    (rows, length), most = x.shape, bounds(x.shape[1])[1]
    if most > _LONGEST:
        found = "has no upper limit" if most == math.inf else f"may have {most}"
        raise UnsupportedFormError(f"it orders at most {_LONGEST} elements of an axis, and this one {found}")
    levels, fan = _plan(int(most), bounds(x.type.element_count)[1])
    count = fan**levels
    run = size_max(ceil_divide(length, count), 1)
    span = max(math.ceil(most / count), 1) * count
    keys, tags = _keyed(b, x, valid, run * count, span, largest)
    runs = _Runs(b, *(b.reshape(each, (rows * count, run)) for each in (keys, tags)), largest)
    runs = runs.placed(runs.ranks_within())
    for _ in range(levels):
        count //= fan
        runs = runs.cut(int(bounds(k)[1])).merged(rows * count, fan)
    return b.remainder(b.narrow(runs.tags, 1, 0, k), span)


def padded_to(b: Builder, x: Value, axis: int, length: Size, value: Operand) -> Value:
    """Unlike `pad`, it takes on trust that the length is no less than the axis has."""
    if length == x.shape[axis]:
        return x
    padding = tuple((0, length - size if each == axis else 0) for each, size in enumerate(x.shape))
    return b.emit(ops.Pad(padding, "constant"), x, b.tensor(value, x.dtype))


def _plan(length: int, elements: float) -> tuple[int, int]:
    """The number of merges, and of the runs that each joins."""
    width = int(min(max(_PAIRS_AT_ONCE // max(min(elements, _PAIRS_AT_ONCE), 1), _WIDTHS[0]), _WIDTHS[1]))
    count = math.ceil(length / max(width, _SHORTEST_RUN))
    if count <= 1 or (length <= _LONGEST_SINGLE_RUN and elements * length <= _PAIRS_AT_ONCE):
        return 0, 1
    levels = math.ceil(math.log(count, width))
    return levels, math.ceil(count ** (1 / levels))


def _keyed(b: Builder, x: Value, valid: Value | None, length: Size, span: int, largest: bool) -> tuple[Value, Value]:
    """Padded keys with no NaN. Multiples of `span` in the tags set NaN and padding apart from infinity."""
    x = b.cast(x, DType.FLOAT32) if x.dtype.is_half else x
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    last, tiers = b.constant(lowest if largest else highest, x.dtype), b.constant(0, DType.INT32)
    if x.dtype.is_float:
        is_nan = b.unary("isnan", x)
        x = b.where(is_nan, math.inf, x)
        tiers = b.where(is_nan, b.constant(0 if largest else span, DType.INT32), span if largest else 0)
    if valid is not None:
        x, tiers = b.where(valid, x, last), b.where(valid, tiers, 2 * span)
    tiers = padded_to(b, b.broadcast_to(tiers, x.shape), 1, length, 2 * span)
    return padded_to(b, x, 1, length, last), b.add(tiers, b.iota(length, DType.INT32))


@dataclass(frozen=True)
class _Runs:
    """Keys and tags of [runs, length]."""

    b: Builder
    keys: Value
    tags: Value
    largest: bool

    def ranks_within(self) -> Value:
        b = self.b
        others, own = ([b.unsqueeze(each, axis) for each in (self.keys, self.tags)] for axis in (1, 2))
        return b.reduce("sum", b.cast(self._precedes(*others, *own), DType.INT32), 2)

    def placed(self, ranks: Value) -> _Runs:
        b = self.b
        keys, tags = (
            b.scatter_elements(b.full(ranks.shape, 0, each.dtype), ranks, b.reshape(each, ranks.shape), 1)
            for each in (self.keys, self.tags)
        )
        return _Runs(b, keys, tags, self.largest)

    def cut(self, most: int) -> _Runs:
        length = size_min(self.keys.shape[1], max(most, 1))
        keys, tags = (self.b.narrow(each, 1, 0, length) for each in (self.keys, self.tags))
        return _Runs(self.b, keys, tags, self.largest)

    def merged(self, groups: Size, fan: int) -> _Runs:
        b, length = self.b, self.keys.shape[1]
        tables = [b.flatten(each) for each in (self.keys, self.tags)]
        own = [b.reshape(each, (groups, 1, fan * length)) for each in (self.keys, self.tags)]
        size = b.tensor(length, DType.INT32)
        origins = b.reshape(b.subtract(b.multiply(b.iota(groups * fan, DType.INT32), size), 1), (groups, fan, 1))
        found, ends = origins, b.add(origins, size)  # the last element known to come first, and the last of all
        for bit in reversed(range(int(bounds(length)[1]).bit_length())):
            probe = b.minimum(b.add(found, 1 << bit), ends)
            found = b.where(self._precedes(*(b.gather(each, probe) for each in tables), *own), probe, found)
        return self.placed(b.reduce("sum", b.subtract(found, origins), 1))

    def _precedes(self, *pairs: Value) -> Value:
        b, (key, tag, other_key, other_tag) = self.b, pairs
        wins = b.greater(key, other_key) if self.largest else b.less(key, other_key)
        return b.logical_or(wins, b.logical_and(b.equal(key, other_key), b.less(tag, other_tag)))
