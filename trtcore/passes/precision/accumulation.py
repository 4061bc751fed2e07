"""Which fp16 layers accumulate in float32. Left alone, TensorRT-RTX rounds a sum to half after every 16 terms.

`float32_sums` is that of `BuildOptions`: True for all layers, False for none that it would slow, and None for those
whose error would matter.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import DType, Node, bounds, product
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.target import capabilities

# Half sums of n terms have sqrt(1 + n / 32) times the error of float32 ones.
_MOST_TERMS_IF_FREE, _MOST_TERMS_IF_SLOW = 64, 256
_FEW_ROWS = 64  # up to which float32 sums are the faster


def widens_product(node: Node, float32_sums: bool | None) -> bool:
    a, b = node.operands
    if a.dtype is not DType.FLOAT16 or rounding_of(b) is not None:
        return False
    has_few_rows = 1 < bounds(product(node.results[0].shape[:-1]))[1] <= _FEW_ROWS
    return float32_sums is not False or (has_few_rows and ops.constant_of(b) is not None)


def wants_float32_sums(node: Node, float32_sums: bool | None, most_terms: int = _MOST_TERMS_IF_FREE) -> bool:
    """Of a convolution. Transposed and depthwise kernels have them already, and a quantised one has its own."""
    if not isinstance(node.op, ops.Conv) or node.operands[0].dtype is not DType.FLOAT16:
        return False
    weight = node.operands[1]
    if (node.op.groups > 1 and weight.shape[1] == 1) or rounding_of(weight) is not None:
        return False
    return bounds(product(weight.shape[1:]))[1] > most_terms if float32_sums is None else float32_sums


def widens_convolution(node: Node, float32_sums: bool | None) -> bool:
    """Whether one that has no faster variant with float32 sums runs in float32 throughout, at half the speed."""
    # Standard TensorRT has kernels of both kinds, and none of those variants: every layer would be slowed.
    if float32_sums is None and capabilities().timing_cache:
        return False
    return wants_float32_sums(node, float32_sums, _MOST_TERMS_IF_SLOW)
