"""Rules: named local rewrites, each a pattern, its conditions and a function that builds the replacement."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement
from trtcore.ir import Node, Op, Value
from trtcore.passes.rewrite.patterns import Bindings, P
from trtcore.passes.rewrite.uses import Uses

Rewrite: TypeAlias = Callable[..., Replacement]
Condition: TypeAlias = Callable[["Match"], bool]


@dataclass(frozen=True)
class Match:
    """A place where a rule's pattern fits, in the graph as it was before the pass."""

    rule: Rule
    node: Node
    values: Bindings
    known_uses: Uses | None

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    @property
    def result(self) -> Value:
        return self.node.results[0]

    @property
    def uses(self) -> Uses:
        assert self.known_uses is not None, "uses are known only in a whole graph"
        return self.known_uses

    def producer(self, name: str) -> Node:
        """The node of a named value that an op's pattern matched."""
        node = self.values[name].producer
        assert node is not None
        return node


@dataclass(frozen=True, eq=False)
class Rule:
    """A local rewrite. `rewrite(builder, op, *operands)` gives the replacement, or None to leave the node.

    Its keyword-only parameters get the `match`, or the pattern's values of their names as they are in the new graph.
    `check` says whether the rewrite is valid at a match, and `pays` whether it is faster there.
    """

    rewrite: Rewrite
    patterns: tuple[P, ...]
    check: Condition | None = None
    pays: Condition | None = None

    @property
    def name(self) -> str:
        return self.rewrite.__name__

    def matches(self, node: Node, uses: Uses | None, *, everywhere: bool = False) -> Iterator[Match]:
        """The valid ones that pay, or with `everywhere` all valid ones."""
        conditions = [each for each in (self.check, None if everywhere else self.pays) if each]
        for pattern in self.patterns:
            for values in pattern.at(node, uses):
                match = Match(self, node, values, uses)
                if all(holds(match) for holds in conditions):
                    yield match

    def apply(self, b: Builder, match: Match, operands: Sequence[Value], values: Mapping[str, Value]) -> Replacement:
        keywords = {name: match if name == "match" else values.get(name) for name in self._keywords}
        return self.rewrite(b, match.node.op, *operands, **keywords)

    def __call__(self, b: Builder, op: Op, *operands: Value) -> Replacement:
        """The replacement for an op that is about to be emitted. Its node has no results yet, and no uses."""
        for match in self.matches(Node(op, operands, b.location), None):
            if (replacement := self.apply(b, match, operands, match.values)) is not None:
                return replacement
        return None

    @functools.cached_property
    def _keywords(self) -> list[str]:
        return inspect.getfullargspec(self.rewrite).kwonlyargs


def rule(
    *patterns: P | type[Op], check: Condition | None = None, pays: Condition | None = None
) -> Callable[[Rewrite], Rule]:
    """A decorator that makes a function the rule for nodes that fit any of the patterns. `ops.X` is `P(ops.X)`."""
    return lambda rewrite: Rule(rewrite, tuple(x if isinstance(x, P) else P(x) for x in patterns), check, pays)


class Rules:
    """Rules in the order that they are tried, indexed by op."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._rules = list(rules)
        self._by_op: dict[tuple[type[Op], str], list[Rule]] = {}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def on(self, *patterns: P | type[Op], check: Condition | None = None) -> Callable[[Rewrite], Rule]:
        """As `rule`, and the rule joins these."""

        def register(rewrite: Rewrite) -> Rule:
            self._rules.append(rule(*patterns, check=check)(rewrite))
            self._by_op.clear()
            return self._rules[-1]

        return register

    def matching(self, op: Op) -> Iterator[Rule]:
        """Those that have a pattern for this kind of op."""
        if (key := (type(op), op.label)) not in self._by_op:
            self._by_op[key] = [each for each in self._rules if any(x.is_for(*key) for x in each.patterns)]
        return iter(self._by_op[key])
