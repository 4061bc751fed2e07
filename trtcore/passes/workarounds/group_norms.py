"""Keeps TensorRT's group norm to where it holds the image channels last, which is between convolutions.

Its kernel for the other layout does not load on every GPU, and it misreads an instance norm between reshapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Node, Value
from trtcore.passes.legalise.reductions import group_norm
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import op_of
from trtcore.passes.rewrite.rules import Match, rule

FAILING_KERNEL = b'#include "tiled_norm_linear.h"'  # a plan holds its kernels' source
_CONVOLUTIONS = ops.Conv | ops.ConvTranspose
_KEEP_THE_LAYOUT = ops.Elementwise | ops.Cast | ops.Concat | ops.Pad | ops.Pool | ops.Resize | ops.GroupNorm
_FARTHEST_CONVOLUTION = 8


def decompose_group_norms(graph: Graph, keeps_some: bool) -> Graph:
    return apply_rules(graph, [decomposed_group_norm], everywhere=not keeps_some)


def _has_a_sound_kernel(match: Match) -> bool:
    x = match.node.operands[0]
    if op_of(match.result, ops.GroupNorm).groups == 1:  # which TensorRT takes for an instance norm
        return False
    if x.rank < 4 or not isinstance(x.shape[1], int) or 0 in x.shape:
        return False
    has_one_before = _reaches_a_convolution(match.node, lambda node: (each.producer for each in node.operands))
    return has_one_before and _reaches_a_convolution(match.node, lambda node: match.uses.readers(node.results[0]))


def _reaches_a_convolution(start: Node, neighbours: Callable[[Node], Iterable[Node | None]]) -> bool:
    nodes = {start}
    for _ in range(_FARTHEST_CONVOLUTION):
        found = {each for node in nodes for each in neighbours(node) if each is not None}
        if any(isinstance(each.op, _CONVOLUTIONS) for each in found):
            return True
        nodes = {each for each in found if isinstance(each.op, _KEEP_THE_LAYOUT)}
    return False


@rule(ops.GroupNorm, pays=lambda match: not _has_a_sound_kernel(match))
def decomposed_group_norm(b: Builder, op: ops.GroupNorm, *operands: Value) -> Value:
    return b.cast(group_norm(b, op, *(b.cast(each, DType.FLOAT32) for each in operands)), operands[0].dtype)
