"""What the passes are told."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from trtcore.ir import DType, Graph
from trtcore.ops.quantisation import LEVELS
from trtcore.options import MAX_DATA_SIZE
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.precision.ranges import Batches, Ranges
from trtcore.passes.rewrite.policy import Policy
from trtcore.target import capabilities

Precision: TypeAlias = DType | str  # a float type, or a format of `ops.QuantizeDequantize`


@dataclass(frozen=True)
class Variants:
    """The speed variants that are allowed, and in `sites` the one that tuning found fastest at each site."""

    deep_stems: bool = True  # space-to-depth stems
    spelt_out_attention: bool = True  # decomposed attention
    merged_projections: bool = True
    shuffled_upsampling: bool = True
    pixel_products: bool = True  # GEMMs for convolutions of one pixel
    split_depth: bool = True  # split-K, or im2col
    pooled_means: bool = True
    lone_positions: bool = True  # slice pushdown
    padded_tokens: bool = True
    merged_shortcuts: bool = True
    paired_columns: bool = True
    transposed_convolutions: bool = True
    row_sums: bool = True  # GEMV
    pooled_strips: bool = True
    tanh_gelu: bool = True
    shifted_taps: bool = True
    native_group_norms: bool = True
    fewer_fences: bool = True
    stacked_frames: bool = True
    strided_blocks: bool = True
    sums_in_pieces: bool = True  # of deep products with TF32 off
    sites: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def switches(self) -> dict[str, bool]:
        return {name: is_allowed for name, is_allowed in vars(self).items() if name != "sites"}


@dataclass(frozen=True)
class Settings:
    """All that a run of the pipeline depends on, besides the graph and the TensorRT at hand."""

    precision: Precision | None = None
    pins: Sequence[str] = ()
    calibration: Batches | Ranges | None = None
    narrows_weights: bool = False  # saves memory, where no layer is to be kept in float32
    follows_uses: bool = True  # without it, precision and biases are placed as in a model of format 2
    dims: Mapping[str, int] | None = None  # the one shape to specialise for
    variants: Variants = Variants()
    max_data_size: int = MAX_DATA_SIZE
    tf32: bool = True
    float32_sums: bool | None = None
    source: Graph | None = None  # whose memory the final graph must not share
    kernels: KernelSupport | None = None  # with None, all layers are TensorRT's
    policy: Policy = field(default_factory=Policy)
    shares_weights: bool = False

    @property
    def quantises(self) -> bool:
        return self.precision in LEVELS

    @property
    def float_type(self) -> DType:
        """The type that was asked for; float32 if it is none, or a quantised format."""
        return DType.FLOAT32 if self.precision is None or self.quantises else DType(self.precision)

    @property
    def is_lower(self) -> bool:
        return self.quantises or self.float_type.is_half

    @property
    def folded_weight_type(self) -> DType | None:
        return self.float_type if self.narrows_weights and self.float_type.is_half else None

    @property
    def picks_kernels_by_rule(self) -> bool:
        """A builder that times its kernels needs no variants to keep it from the slow ones."""
        return not capabilities().timing_cache
