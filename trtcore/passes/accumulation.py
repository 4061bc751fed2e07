"""Which fp16 layers accumulate in float32. Left alone, TensorRT-RTX rounds a sum to half after every 16 terms.

`float32_sums` is that of `BuildOptions`: True for all layers, False for none that it would slow, and None for those
whose error would matter.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import DType, Node, bounds, product
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.target import capabilities

MOST_TERMS_IN_HALF = 288
_FEW_ROWS = 64  # up to which float32 sums are the faster


def widens_product(node: Node, float32_sums: bool | None) -> bool:
    a, b = node.operands
    if a.dtype is not DType.FLOAT16 or rounding_of(b) is not None:
        return False
    has_few_rows = 1 < bounds(product(node.results[0].shape[:-1]))[1] <= _FEW_ROWS
    return float32_sums is not False or (has_few_rows and ops.constant_of(b) is not None)


def widens_convolution(node: Node, float32_sums: bool | None) -> bool:
    """Transposed and depthwise kernels have float32 sums already, and a quantised one has its own."""
    if not isinstance(node.op, ops.Conv) or node.operands[0].dtype is not DType.FLOAT16:
        return False
    weight = node.operands[1]
    if (node.op.groups > 1 and weight.shape[1] == 1) or rounding_of(weight) is not None:
        return False
    if float32_sums is None:
        # Standard TensorRT has kernels of both kinds, and no cheap way to ask for one.
        return bounds(product(weight.shape[1:]))[1] > MOST_TERMS_IN_HALF and not capabilities().timing_cache
    return float32_sums
