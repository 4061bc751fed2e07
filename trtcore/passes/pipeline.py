"""The list of passes, and a function for each part of it that other code runs. See docs/contributing/passes.md."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from trtcore import ops
from trtcore.ir import DType, Graph
from trtcore.ops.quantisation import LEVELS
from trtcore.options import MAX_DATA_SIZE
from trtcore.passes.fuse.projections import move_attention_biases, split_projections
from trtcore.passes.fuse.recognition import recognise_composites
from trtcore.passes.fuse.weights import fold_into_weights
from trtcore.passes.kernels.cutting import cut_at_kernels, has_kernels
from trtcore.passes.kernels.placing import place_kernels
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.legalise.caches import update_caches_in_place
from trtcore.passes.legalise.empty import fill_results_of_nothing
from trtcore.passes.legalise.legaliser import LegalBuilder, legalise_ops
from trtcore.passes.legalise.nans import keep_nans
from trtcore.passes.legalise.quantisation import place_quantisers
from trtcore.passes.legalise.ranks import merge_axes
from trtcore.passes.legalise.refusals import SIZE_FROM_DATA, buildable, refuse_unbuildable
from trtcore.passes.manager import Pass, Pipeline
from trtcore.passes.padding.padder import pad_to_bounds
from trtcore.passes.precision.accumulation import clear_accumulation, set_accumulation
from trtcore.passes.precision.half import set_precision
from trtcore.passes.precision.quantise import quantise, ranges_for
from trtcore.passes.precision.ranges import Batches, Ranges
from trtcore.passes.precision.retyping import narrow_float64, widen_bytes, widen_halves
from trtcore.passes.rewrite.inlining import inline_kernels, inline_segments
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.settings import Precision, Settings, Variants
from trtcore.passes.sharing.lifting import embed_weights, share_matrices, share_the_rest, uncast_weights
from trtcore.passes.simplify.composites import decompose_composites
from trtcore.passes.simplify.constants import own_constants
from trtcore.passes.simplify.deduplication import deduplicate, deduplicate_and_fold
from trtcore.passes.simplify.extensions import run_plugin_passes
from trtcore.passes.simplify.specialise import fix_dims
from trtcore.passes.variants import profit
from trtcore.passes.variants.attention import spell_out_attention
from trtcore.passes.variants.frames import stack_frames
from trtcore.passes.variants.gelu import approximate_gelu
from trtcore.passes.variants.gemv import sum_single_rows
from trtcore.passes.variants.group_norms import join_group_norms
from trtcore.passes.variants.layers import vary_layers
from trtcore.passes.variants.merged_projections import merge_projections
from trtcore.passes.variants.padded_tokens import pad_tokens
from trtcore.passes.variants.shortcuts import merge_shortcuts
from trtcore.passes.variants.slice_pushdown import drop_unused_positions
from trtcore.passes.variants.stems import deepen_stems, stems_in_half
from trtcore.passes.workarounds.branches import flatten_branches
from trtcore.passes.workarounds.chained_reductions import ReductionMerger
from trtcore.passes.workarounds.epilogues import EpilogueFencer
from trtcore.passes.workarounds.fences import PRODUCTS
from trtcore.passes.workarounds.group_norms import decompose_group_norms
from trtcore.passes.workarounds.misread import fence_misread_values
from trtcore.passes.workarounds.tf32 import ProductSplitter
from trtcore.target import Workaround

__all__ = [
    "PIPELINE",
    "SIZE_FROM_DATA",
    "Forms",
    "Precision",
    "Settings",
    "Variants",
    "copy_constants",
    "extend",
    "finish",
    "fuse",
    "in_forms",
    "in_precision",
    "in_variants",
    "keeps_no_layer_wide",
    "prepare_for_lowering",
    "refuse_unbuildable",
    "retarget",
    "share",
    "simplify",
    "specialised",
]

# Each function takes the graph `g` and the settings `s`.
PIPELINE = Pipeline(
    simplify=[
        Pass("clear_accumulation", lambda g, s: clear_accumulation(g)),
        Pass("fold", lambda g, s: deduplicate_and_fold(g), prunes=True),
    ],
    extend=[
        Pass("plugins", lambda g, s: run_plugin_passes(g)),
        Pass("decompose_composites", lambda g, s: decompose_composites(g)),
        Pass("merge_axes", lambda g, s: merge_axes(g), prunes=True),
        Pass("fold", lambda g, s: deduplicate_and_fold(g), prunes=True, needs_change=True),
    ],
    share=[
        Pass(
            "share_matrices",
            lambda g, s: share_matrices(g, s.precision, s.pins),
            when=lambda s: s.shares_weights,
            prunes=True,
        )
    ],
    fuse=[
        Pass("pad_to_bounds", lambda g, s: pad_to_bounds(g, s.max_data_size)),
        Pass("fold", lambda g, s: deduplicate_and_fold(g), prunes=True, needs_change=True),
        Pass("refuse_unbuildable", lambda g, s: buildable(g)),
        Pass("narrow_float64", lambda g, s: narrow_float64(g)),
        Pass("recognise_composites", lambda g, s: recognise_composites(g), prunes=True),
        Pass("split_projections", lambda g, s: split_projections(g), prunes=True),
        # It leaves an add after a layer, for the next pass to fold.
        Pass(
            "move_attention_biases",
            lambda g, s: move_attention_biases(g, s.is_lower or not s.follows_uses),
            prunes=True,
        ),
        Pass("fold_into_weights", lambda g, s: fold_into_weights(g, s.folded_weight_type), prunes=True),
        Pass("widen_halves", lambda g, s: widen_halves(g, s.float_type), when=lambda s: s.precision is not None),
    ],
    precision=[
        # Dead casts of narrowed weights go at once, or folding would make a float32 copy of each.
        Pass(
            "set_precision",
            lambda g, s: set_precision(g, s.float_type, s.pins, s.calibration, s.follows_uses),
            when=lambda s: s.precision is not None and not s.quantises,
            prunes=True,
        ),
        Pass(
            "quantise",
            lambda g, s: quantise(g, str(s.precision), s.pins, ranges_for(g, s.calibration), s.follows_uses),
            when=lambda s: s.quantises,
        ),
        Pass("uncast_weights", lambda g, s: uncast_weights(g), when=lambda s: s.precision is not None),
        Pass("fold", lambda g, s: deduplicate_and_fold(g), when=lambda s: s.precision is not None, prunes=True),
    ],
    specialise=[
        Pass("fix_dims", lambda g, s: g if s.dims is None else fix_dims(g, s.dims)),
        Pass("fold", lambda g, s: deduplicate_and_fold(g), prunes=True, needs_change=True),
    ],
    variants=[
        Pass("embed_weights", lambda g, s: embed_weights(g), when=lambda s: not s.shares_weights),
        Pass("inline_nested_kernels", lambda g, s: inline_kernels(g, only_nested=True)),
        Pass("stems_in_half", lambda g, s: stems_in_half(g), when=lambda s: s.kernels is not None, prunes=True),
        Pass("slice_pushdown", lambda g, s: drop_unused_positions(g), when=lambda s: s.variants.lone_positions),
        Pass(
            "stack_frames",
            lambda g, s: stack_frames(g, s.policy),
            when=lambda s: s.variants.stacked_frames and s.picks_kernels_by_rule,
            prunes=True,
        ),
        Pass(
            "space_to_depth_stems",
            lambda g, s: deepen_stems(g, s.policy),
            when=lambda s: s.variants.deep_stems,
            prunes=True,
        ),
        Pass(
            "merge_shortcuts",
            lambda g, s: merge_shortcuts(g, s.policy),
            when=lambda s: s.variants.merged_shortcuts and s.picks_kernels_by_rule,
        ),
        Pass(
            "join_group_norms",
            lambda g, s: join_group_norms(g),
            when=lambda s: s.variants.native_group_norms,
            prunes=True,
        ),
        # cuBLASLt's epilogue has only that form.
        Pass(
            "tanh_gelu",
            lambda g, s: approximate_gelu(g, s.policy, everywhere=s.kernels is not None),
            when=lambda s: s.variants.tanh_gelu,
        ),
        # The later variants steer TensorRT, and so are for the layers that it keeps.
        Pass("kernels", lambda g, s: place_kernels(g, s.kernels, s.policy) if s.kernels else inline_kernels(g)),
        # These two look for attention, and so come before it is decomposed.
        Pass(
            "merge_projections",
            lambda g, s: merge_projections(g, s.policy),
            when=lambda s: s.variants.merged_projections,
        ),
        Pass(
            "pad_tokens",
            lambda g, s: pad_tokens(g, policy=s.policy),
            when=lambda s: s.variants.padded_tokens and s.picks_kernels_by_rule,
        ),
        Pass(
            "decompose_attention",
            lambda g, s: spell_out_attention(g, s.policy),
            when=lambda s: s.variants.spelt_out_attention,
        ),
        Pass("convolutions_and_means", vary_layers),
        # Last, since slice pushdown and convolutions of one pixel leave layers of one row.
        Pass(
            "gemv",
            lambda g, s: sum_single_rows(g, lambda layer: s.policy.allows("gemv", profit.gemv(layer), g, layer)),
            when=lambda s: s.variants.row_sums and s.picks_kernels_by_rule,
        ),
        Pass("share_the_rest", lambda g, s: share_the_rest(g), when=lambda s: s.shares_weights, prunes=True),
    ],
    legalise=[
        Pass("place_quantisers", lambda g, s: place_quantisers(g)),
        Pass("flatten_branches", lambda g, s: flatten_branches(g)),
        Pass("widen_bytes", lambda g, s: widen_bytes(g)),
        Pass("fill_results_of_nothing", lambda g, s: fill_results_of_nothing(g)),
        Pass("keep_nans", lambda g, s: keep_nans(g)),
        Pass("decompose_group_norms", lambda g, s: decompose_group_norms(g, s.variants.native_group_norms)),
        Pass("ops", lambda g, s: legalise_ops(g)),
        # The workarounds from here on look at the layers that TensorRT will get.
        Pass(
            "merge_reductions",
            lambda g, s: replayed(
                g, ReductionMerger(), if_any=lambda x: isinstance(x.op, ops.Reduce) and len(x.op.axes) != 1
            ),
            when=lambda s: Workaround.CHAINED_REDUCTIONS.is_needed,
        ),
        Pass("fence_misread_values", lambda g, s: fence_misread_values(g)),
        Pass(
            "split_tf32",
            lambda g, s: replayed(g, ProductSplitter(LegalBuilder(), s.variants.sums_in_pieces)),
            when=lambda s: not s.tf32 and Workaround.TF32_FLAG.is_needed,
        ),
        Pass(
            "fence_epilogues",
            lambda g, s: replayed(
                g, EpilogueFencer(s.variants.fewer_fences), if_any=lambda x: isinstance(x.op, PRODUCTS)
            ),
            when=lambda s: Workaround.EARLY_READS.is_needed,
        ),
        # Last, so that it sees every matmul, and no rule has to carry the attribute over.
        Pass("set_accumulation", lambda g, s: set_accumulation(g, s.float32_sums)),
    ],
    finalise=[
        Pass("deduplicate", lambda g, s: deduplicate(g), prunes=True),
        Pass("refuse_unbuildable", lambda g, s: buildable(g)),
        # It needs exact counts of uses, and legalisation would undo it.
        Pass("update_caches_in_place", lambda g, s: update_caches_in_place(g)),
    ],
    detach=[Pass("copy_constants", lambda g, s: own_constants(g, s.source or g))],
)


def prepare_for_lowering(
    graph: Graph,
    precision: Precision | None = None,
    *,
    tf32: bool = True,
    pins: Sequence[str] = (),
    calibration: Batches | Ranges | None = None,
    float32_sums: bool | None = None,
) -> Graph:
    """The final graph: optimised, legal for TensorRT, and sharing no memory with the source."""
    refuse_unbuildable(graph)
    return finish(extend(graph), precision, tf32=tf32, pins=pins, calibration=calibration, float32_sums=float32_sums)


def simplify(graph: Graph) -> Graph:
    return PIPELINE.run(graph, Settings(), "simplify")


def extend(graph: Graph) -> Graph:
    """The graph simplified, changed by plugins' passes, and without composite ops."""
    return PIPELINE.run(graph, Settings(), "simplify", "extend")


