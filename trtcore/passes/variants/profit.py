"""Where each speed variant pays. The variants' own files say only where they are valid.

The thresholds come from an H100 with TensorRT-RTX 1.6.1. Each condition is asked only about valid matches.
"""

from __future__ import annotations

import math

from trtcore import ops
from trtcore.ir import DType, Graph, Node, Value, product, resolve
from trtcore.ops.scattering import ScatterReduce
from trtcore.passes.legalise.attention import has_fused_kernel
from trtcore.passes.legalise.scattering import needs_sorting
from trtcore.passes.precision.accumulation import MOST_TERMS_IF_SLOW
from trtcore.passes.rewrite.patterns import op_of
from trtcore.passes.rewrite.rules import Match
from trtcore.target import capabilities

CHANNEL_TILE = 8  # tensor cores take channels in multiples of this
SPLIT_K_PARTS = 4
FEWEST_TRANSPOSED_OUTPUTS = 16  # of a group; with fewer, the transposed kernels are slow

_FEWEST_TRANSPOSED_INPUTS = 32
# From these channels on, TensorRT makes a 1x1 convolution a GEMM, and often picks a slow kernel for it.
_WIDE_INPUTS, _WIDE_OUTPUTS = 384, 256
_MOST_PIXEL_ROWS, _FEWEST_PIXEL_WEIGHTS = 8, 1 << 20
_MOST_POSITIONS_SPLIT, _LEAST_DEPTH_SPLIT, _LEAST_CHANNELS_SPLIT = 256, 2048, 1024
_MOST_TAPS_GATHERED = 9
_PAIRED_CHANNELS, _FEWEST_POSITIONS_PAIRED = 16, 200_000
_SMALLEST_STEM_WINDOW, _SMALLEST_PATCH, _MOST_STEM_CHANNELS = 5, 4, 4
_FEWEST_ELEMENTS_POOLED = 1 << 20
_MOST_TOKENS_MERGED = 1024  # with more, the three kernels overlap, and are the faster
_MOST_KEYS_DECOMPOSED = 256  # with more, the layer gains by skipping what a mask hides
_LEAST_SPAN_SHIFTED = 32  # beyond it, the kernels that load with the copy engine do not apply
# For these counts of rows TensorRT picks an older GPU's kernels, unless they fill whole tiles.
_SLOW_ROWS, _SLOW_ROWS_IF_NARROW, _ROW_TILE, _LEAST_WIDTH_PADDED = range(129, 384), range(193, 256), 128, 512
_FEWEST_SCORES_FOR_CUDNN = 10_000_000  # with fewer, the cut between engines costs what it gains
_FEWEST_ELEMENTS_FOR_TANH = 1 << 20
_CUDNN_TILE = 64  # channels
_FEWEST_ROWS_FOR_CUBLASLT = 128
_FEWEST_ELEMENTS_FOR_DEPTHWISE, _FEWEST_ELEMENTS_FOR_GROUP_NORM = 100_000, 500_000
_MOST_GEMV_WEIGHTS = 1 << 23  # for a vocabulary's worth, the library's kernel is the faster


def patch_embedding(match: Match) -> bool:
    is_large = min(op_of(match.result, ops.Conv).strides) >= _SMALLEST_PATCH
    return is_large and match["x"].shape[1] in (1, 2, 3, 4) and _has_half_kernel(match)


def space_to_depth_stem(match: Match) -> bool:
    is_wide = min(match["weight"].type.shape_at({})[2:]) >= _SMALLEST_STEM_WINDOW
    return is_wide and match["x"].shape[1] in (3, 4) and _has_half_kernel(match)


def stacked_frames(match: Match) -> bool:
    """Where the 2-D layer then gets a variant that is worth the copy: a strided stem's, or im2col."""
    op, (_, inputs, taps, *window) = op_of(match.result, ops.Conv), match["weight"].type.shape_at({})
    depth = inputs * taps * math.prod(window)
    if inputs <= _MOST_STEM_CHANNELS and op.strides[1:] == (2, 2) and min(window) >= _SMALLEST_STEM_WINDOW:
        fills_tiles = 4 * inputs * taps >= _FEWEST_TRANSPOSED_INPUTS and depth > MOST_TERMS_IF_SLOW
        return match["x"].dtype is DType.FLOAT16 and (taps == 1 or fills_tiles)
    is_small = 1 < math.prod(window) <= _MOST_TAPS_GATHERED and match["x"].type.is_static
    return is_small and depth >= _LEAST_DEPTH_SPLIT and _has_few_fp16_positions(match)


