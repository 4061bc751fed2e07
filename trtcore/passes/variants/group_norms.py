"""Group norm as ONNX exporters write it, an instance norm between reshapes, as the one op that has a fast kernel."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Op, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import Const, OneOf, P, Sole, op_of
from trtcore.passes.rewrite.rules import Match, rule

_NORMED = P(ops.Reshape, Sole(P(ops.GroupNorm, P(ops.Reshape, "x"), Const("ones"), Const("zeros"), name="norm")))
_SCALED = P("multiply", Sole(_NORMED), Const("scale"))


def join_group_norms(graph: Graph) -> Graph:
    return apply_rules(graph, [joined_group_norm])


def _is_a_group_norm(match: Match) -> bool:
    x, norm = match["x"], match["norm"]
    groups = op_of(norm, ops.GroupNorm).groups
    if x.rank < 3 or x.type != match.result.type or norm.shape[:2] != (x.shape[0], groups) or x.shape[1] % groups != 0:
        return False
    for_each_channel = (x.shape[1], *[1] * (x.rank - 2))
    parameters = (match[name] for name in ("scale", "bias") if name in match.values)
    is_affine = all(each.shape in (for_each_channel, (1, *for_each_channel)) for each in parameters)
    return is_affine and bool(
        np.all(ops.constant_of(match["ones"]) == 1) and not np.any(ops.constant_of(match["zeros"]))
    )


@rule(P("add", OneOf(Sole(_SCALED), Sole(_NORMED)), Const("bias")), check=_is_a_group_norm)
def joined_group_norm(b: Builder, op: Op, *terms: Value, x: Value, match: Match) -> Value:
    norm = op_of(match["norm"], ops.GroupNorm)
    scale, bias = (ops.constant_of(match[name]) if name in match.values else None for name in ("scale", "bias"))
    vectors = (None if each is None else each.reshape(-1) for each in (scale, bias))
    return b.group_norm(x, norm.groups, *vectors, epsilon=norm.epsilon)