def finish(
    graph: Graph,
    precision: Precision | None,
    *,
    tf32: bool,
    pins: Sequence[str] = (),
    calibration: Batches | Ranges | None = None,
    float32_sums: bool | None = None,
) -> Graph:
    """The final graph of an extended one."""
    narrows = keeps_no_layer_wide(pins, calibration)
    settings = Settings(precision, pins, calibration, narrows, tf32=tf32, float32_sums=float32_sums, source=graph)
    return PIPELINE.run(_legal(PIPELINE.run(graph, settings, "fuse", "variants"), settings), settings, "detach")


def keeps_no_layer_wide(pins: Sequence[str], calibration: object) -> bool:
    """A pin, or a range that calibration finds, may keep a layer in float32 after its weights are folded."""
    return not pins and calibration is None


def share(graph: Graph, precision: Precision | None, pins: Sequence[str]) -> tuple[Graph, Precision | None]:
    """The graph with its matrices outside the engines, and the precision of all else: a format is for those alone."""
    shared = PIPELINE.run(graph, Settings(precision, pins, shares_weights=True), "share")
    return shared, DType.FLOAT16 if precision in LEVELS else precision


def fuse(
    graph: Graph,
    precision: Precision | None,
    *,
    narrows_weights: bool = False,
    max_data_size: int = MAX_DATA_SIZE,
    follows_uses: bool = True,
) -> Graph:
    """The graph that calibration measures."""
    settings = Settings(
        precision, narrows_weights=narrows_weights, follows_uses=follows_uses, max_data_size=max_data_size
    )
    return PIPELINE.run(graph, settings, "fuse")


