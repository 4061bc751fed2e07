"""Carries a short sequence through a transformer at a round length, for which TensorRT picks far better kernels.

Only ops that keep tokens apart get the added ones, so what those hold does not matter.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, product
from trtcore.ops.rules import replace_axis
from trtcore.passes.rewrite.policy import PLAIN, Policy, site_key
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import profit
from trtcore.passes.variants.slice_pushdown import keeps_positions_apart, reads_rounded

_TILES = 64, 128


def pad_tokens(graph: Graph, paying: Container[int] | None = None, policy: Policy | None = None) -> Graph:
    """`paying` has the lengths to pad, in place of the default policy."""
    queries = (node.operands[0] for node in graph.nodes if isinstance(node.op, ops.Attention))
    shapes = (query.type.shape_at({}) for query in queries if query.type.is_static and query.dtype.is_half)
    widths = {length: heads * size for batch, heads, length, size in shapes if batch == 1 and length > 1}
    for length, width in sorted(widths.items()):
        rounded = {f"{each} tokens": each for tile in _TILES if (each := -(-length // tile) * tile) > length}
        usual = (
            profit.padded_length(length, width)
            if paying is None
            else max(rounded.values(), default=0) * (length in paying)
        )
        default = f"{usual} tokens" if usual > length else PLAIN
        key = site_key(f"padding of {length} tokens", graph)
        if rounded and (choice := (policy or Policy()).choose(key, rounded, default, graph, None)) != PLAIN:
            graph = remove_dead_code(_Padder(length, rounded[choice]).run(graph))
    return graph


class _Padded(NamedTuple):
    value: Value
    axis: int


class _Padder(Rewriter):
    """Each value that it pads is replaced by a slice of the padded one, which the next layer then does without."""

    def __init__(self, length: int, round_length: int) -> None:
        super().__init__()
        self._length, self._round_length = length, round_length
        self._padded: dict[Value, _Padded] = {}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not operands or node.regions or not all(x.type.is_static for x in operands) or reads_rounded(node):
            return None
        if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice):
            padded = self._moved(node, self._padded[operands[0]]) if operands[0] in self._padded else None
        else:
            padded = self._computed(node, operands)
        if padded is None:
            return None
        result = self.b.narrow(padded.value, padded.axis, 0, self._length)
        self._padded[result] = padded
        return result

    def _moved(self, node: Node, source: _Padded) -> _Padded | None:
        (x, axis), shape = source, node.results[0].shape
        if isinstance(node.op, ops.Transpose):
            return _Padded(self.b.emit(node.op, x), node.op.permutation.index(axis))
        if isinstance(node.op, ops.Slice):
            return None if node.op.axis == axis else _Padded(self.b.emit(node.op, x), axis)
        for new_axis, size in enumerate(shape):
            if size == self._length and product(shape[:new_axis]) == product(x.shape[:axis]):
                return _Padded(self.b.reshape(x, replace_axis(shape, new_axis, x.shape[axis])), new_axis)
        return None

    def _computed(self, node: Node, operands: list[Value]) -> _Padded | None:
        result, x = node.results[0], operands[0]
        if isinstance(node.op, ops.Elementwise | ops.Cast):
            axes = [self._padded[x].axis - x.rank for x in operands if x in self._padded]
            if not axes or not operands[-1].dtype.is_float:  # an added zero must not become an integer divisor
                return None
            return _Padded(self.b.emit(node.op, *(self._along(x, axes[0]) for x in operands)), result.rank + axes[0])
        starts = isinstance(node.op, ops.LayerNorm | ops.Linear) and x.shape[:-1] == (1, self._length)
        axis = self._padded[x].axis if x in self._padded else 1 if starts else None
        if axis is None or not keeps_positions_apart(node, axis):
            return None
        return _Padded(self.b.emit(node.op, self._along(x, axis - x.rank), *operands[1:]), axis)

    def _along(self, x: Value, axis_from_end: int) -> Value:
        axis = x.rank + axis_from_end
        if axis < 0 or x.shape[axis] == 1:
            return x
        if x in self._padded and self._padded[x].axis == axis:
            return self._padded[x].value
        return self.b.pad(x, [(0, self._round_length - self._length)] + [(0, 0)] * (x.rank - 1 - axis))
