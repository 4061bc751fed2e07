"""A residual block's last convolution and that of its shortcut as one, which writes their sum and nothing else."""

from __future__ import annotations

import functools

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Node, Op, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P, Pattern, Sole
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.folding import FoldingBuilder, fold_constants
from trtcore.passes.variants import profit
from trtcore.passes.variants.convolutions import UNPADDED, is_plain, strided


def merge_shortcuts(graph: Graph, policy: Policy | None = None) -> Graph:
    """It also folds the weights that the stems' pass has rearranged: later variants need constants."""
    if not any(isinstance(node.op, ops.Conv) for node in graph.nodes):
        return graph
    merged = apply_rules(graph, [merged_shortcut], FoldingBuilder(), policy=policy, topic="shortcuts")
    return remove_dead_code(fold_constants(graph) if merged is graph else merged)


def _is_pointwise(conv: Node) -> bool:
    x, weight, *_ = conv.operands
    return is_plain(conv) and weight.shape[2:] == (1, 1) and isinstance(x.shape[1], int)


def _conv1x1(name: str) -> Pattern:
    return Sole(P(ops.Conv, "_", f"{name}_weight", ..., name=name, padding=UNPADDED, where=_is_pointwise))


@rule(
    P("add", _conv1x1("main"), _conv1x1("skip")),
    check=lambda match: match["main"].shape == match["skip"].shape,
    pays=profit.merged_shortcut,
)
def merged_shortcut(b: Builder, op: Op, *terms: Value) -> Value | None:
    images, weights, biases = [], [], []
    for term in terms:
        if term.producer is None or not isinstance(conv := term.producer.op, ops.Conv):
            return None  # it has been folded
        x, weight, *bias = term.producer.operands
        images.append(strided(b, x, conv.strides))
        weights.append(weight)
        biases += [b.cast(each, DType.FLOAT32) for each in bias]
    bias = [b.cast(functools.reduce(b.add, biases), terms[0].dtype)] if biases else []
    return b.conv(b.concat(images, 1), b.concat(weights, 1), *bias)