def shuffled_upsampling(match: Match) -> bool:
    return match["weight"].shape[1] % CHANNEL_TILE != 0


def pixel_gemm(match: Match) -> bool:
    x, weight = match["x"], match["weight"]
    return x.type.is_static and (_count(x, 1) <= _MOST_PIXEL_ROWS or _count(weight) >= _FEWEST_PIXEL_WEIGHTS)


def split_k(match: Match) -> bool:
    outputs, inputs, *window = match["weight"].type.shape_at({})
    if window == [1, 1]:
        narrows = op_of(match.result, ops.Conv).strides == (1, 1) and outputs < inputs
        is_deep = narrows and inputs >= _LEAST_CHANNELS_SPLIT
    else:
        is_deep = inputs * math.prod(window) >= _LEAST_DEPTH_SPLIT
    fills_tiles = inputs % (SPLIT_K_PARTS * CHANNEL_TILE) == 0 and outputs % CHANNEL_TILE == 0
    return is_deep and fills_tiles and _has_few_fp16_positions(match)


def im2col(match: Match) -> bool:
    _, inputs, height, width = match["weight"].type.shape_at({})
    is_deep = inputs * height * width >= _LEAST_DEPTH_SPLIT
    return is_deep and 1 < height * width <= _MOST_TAPS_GATHERED and _has_few_fp16_positions(match)


def paired_columns(match: Match) -> bool:
    is_large = _count(match["x"]) >= _FEWEST_POSITIONS_PAIRED * _PAIRED_CHANNELS
    return is_large and match["weight"].shape[1] == _PAIRED_CHANNELS


def has_fast_transposed_kernel(match: Match) -> bool:
    op, (outputs, inputs, *_) = op_of(match.result, ops.Conv), match["weight"].type.shape_at({})
    fills_tiles = inputs % CHANNEL_TILE == 0 and outputs // op.groups % FEWEST_TRANSPOSED_OUTPUTS == 0
    has_small_blocks = op.strides == (2, 2) or set(op.strides) == {1} or set(match["weight"].shape[2:]) == {1}
    return has_small_blocks and inputs >= _FEWEST_TRANSPOSED_INPUTS and (op.groups == 1 or fills_tiles)


def strided_blocks(match: Match) -> bool:
    """For any other strided layer that would run in float32. A block's pixels count as channels."""
    strides, (_, inputs, *window) = op_of(match.result, ops.Conv).strides, match["weight"].type.shape_at({})
    is_dense = all(stride <= taps for stride, taps in zip(strides, window, strict=True)) and set(strides) != {1}
    is_deep = inputs * math.prod(window) > MOST_TERMS_IF_SLOW
    return is_dense and is_deep and inputs * math.prod(strides) >= _FEWEST_TRANSPOSED_INPUTS


def transposed_convolution(match: Match) -> bool:
    op, (outputs, inputs, *window) = op_of(match.result, ops.Conv), match["weight"].type.shape_at({})
    if (op.groups, op.dilations) != (1, (1, 1)) or inputs % CHANNEL_TILE != 0 or outputs % CHANNEL_TILE != 0:
        return False
    is_wide = window == [1, 1] and op.strides == (1, 1) and inputs >= _WIDE_INPUTS and outputs >= _WIDE_OUTPUTS
    is_slow = is_wide or not match["x"].type.is_static
    return is_slow and outputs >= FEWEST_TRANSPOSED_OUTPUTS and has_fast_transposed_kernel(match)


def pooled_mean(match: Match) -> bool:
    return _count(match["images"]) >= _FEWEST_ELEMENTS_POOLED


def merged_shortcut(match: Match) -> bool:
    """Joining the inputs is a copy, which must be smaller than the result that it saves."""
    weights = [match[name].type.shape_at({}) for name in ("main_weight", "skip_weight")]
    return weights[0][1] + weights[1][1] <= weights[0][0] and _is_outside_regions(match)


def merged_projections(match: Match) -> bool:
    """With no bias, TensorRT merges them itself, and moves nothing."""
    query, key, value = match.node.operands[:3]
    if not query.type.is_static or not query.dtype.is_half or not has_fused_kernel(query, key, value):
        return False
    has_bias = any(len(match.producer(name).operands) == 3 for name in ("queries", "keys", "values"))
    is_short = resolve(query.shape[0] * query.shape[2], {}) <= _MOST_TOKENS_MERGED
    return has_bias and is_short and _is_outside_regions(match)


