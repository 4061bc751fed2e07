"""GEMV: a half-precision linear layer on one row as a float32 multiply and sum.

TensorRT generates that kernel itself, and fuses the norm or the activation before it into it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import profit


def sum_single_rows(graph: Graph, pays: Callable[[Node], bool] = profit.gemv) -> Graph:
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in filter(pays, filter(_has_one_row, graph.nodes)):
        readers[node.operands[0]].append(node)
    groups: dict[Node, list[Node]] = {}
    for layers in readers.values():
        # TensorRT joins layers of one size itself. Of unlike ones, it would make the first three times as slow.
        are_alike = len({layer.operands[1].shape for layer in layers}) == 1
        groups |= {layer: [layer] if are_alike else layers for layer in layers}
    return remove_dead_code(_Summer(groups).run(graph)) if groups else graph


def _has_one_row(node: Node) -> bool:
    if not isinstance(node.op, ops.Linear):
        return False
    x, weight, *_ = node.operands
    is_row = x.dtype.is_half and x.type.is_static and all(size == 1 for size in x.shape[:-1])
    return is_row and ops.constant_of(weight) is not None and 0 not in weight.shape


class _Summer(Rewriter):
    def __init__(self, groups: dict[Node, list[Node]]) -> None:
        super().__init__()
        self._groups = groups
        self._sums: dict[Node, Value] = {}  # by the first layer of each group

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (group := self._groups.get(node)) is None:
            return None
        b, (x, weight, *bias) = self.b, operands
        if node is group[0]:
            self._sums[node] = self._summed(b.reshape(x, (1, -1)), group)
        start = sum(layer.operands[1].shape[0] for layer in group[: group.index(node)])
        result = b.reshape(b.narrow(self._sums[group[0]], 0, start, weight.shape[0]), node.results[0].shape)
        return b.add(result, *bias) if bias else result

    def _summed(self, row: Value, layers: list[Node]) -> Value:
        b = self.b
        weight = b.concat([b.constant(ops.constant_of(layer.operands[1])) for layer in layers])
        # The same weights wherever the result is a number. As a constant, TensorRT would store them in float32.
        weight = b.where(b.unary("isnan", row), row, weight)
        terms = b.multiply(b.cast(row, DType.FLOAT32), b.cast(weight, DType.FLOAT32))
        return b.cast(b.reduce("sum", terms, 1), row.dtype)
