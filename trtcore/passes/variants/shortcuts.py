"""A residual block's last convolution and that of its shortcut as one, which writes their sum and nothing else."""

from __future__ import annotations

import functools

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value, provably_at_most
from trtcore.passes.fuse.projections import Readers
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.folding import FoldingBuilder
from trtcore.passes.variants.convolutions import is_plain, strided


def merge_shortcuts(graph: Graph) -> Graph:
    has_any = any(isinstance(node.op, ops.Conv) for node in graph.nodes)
    return remove_dead_code(_Merger(graph).run(graph)) if has_any else graph


class _Merger(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(FoldingBuilder())
        self._readers = Readers(graph)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node.op.label != "add" or operands[0].shape != operands[1].shape:
            return None
        b, images, weights, biases = self.b, [], [], []
        for term in node.operands:
            layer = term.producer
            if layer is None or not isinstance(layer.op, ops.Conv) or not self._readers.are_one(term):
                return None
            x, weight, *bias = (self._new[each] for each in layer.operands)
            if not is_plain(layer) or weight.shape[2:] != (1, 1) or layer.op.padding != ((0, 0),) * 2:
                return None
            if not isinstance(x.shape[1], int):
                return None
            images.append(strided(b, x, layer.op.strides))
            weights.append(weight)
            biases += [b.cast(each, DType.FLOAT32) for each in bias]
        # Joining the inputs is a copy, which must be smaller than the result that it saves.
        if not provably_at_most(sum(each.shape[1] for each in weights), operands[0].shape[1]):
            return None
        bias = [b.cast(functools.reduce(b.add, biases), operands[0].dtype)] if biases else []
        return b.conv(b.concat(images, 1), b.concat(weights, 1), *bias)
