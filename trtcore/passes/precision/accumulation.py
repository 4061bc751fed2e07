"""Which fp16 layers accumulate in float32. Left alone, TensorRT-RTX rounds a sum to half after every 16 terms.

`float32_sums` is that of `BuildOptions`: True for all layers, False for none that it would slow, and None for those
whose error would matter.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trtcore import ops
from trtcore.builder.copying import with_ops
from trtcore.ir import DType, Graph, Node, bounds, product
from trtcore.ops.accumulation import Accumulating
from trtcore.passes.legalise.quantisation import rounding_of
from trtcore.target import capabilities

# Half sums of n terms have sqrt(1 + n / 32) times the error of float32 ones.
_MOST_TERMS_IF_FREE, MOST_TERMS_IF_SLOW = 64, 256
_FEW_ROWS = 64  # up to which float32 sums are the faster


def set_accumulation(graph: Graph, float32_sums: bool | None) -> Graph:
    """Give a legal graph's fp16 layers their accumulation type. One that has its type already keeps it."""
    return _with_types(graph, lambda node, op: _accumulation(node, op, float32_sums))


def clear_accumulation(graph: Graph) -> Graph:
    """For a final graph that goes through the passes again, which may change its layers' shapes and types."""
    return _with_types(graph, lambda node, op: None)


def wants_float32_sums(node: Node, float32_sums: bool | None, most_terms: int = _MOST_TERMS_IF_FREE) -> bool:
    """Whether it is a convolution that would accumulate in half, and should not."""
    if not isinstance(node.op, ops.Conv) or not _has_a_choice(node):
        return False
    return bounds(product(node.operands[1].shape[1:]))[1] > most_terms if float32_sums is None else float32_sums


def _with_types(graph: Graph, choose: Callable[[Node, Accumulating], DType | None]) -> Graph:
    replacements = {
        node: replace(op, accumulation=dtype)
        for node in graph.body.walk()
        if isinstance(op := node.op, Accumulating) and (dtype := choose(node, op)) is not op.accumulation
    }
    return with_ops(graph, replacements)


def _has_a_choice(node: Node) -> bool:
    """A depthwise kernel always accumulates in float32, and a quantised one has its own type."""
    x, weight = node.operands[:2]
    is_depthwise = isinstance(node.op, ops.Conv) and node.op.groups > 1 and weight.shape[1] == 1
    is_quantised = not isinstance(node.op, ops.Attention) and rounding_of(weight) is not None
    return x.dtype is DType.FLOAT16 and not is_depthwise and not is_quantised


def _accumulation(node: Node, op: Accumulating, float32_sums: bool | None) -> DType | None:
    if not _has_a_choice(node):
        return None
    if op.accumulation is not None:
        return op.accumulation
    if not isinstance(op, ops.Conv):
        is_wide = float32_sums is not False or _is_faster_in_float32(node)
    elif float32_sums is None and capabilities().timing_cache:
        # Standard TensorRT has kernels of both kinds, and no transposed variants: every layer would be slowed.
        return None
    else:
        # No variant with float32 sums took it, so it would run in float32 throughout, at half the speed.
        is_wide = wants_float32_sums(node, float32_sums, MOST_TERMS_IF_SLOW)
    return DType.FLOAT32 if is_wide else DType.FLOAT16


def _is_faster_in_float32(node: Node) -> bool:
    is_linear = isinstance(node.op, ops.MatMul) and ops.constant_of(node.operands[1]) is not None
    return is_linear and 1 < bounds(product(node.results[0].shape[:-1]))[1] <= _FEW_ROWS
