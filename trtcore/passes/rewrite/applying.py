"""Applies rules to a graph, in one replay."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Node, Value
from trtcore.passes.rewrite.policy import PLAIN, Policy, site_key
from trtcore.passes.rewrite.rules import Match, Rule, Rules
from trtcore.passes.rewrite.uses import Uses


def apply_rules(
    graph: Graph,
    rules: Iterable[Rule],
    builder: Builder | None = None,
    *,
    everywhere: bool = False,
    policy: Policy | None = None,
    topic: str = "",
) -> Graph:
    """The graph with each node replaced by the first rule that takes it. With no match, there is no replay.

    With `everywhere`, a rule applies wherever it is valid, whether or not it pays. With a `policy`, each node where
    one is valid is a site of that `topic`.
    """
    indexed, uses, matches = Rules(rules), Uses(graph), {}
    for node in graph.body.walk():
        valid = [x for each in indexed.matching(node.op) for x in each.matches(node, uses, everywhere=True)]
        if found := valid if everywhere or not valid else _chosen(valid, policy, topic):
            matches[node] = found
    if not matches:
        return graph
    applier = _Applier(matches, builder)
    rewritten = applier.run(graph)
    return rewritten if applier.has_changed else graph


def _chosen(valid: list[Match], policy: Policy | None, topic: str) -> list[Match]:
    paying = [each for each in valid if each.rule.pays is None or each.rule.pays(each)]
    if policy is None:
        return paying
    node, default = valid[0].node, paying[0].rule.name if paying else PLAIN
    choice = policy.choose(site_key(topic, node), (x.rule.name for x in valid), default, valid[0].uses.graph, node)
    return paying if choice == default else [each for each in valid if each.rule.name == choice]


class _Applier(Rewriter):
    def __init__(self, matches: Mapping[Node, Sequence[Match]], builder: Builder | None) -> None:
        super().__init__(builder)
        self.has_changed = False
        self._matches = matches

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        for match in self._matches.get(node, ()):
            values = {name: self._new[old] for name, old in match.values.items() if old not in node.results}
            try:
                replacement = match.rule.apply(self.b, match, operands, values)
            except UnsupportedFormError:
                self.has_changed = True  # the node becomes opaque
                raise
            except Exception as error:
                error.add_note(f"in the rule {match.rule.name}, at {node}")
                raise
            if replacement is not None:
                self.has_changed = True
                return replacement
        return None