def decomposed_attention(match: Match) -> bool:
    is_static = all(each.type.is_static for each in match.node.operands)
    return is_static and resolve(match["key"].shape[2], {}) <= _MOST_KEYS_DECOMPOSED


def gemv(layer: Node) -> bool:
    weight = layer.operands[1]
    return min(weight.type.shape_at({})) > 1 and _count(weight) <= _MOST_GEMV_WEIGHTS


def shifted_taps(match: Match) -> bool:
    outputs, inputs, *window = match["weight"].type.shape_at({})
    span = max(gap * (taps - 1) for gap, taps in zip(op_of(match.result, ops.Conv).dilations, window, strict=True))
    return span >= _LEAST_SPAN_SHIFTED and outputs <= inputs and outputs % CHANNEL_TILE == 0


def padded_length(length: int, width: int) -> int:
    """Of one sequence."""
    is_slow = length in (_SLOW_ROWS if width >= _LEAST_WIDTH_PADDED else _SLOW_ROWS_IF_NARROW)
    return -(-length // _ROW_TILE) * _ROW_TILE if is_slow else length


def tanh_gelu(match: Match) -> bool:
    """On less it gains 2%, which is not worth one more rounding's error."""
    return resolve(match.result.type.element_count, match.uses.graph.interface.optimum) >= _FEWEST_ELEMENTS_FOR_TANH


def depthwise_kernel(layer: Node, graph: Graph) -> bool:
    return resolve(layer.operands[0].type.element_count, graph.interface.optimum) >= _FEWEST_ELEMENTS_FOR_DEPTHWISE


def group_norm_kernel(layer: Node, graph: Graph) -> bool:
    """A warp merges one group at a time, so TensorRT's instance norm is the faster."""
    x = layer.operands[0]
    is_large = resolve(x.type.element_count, graph.interface.optimum) >= _FEWEST_ELEMENTS_FOR_GROUP_NORM
    return is_large and op_of(layer.results[0], ops.GroupNorm).groups != x.shape[1]


def cudnn_convolution(layer: Node, is_beside_relu: bool) -> bool:
    """It takes in only a ReLU, and with any other activation an engine would lie between each two layers.

    Its kernels lose to TensorRT's on dilated windows, and on images whose channels leave a tile partly empty.
    """
    result, (_, inputs, *window) = layer.results[0], layer.operands[1].type.shape_at({})
    is_ragged = result.rank == 4 and math.prod(window) > 1 and inputs > _CUDNN_TILE // 2 and inputs % _CUDNN_TILE != 0
    if is_ragged or set(op_of(result, ops.Conv).dilations) != {1}:
        return False
    return (is_beside_relu or result.rank == 5) and math.prod(result.type.shape_at({})[2:]) > 1


def scatter_kernel(layer: Node) -> bool:
    """Wherever TensorRT would have to sort."""
    op = layer.op
    assert isinstance(op, ScatterReduce)
    return needs_sorting(op, layer.operands[0], layer.operands[2])


def cudnn_attention(layer: Node) -> bool:
    query, key = layer.operands[:2]
    return _count(query, 3) * resolve(key.shape[2], {}) >= _FEWEST_SCORES_FOR_CUDNN


def library_matmuls(x: Value, graph: Graph) -> bool:
    return resolve(product(x.shape[:-1]), graph.interface.optimum) >= _FEWEST_ROWS_FOR_CUBLASLT


def _has_half_kernel(match: Match) -> bool:
    """Rearranged, a quantised convolution would lose the kernel for its format."""
    op = match["weight"].producer and match["weight"].producer.op
    is_quantised = isinstance(op, ops.QuantizeDequantize) and (op.format != "int8" or capabilities().int8_convolution)
    return match["x"].dtype.is_half and not is_quantised


def _has_few_fp16_positions(match: Match) -> bool:
    positions = _count(match.result) // _count(match["weight"], 1)
    return match.result.dtype is DType.FLOAT16 and 1 < positions <= _MOST_POSITIONS_SPLIT


def _is_outside_regions(match: Match) -> bool:
    return match.node in match.uses.graph.nodes


def _count(x: Value, axes: int | None = None) -> int:
    """Of the elements of a static value, along its first axes."""
    return math.prod(x.type.shape_at({})[:axes])
