"""Computes equal things once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, DType, Graph, Node, Region, Value
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.simplify.folding import FoldingBuilder, can_fold

# Larger constants are equal only if they are the same memory, as tied weights are.
_MOST_BYTES_COMPARED = 4096


def deduplicate(graph: Graph) -> Graph:
    return replayed(graph, _Deduplicator()) if _has_duplicates(graph) else graph


def deduplicate_and_fold(graph: Graph) -> Graph:
    """`deduplicate` and then `fold_constants`, in one replay."""
    has_work = _has_duplicates(graph) or any(map(can_fold, graph.body.walk()))
    return replayed(graph, _Deduplicator(FoldingBuilder())) if has_work else graph


def _has_duplicates(graph: Graph) -> bool:
    keys = [key for node in graph.body.walk() if (key := _key(node, node.operands)) is not None]
    return len(set(keys)) < len(keys)


class _Deduplicator(Rewriter):
    def __init__(self, builder: Builder | None = None) -> None:
        super().__init__(builder)
        self._seen: ChainMap[Hashable, list[Value]] = ChainMap()

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (key := _key(node, operands)) is None:
            return None
        if key not in self._seen:
            self._seen[key] = self.copy(node, operands)
        return self._seen[key]

    def copy_region(self, region: Region) -> Region:
        outer, self._seen = self._seen, self._seen.new_child()
        copied = super().copy_region(region)
        self._seen = outer
        return copied


def _key(node: Node, operands: Sequence[Value]) -> Hashable | None:
    if node.regions or isinstance(node.op, ops.Opaque):
        return None
    if isinstance(node.op, ops.SharedWeight | ops.PackedWeight):
        return node.op.name, *(_array_key(x) for x in node.op.attributes.values() if not isinstance(x, str))
    return _array_key(node.op.value) if isinstance(node.op, ops.Constant) else (node.op, *operands)


def _array_key(array: Array) -> Hashable:
    # Weights that merely happen to be equal, as new biases are, stay apart so that they can be refitted.
    may_be_weight = DType.of(array.dtype).is_float and array.size > 1
    is_compared = array.nbytes <= _MOST_BYTES_COMPARED and not may_be_weight
    return array.dtype.name, array.shape, array.tobytes() if is_compared else (array.ctypes.data, array.strides)
