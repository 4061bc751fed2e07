"""Computes equal things once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, DType, Graph, Node, Region, Value

# Larger constants are equal only if they are the same memory, as tied weights are.
_MOST_BYTES_COMPARED = 4096


def deduplicate(graph: Graph) -> Graph:
    return _Deduplicator().run(graph)


class _Deduplicator(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._seen: ChainMap[Hashable, list[Value]] = ChainMap()

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node.regions or isinstance(node.op, ops.Opaque):
            return None
        key = _array_key(node.op.value) if isinstance(node.op, ops.Constant) else (node.op, *operands)
        if key not in self._seen:
            self._seen[key] = self.copy(node, operands)
        return self._seen[key]

    def copy_region(self, region: Region) -> Region:
        outer, self._seen = self._seen, self._seen.new_child()
        copied = super().copy_region(region)
        self._seen = outer
        return copied


def _array_key(array: Array) -> Hashable:
    # Weights that merely happen to be equal, as new biases are, stay apart so that they can be refitted.
    may_be_weight = DType.of(array.dtype).is_float and array.size > 1
    is_compared = array.nbytes <= _MOST_BYTES_COMPARED and not may_be_weight
    return array.dtype.name, array.shape, array.tobytes() if is_compared else (array.ctypes.data, array.strides)
