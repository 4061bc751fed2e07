"""The pass that gives each convolution and mean the first of its variants that is allowed, valid and pays."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Graph
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.rules import Rule
from trtcore.passes.settings import Settings
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.variants import convolutions, means, transposing


def vary_layers(graph: Graph, settings: Settings) -> Graph:
    if not any(isinstance(x.op, ops.Conv | ops.ConvTranspose) or x.op in means.IMAGE_MEANS for x in graph.nodes):
        return graph
    allowed = _allowed_rules(settings)
    return remove_dead_code(apply_rules(graph, allowed, policy=settings.policy, topic="layers")) if allowed else graph


def _allowed_rules(settings: Settings) -> list[Rule]:
    variants, by_rule = settings.variants, settings.picks_kernels_by_rule
    accumulates_in_half = settings.float32_sums is False
    choices = {
        convolutions.shuffled_upsampling: variants.shuffled_upsampling,
        convolutions.pixel_gemm: variants.pixel_products,
        convolutions.im2col: variants.split_depth and not accumulates_in_half,
        convolutions.shifted_taps: variants.shifted_taps and by_rule,
        transposing.for_float32_accumulation(settings.float32_sums, variants.strided_blocks): by_rule,
        convolutions.split_k: variants.split_depth and accumulates_in_half,
        convolutions.paired_columns: variants.paired_columns and by_rule,
        transposing.transposed_convolution: variants.transposed_convolutions and by_rule,
        means.pooled_mean: variants.pooled_means,
        means.pooled_strips: variants.pooled_strips and by_rule,
    }
    return [rule for rule, is_allowed in choices.items() if is_allowed]
