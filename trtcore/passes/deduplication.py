"""Computes equal things once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, Graph, Node, Region, Value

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
    contents = array.tobytes() if array.nbytes <= _MOST_BYTES_COMPARED else (array.ctypes.data, array.strides)
    return array.dtype.name, array.shape, contents
