"""GELU by tanh in place of erf, where half precision rounds off about as much as the two differ."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Graph, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.variants import profit


def approximate_gelu(graph: Graph, policy: Policy | None = None, everywhere: bool = False) -> Graph:
    return apply_rules(graph, [tanh_gelu], everywhere=everywhere, policy=policy, topic="GELU")


@rule(P("gelu_erf", "x"), check=lambda match: match.result.dtype.is_half, pays=profit.tanh_gelu)
def tanh_gelu(b: Builder, op: ops.Activation, x: Value) -> Value:
    return b.activation("gelu_tanh", x)
