"""Refuses the graphs that have no legal form."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Graph, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.rules import rule

SIZE_FROM_DATA = "the size of its result depends on the data, which TensorRT-RTX cannot build"


def refuse_unbuildable(graph: Graph) -> None:
    """Raise one error for the ops that the frontend refused, and those whose result's size depends on data."""
    ops.refuse_opaque_nodes(apply_rules(graph, [size_from_data]))


def buildable(graph: Graph) -> Graph:
    """The graph, unless `refuse_unbuildable` refuses it."""
    refuse_unbuildable(graph)
    return graph


@rule(ops.NonZero)
def size_from_data(b: Builder, op: ops.NonZero, x: Value) -> None:
    raise UnsupportedFormError(SIZE_FROM_DATA)
