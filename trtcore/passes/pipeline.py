"""The passes, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Array, DType, Graph, Node, Value
from trtcore.ops.quantisation import LEVELS
from trtcore.passes.fuse.projections import lighten_projections
from trtcore.passes.fuse.recognition import recognise_composites
from trtcore.passes.fuse.weights import fold_into_weights
from trtcore.passes.legalise import legalise
from trtcore.passes.legalise.caches import update_caches_in_place
from trtcore.passes.precision.half import set_precision
from trtcore.passes.precision.quantise import quantise, quantised_values
from trtcore.passes.precision.ranges import Batches, Ranges
from trtcore.passes.precision.retyping import narrow_float64, widen_halves
from trtcore.passes.simplify.composites import decompose_composites
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate
from trtcore.passes.simplify.extensions import run_plugin_passes
from trtcore.passes.simplify.folding import fold_constants
from trtcore.passes.simplify.specialise import fix_dims
from trtcore.passes.variants import convolutions, means, transposing
from trtcore.passes.variants.attention import spell_out_attention
from trtcore.passes.variants.gemv import sum_single_rows
from trtcore.passes.variants.merged_projections import merge_projections
from trtcore.passes.variants.padded_tokens import pad_tokens
from trtcore.passes.variants.shortcuts import merge_shortcuts
from trtcore.passes.variants.slice_pushdown import drop_unused_positions
from trtcore.passes.variants.stems import deepen_stems
from trtcore.target import capabilities

Precision: TypeAlias = DType | str  # a float type, or a format of `ops.QuantizeDequantize`
SIZE_FROM_DATA = "the size of its result depends on the data, which TensorRT-RTX cannot build"


@dataclass(frozen=True)
class Forms:
    """The choices in which no one form is the fastest everywhere. Tuning tries the others."""

    deep_stems: bool = True
    spelt_out_attention: bool = True
    merged_projections: bool = True
    shuffled_upsampling: bool = True
    pixel_products: bool = True
    split_depth: bool = True
    pooled_means: bool = True
    lone_positions: bool = True
    padded_tokens: bool = True
    merged_shortcuts: bool = True
    paired_columns: bool = True
    transposed_convolutions: bool = True
    row_sums: bool = True
    pooled_strips: bool = True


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


def extend(graph: Graph) -> Graph:
    """Simplified, changed by plugins' passes, and without composite ops."""
    graph = simplify(graph)
    extended = decompose_composites(run_plugin_passes(graph))
    return graph if extended is graph else simplify(extended)


def finish(
    graph: Graph,
    precision: Precision | None,
    *,
    tf32: bool,
    pins: Sequence[str] = (),
    calibration: Batches | Ranges | None = None,
    float32_sums: bool | None = None,
) -> Graph:
    fused = fuse(graph, precision, narrows_weights=keeps_no_layer_wide(pins, calibration))
    precise = in_precision(fused, precision, pins, calibration)
    return copy_constants(in_forms(precise, Forms(), tf32=tf32, float32_sums=float32_sums), graph)


def keeps_no_layer_wide(pins: Sequence[str], calibration: object) -> bool:
    """A pin, or a range that calibration finds, may keep a layer in float32 after its weights are folded."""
    return not pins and calibration is None


def fuse(graph: Graph, precision: Precision | None, *, narrows_weights: bool = False) -> Graph:
    """The graph that calibration measures. `narrows_weights` saves memory, where no layer is to be kept in float32."""
    refuse_unbuildable(graph)
    graph = remove_dead_code(recognise_composites(narrow_float64(graph)))
    dtype = DType.FLOAT32 if precision is None or precision in LEVELS else DType(precision)
    half = dtype if narrows_weights and dtype.is_half else None
    graph = remove_dead_code(fold_into_weights(lighten_projections(graph), half))
    return graph if precision is None else widen_halves(graph, keep=dtype)


