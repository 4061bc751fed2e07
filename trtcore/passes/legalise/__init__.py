"""Rewrites a graph into ops that map one to one onto TensorRT layers, and that those layers compute rightly."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.builder.rewriter import as_list
from trtcore.ir import Graph, Op, Region, Value
from trtcore.passes.legalise import attention, elementwise, layout, products, reductions, resampling, windows
from trtcore.passes.legalise.loops import LoopLegaliser
from trtcore.passes.legalise.nans import NanKeeper
from trtcore.passes.legalise.quantisation import place_quantisers
from trtcore.passes.precision.retyping import widen_bytes
from trtcore.passes.simplify.folding import FoldingBuilder
from trtcore.passes.workarounds.branches import flatten_branches
from trtcore.passes.workarounds.chained_reductions import ReductionMerger
from trtcore.passes.workarounds.epilogues import EpilogueFencer
from trtcore.passes.workarounds.misread import fence_misread_values
from trtcore.passes.workarounds.tf32 import ProductSplitter
from trtcore.target import Workaround

_RULES = (
    layout.rules,
    elementwise.rules,
    reductions.rules,
    products.rules,
    attention.rules,
    windows.rules,
    resampling.rules,
)


def legalise(graph: Graph, *, tf32: bool = True) -> Graph:
    """What has no legal form becomes an opaque node, with the reason."""
    graph = widen_bytes(flatten_branches(place_quantisers(graph)))
    graph = LoopLegaliser(_LegalBuilder()).run(NanKeeper().run(graph))
    if Workaround.CHAINED_REDUCTIONS.is_needed:
        graph = ReductionMerger().run(graph)
    graph = fence_misread_values(graph)
    if not tf32 and Workaround.TF32_FLAG.is_needed:
        graph = ProductSplitter(_LegalBuilder()).run(graph)
    return EpilogueFencer().run(graph) if Workaround.EARLY_READS.is_needed else graph


class _LegalBuilder(FoldingBuilder):
    """Applies the rules to every op, and so also to the ops that the rules make."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if not regions:
            if folded := self.folded(op, operands):
                return folded
            for rule in (rule for rules in _RULES for rule in rules.matching(op)):
                if (replacement := rule(self, op, *operands)) is not None:
                    return as_list(replacement)
        return super().emit_all(op, operands, regions)
