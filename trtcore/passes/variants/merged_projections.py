"""Self-attention's three projections as one, whose heads one kernel moves into place where there were three."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Value, resolve
from trtcore.passes.fuse.projections import heads_of, is_plain_split
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import Const, OneOf, P
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import profit

_LAYERS = "queries", "keys", "values"
_PROJECTIONS = [
    heads_of(OneOf(P(ops.Linear, "x", Const(), name=name), P(ops.Linear, "x", Const(), Const(), name=name)))
    for name in _LAYERS
]


def merge_projections(graph: Graph, policy: Policy | None = None) -> Graph:
    has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
    if not has_attention:
        return graph
    return remove_dead_code(apply_rules(graph, [merged_projections], policy=policy, topic="projections"))


def _are_split_alike(match: Match) -> bool:
    query = match.node.operands[0]
    pairs = zip(match.node.operands, _LAYERS, strict=False)
    return all(heads.shape == query.shape and is_plain_split(heads, match[layer]) for heads, layer in pairs)


@rule(P(ops.Attention, *_PROJECTIONS, ...), check=_are_split_alike, pays=profit.merged_projections)
def merged_projections(b: Builder, op: ops.Attention, *operands: Value, x: Value, match: Match) -> Value:
    (batch, heads, length, size), layers = operands[0].shape, [match.producer(name) for name in _LAYERS]
    arrays = [[np.asarray(ops.constant_of(each)) for each in layer.operands[1:]] for layer in layers]
    zeros = np.zeros(resolve(heads * size, {}), x.dtype.numpy)
    weight, bias = (np.concatenate([(*each, zeros)[index] for each in arrays]) for index in (0, 1))
    with b.at(layers[0].location):
        merged = b.linear(x, weight, bias)
    all_heads = b.transpose(b.reshape(merged, (batch, length, 3 * heads, size)), (0, 2, 1, 3))
    return b.emit(op, *b.split(all_heads, [heads] * 3, 1), *operands[3:])