def in_precision(
    graph: Graph,
    precision: Precision | None,
    pins: Sequence[str],
    calibration: Batches | Ranges | None,
    follows_uses: bool = True,
) -> Graph:
    if precision is None:
        return graph
    if precision not in LEVELS:
        # Dead casts of narrowed weights go first, or folding would make a float32 copy of each.
        return simplify(remove_dead_code(set_precision(graph, DType(precision), pins, calibration, follows_uses)))
    if calibration is not None and not isinstance(calibration, Ranges):
        calibration = Ranges.of(graph, calibration, quantised_values(graph))
    return simplify(quantise(graph, precision, pins, calibration, follows_uses))


def in_forms(graph: Graph, forms: Forms, *, tf32: bool, float32_sums: bool | None = None) -> Graph:
    # A builder that times its kernels needs no steering away from the slow ones.
    steers = not capabilities().timing_cache
    choices: dict[convolutions.Form, bool] = {
        convolutions.shuffled_upsampling: forms.shuffled_upsampling,
        convolutions.pixel_product: forms.pixel_products,
        convolutions.patch_product: forms.split_depth and float32_sums is not False,
        functools.partial(transposing.transposed_for_its_sums, float32_sums): steers,
        convolutions.split_depth: forms.split_depth and float32_sums is False,
        convolutions.paired_columns: forms.paired_columns and steers,
        transposing.transposed_where_faster: forms.transposed_convolutions and steers,
        means.pooled_mean: forms.pooled_means,
        means.pooled_strips: forms.pooled_strips and steers,
    }
    steps: dict[Callable[[Graph], Graph], bool] = {
        drop_unused_positions: forms.lone_positions,
        lambda graph: remove_dead_code(deepen_stems(graph)): forms.deep_stems,
        merge_shortcuts: forms.merged_shortcuts and steers,
        merge_projections: forms.merged_projections,
        pad_tokens: forms.padded_tokens and steers,
        spell_out_attention: forms.spelt_out_attention,
        lambda graph: convolutions.reform_convolutions(graph, [form for form in choices if choices[form]]): True,
        sum_single_rows: forms.row_sums and steers,
    }
    for step in filter(steps.get, steps):
        graph = step(graph)
    return _legal(graph, tf32)


def retarget(final: Graph, dims: Mapping[str, int] | None = None) -> Graph:
    """A final graph made legal for the TensorRT at hand; with `dims`, for that one shape."""
    return _legal(final if dims is None else simplify(fix_dims(final, dims)), tf32=True)  # it is split already


def _legal(graph: Graph, tf32: bool) -> Graph:
    graph = remove_dead_code(deduplicate(legalise(graph, tf32=tf32)))
    ops.refuse_opaque_nodes(graph)
    return update_caches_in_place(graph)


def copy_constants(graph: Graph, source: Graph | None = None) -> Graph:
    """With a `source`, only those that share its memory: what the passes computed is the graph's own already."""
    return _ConstantCopier(source or graph).run(graph)


def refuse_unbuildable(graph: Graph) -> None:
    """Raise one error for the ops that the frontend refused, and those whose result's size depends on data."""
    if any(isinstance(node.op, ops.NonZero) for node in graph.body.walk()):
        graph = _DataSizeRefuser().run(graph)
    ops.refuse_opaque_nodes(graph)


class _DataSizeRefuser(Rewriter):
    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.NonZero):
            raise UnsupportedFormError(SIZE_FROM_DATA)
        return None


def simplify(graph: Graph) -> Graph:
    return remove_dead_code(fold_constants(deduplicate(graph)))


class _ConstantCopier(Rewriter):
    """If the user trains on, the plan stays as it is; so must the graph that is evaluated and saved beside it."""

    def __init__(self, source: Graph) -> None:
        super().__init__()
        self._borrowed = {id(_owner(node.op.value)) for node in source.body.walk() if isinstance(node.op, ops.Constant)}

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.Constant):
            return None
        array = node.op.value
        owner = _owner(array)
        is_own = array.flags.c_contiguous and owner.flags.owndata and id(owner) not in self._borrowed
        return None if is_own else self.b.constant(array.copy(order="C"))


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
