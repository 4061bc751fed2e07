"""The builder that makes only ops that TensorRT has a layer for."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.builder.rewriter import as_list
from trtcore.ir import Graph, Op, Region, Value
from trtcore.passes.legalise import (
    attention,
    detection,
    elementwise,
    layout,
    matrices,
    products,
    reductions,
    resampling,
    scattering,
    signals,
    sorting,
    windows,
)
from trtcore.passes.legalise.loops import LoopLegaliser
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.rewrite.rules import Rules
from trtcore.passes.simplify.folding import FoldingBuilder

_RULES = Rules(
    rule
    for module in (
        sorting,
        scattering,
        detection,
        signals,
        matrices,
        layout,
        elementwise,
        reductions,
        products,
        attention,
        windows,
        resampling,
    )
    for rule in module.rules
)


def legalise_ops(graph: Graph) -> Graph:
    """What has no legal form becomes an opaque node, with the reason."""
    return replayed(graph, LoopLegaliser(LegalBuilder()))


class LegalBuilder(FoldingBuilder):
    """A builder that applies the rules to every op, and so also to the ops that the rules make."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if not regions:
            if folded := self.folded(op, operands):
                return folded
            for rule in _RULES.matching(op):
                if (replacement := rule(self, op, *operands)) is not None:
                    return as_list(replacement)
        return super().emit_all(op, operands, regions)
