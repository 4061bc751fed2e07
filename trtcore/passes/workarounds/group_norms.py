"""Keeps TensorRT's group norm to what it computes rightly.

It holds an image channels last between convolutions. Its kernel for the other layout does not load on every GPU, and
it misreads an instance norm between reshapes. Whatever epsilon it is given, it uses 1e-5.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Node, Op, Value
from trtcore.passes.legalise.reductions import group_norm
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P, op_of
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.rewrite.uses import Uses

FAILING_KERNEL = b'#include "tiled_norm_linear.h"'  # a plan holds its kernels' source
_BUILT_IN_EPSILON, _LEAST_EPSILON = 1e-5, 1e-12
_CONVOLUTIONS = ops.Conv | ops.ConvTranspose
_KEEP_THE_LAYOUT = ops.Elementwise | ops.Cast | ops.Concat | ops.Pad | ops.Pool | ops.Resize | ops.GroupNorm
_FARTHEST_CONVOLUTION = 8
_NORM = P(ops.GroupNorm, name="norm")


def decompose_group_norms(graph: Graph, keeps_some: bool) -> Graph:
    if not keeps_some:
        return apply_rules(graph, [decomposed_group_norm], everywhere=True)
    return apply_rules(graph, [decomposed_group_norm, rescaled_group_norm, activation_in_float32])


def _has_a_sound_kernel(node: Node, uses: Uses) -> bool:
    op, x = op_of(node.results[0], ops.GroupNorm), node.operands[0]
    if op.groups == 1:  # which TensorRT takes for an instance norm
        return False
    if x.rank < 4 or not isinstance(x.shape[1], int) or 0 in x.shape or op.epsilon < _LEAST_EPSILON:
        return False
    has_one_before = _reaches_a_convolution(node, lambda each: (y.producer for y in each.operands))
    return has_one_before and _reaches_a_convolution(node, lambda each: uses.readers(each.results[0]))


def _reaches_a_convolution(start: Node, neighbours: Callable[[Node], Iterable[Node | None]]) -> bool:
    nodes = {start}
    for _ in range(_FARTHEST_CONVOLUTION):
        found = {each for node in nodes for each in neighbours(node) if each is not None}
        if any(isinstance(each.op, _CONVOLUTIONS) for each in found):
            return True
        nodes = {each for each in found if isinstance(each.op, _KEEP_THE_LAYOUT)}
    return False


def _is_rescaled(match: Match) -> bool:
    is_built_in = math.isclose(op_of(match["norm"], ops.GroupNorm).epsilon, _BUILT_IN_EPSILON, rel_tol=1e-6)
    return not is_built_in and _has_a_sound_kernel(match.producer("norm"), match.uses)


@rule(ops.GroupNorm, pays=lambda match: not _has_a_sound_kernel(match.node, match.uses))
def decomposed_group_norm(b: Builder, op: ops.GroupNorm, *operands: Value) -> Value:
    return b.cast(group_norm(b, op, *(b.cast(each, DType.FLOAT32) for each in operands)), operands[0].dtype)


@rule(_NORM, check=_is_rescaled)
def rescaled_group_norm(b: Builder, op: ops.GroupNorm, *operands: Value) -> Value:
    """A factor on the input does what its inverse square does on epsilon. In half, the product could overflow."""
    x, scale, bias = (b.cast(each, DType.FLOAT32) for each in operands)
    x = b.multiply(x, math.sqrt(_BUILT_IN_EPSILON / op.epsilon))
    return b.cast(b.emit(ops.GroupNorm(op.groups, _BUILT_IN_EPSILON), x, scale, bias), operands[0].dtype)


@rule(P("multiply", _NORM, P("sigmoid", "norm")), P("relu", _NORM), check=_is_rescaled)
def activation_in_float32(b: Builder, op: Op, *operands: Value, norm: Value) -> Value | None:
    """TensorRT fuses it into the norm only if no cast lies between."""
    if norm.producer is None or not isinstance(norm.producer.op, ops.Cast):
        return None
    (wide,) = norm.producer.operands
    is_relu = isinstance(op, ops.Activation)
    return b.cast(b.emit(op, wide) if is_relu else b.silu(wide), norm.dtype)