def in_precision(
    graph: Graph,
    precision: Precision | None,
    pins: Sequence[str],
    calibration: Batches | Ranges | None,
    follows_uses: bool = True,
) -> Graph:
    """The graph that all variants and shapes of a model start from."""
    return PIPELINE.run(graph, Settings(precision, pins, calibration, follows_uses=follows_uses), "precision")


def specialised(graph: Graph, dims: Mapping[str, int] | None) -> Graph:
    """The graph for that one shape; with no `dims`, the graph itself."""
    return PIPELINE.run(graph, Settings(dims=dims), "specialise")


def in_variants(
    graph: Graph,
    forms: Variants,
    *,
    tf32: bool,
    float32_sums: bool | None = None,
    dims: Mapping[str, int] | None = None,
    kernels: KernelSupport | None = None,
    policy: Policy | None = None,
    shares_weights: bool = False,
) -> Graph:
    """The legal graph of one that has its precision; with `dims`, for that one shape."""
    settings = Settings(
        dims=dims,
        variants=forms,
        tf32=tf32,
        float32_sums=float32_sums,
        kernels=kernels,
        policy=policy or Policy(forms.sites),
        shares_weights=shares_weights,
    )
    return _legal(PIPELINE.run(graph, settings, "specialise", "variants"), settings)


def _legal(graph: Graph, settings: Settings) -> Graph:
    """TensorRT's faults depend on where an engine starts, so each one between kernels is legalised by itself."""
    finalise = functools.partial(PIPELINE.run, settings=settings, first="legalise", last="finalise")
    return cut_at_kernels(graph, finalise) if has_kernels(graph) else finalise(graph)


def retarget(final: Graph, dims: Mapping[str, int] | None = None) -> Graph:
    """A final graph made legal for the TensorRT at hand; with `dims`, for that one shape.

    Accumulation types depend on both, and on the options of the build, which therefore sets them.
    """
    settings = Settings(tf32=True)  # its matmuls are split already
    return clear_accumulation(_legal(specialised(inline_segments(clear_accumulation(final)), dims), settings))


def copy_constants(graph: Graph, source: Graph | None = None) -> Graph:
    """With a `source`, only those that share its memory."""
    return PIPELINE.run(graph, Settings(source=source), "detach")


# The released names.
Forms = Variants
in_forms = in_variants
