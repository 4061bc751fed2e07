"""Released helpers that the pipeline does without, in terms of rules and patterns. `trtcore._moved` leads here."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter, as_list
from trtcore.ir import Graph, Node, Value
from trtcore.passes.fuse.projections import move_attention_biases, projection_of, split_projections
from trtcore.passes.precision.accumulation import wants_float32_sums
from trtcore.passes.rewrite import patterns, rules
from trtcore.passes.rewrite.idioms import along, in_float32, per_channel, unbroadcast  # noqa: F401
from trtcore.passes.rewrite.patterns import number_in  # noqa: F401
from trtcore.passes.rewrite.rules import Rules  # noqa: F401
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import convolutions, means, transposing
from trtcore.passes.variants.convolutions import is_plain, strided  # noqa: F401
from trtcore.passes.variants.means import IMAGE_MEANS  # noqa: F401
from trtcore.passes.variants.profit import CHANNEL_TILE  # noqa: F401

Form: TypeAlias = Callable[[Builder, Node, list[Value]], Value | None]
Match: TypeAlias = patterns.Bindings
Pattern: TypeAlias = str | float | tuple[Any, ...]
Rule: TypeAlias = rules.Rewrite
RuleT = TypeVar("RuleT", bound=Rule)


def match(value: Value, *trees: Pattern) -> Match | None:
    """The named values of the first tree of `("label:name", operand, ...)` that fits."""
    return patterns.OneOf(*map(_pattern, trees)).match(value)


def _pattern(tree: Pattern) -> patterns.Pattern:
    if not isinstance(tree, tuple):
        return patterns.uncast(tree)
    label, _, name = tree[0].partition(":")
    return patterns.uncast(patterns.P(label, *map(_pattern, tree[1:]), name=name or "_"))


class Readers(defaultdict[Value, list[Node | None]]):
    """The nodes that read each value. None stands for the graph's outputs."""

    def __init__(self, graph: Graph) -> None:
        self._uses = Uses(graph)
        values = [*graph.outputs, *(value for node in graph.nodes for value in node.reads())]
        super().__init__(list, {value: list(self._uses.readers(value)) for value in values})

    def are_one(self, value: Value) -> bool:
        return len(self[value]) == 1

    def projection(self, heads: Value) -> Node | None:
        return projection_of(heads, self._uses)


def lighten_projections(graph: Graph) -> Graph:
    return remove_dead_code(move_attention_biases(remove_dead_code(split_projections(graph))))


def reform_convolutions(graph: Graph, forms: Sequence[Form]) -> Graph:
    """Each node takes the first of the forms that fits it."""

    class Reformer(Rewriter):
        def replace(self, node: Node, operands: list[Value]) -> Replacement:
            return next(filter(None, (form(self.b, node, operands) for form in forms)), None)

    return remove_dead_code(Reformer().run(graph))


def _form(rule: rules.Rule) -> Form:
    def form(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        for found in rule.matches(dataclasses.replace(node, operands=tuple(operands)), None):
            if (replacement := rule.apply(b, found, operands, found.values)) is not None:
                return as_list(replacement)[0]
        return None

    return form


def widened(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    return in_float32(b, node.op, *operands) if wants_float32_sums(node, True) else None


shuffled_upsampling = _form(convolutions.shuffled_upsampling)
pixel_product = _form(convolutions.pixel_gemm)
split_depth = _form(convolutions.split_k)
paired_columns = _form(convolutions.paired_columns)
pooled_mean = _form(means.pooled_mean)
pooled_strips = _form(means.pooled_strips)
transposed = _form(transposing.for_float32_accumulation(True))
transposed_where_faster = _form(transposing.transposed_convolution)
