"""Tells a fault from a near tie that fell the other way, as between two classes of almost equal score."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.api.verify.comparison import compare
from trtcore.api.verify.observation import from_graph
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import InputError
from trtcore.ir import Array, DType, Graph, Node, Value
from trtcore.ops.detection import NonMaxSuppression

_STEPS = {"less", "less_equal", "greater", "argmax", "argmin", "top_k", "sign", "floor", "ceil", "round", "trunc"}
_STEPS |= {"floor_divide", "remainder", "fmod", "thresholded_relu", "non_max_suppression"}
_ROUNDING = ops.Linear | ops.MatMul | ops.Conv | ops.ConvTranspose | ops.Attention | ops.Normalisation | ops.Loop
_FREQUENCIES = (2.4, -2.4, 1.1, -1.1)  # each pattern of errors, and its opposite


def reach_of_near_ties(graph: Graph, arguments: Sequence[Any], tolerance: float) -> dict[int, float]:
    """The `distance` that each output moves when the values that the graph decides on are off by the tolerance."""
    plain, *others = nudged_results(graph, arguments, tolerance) or [[]]
    reaches: dict[int, float] = defaultdict(float)
    for nudged in others:
        for place, moved in enumerate(map(distance, nudged, plain)):
            reaches[place] = max(reaches[place], moved if moved < math.inf else 0)
    return reaches


def nudged_results(graph: Graph, arguments: Sequence[Any], tolerance: float) -> list[list[Array]]:
    """The graph's results, and then those with each pattern of errors; nothing if it decides on no rounded value."""
    rounded: set[Value] = set()
    for node in graph.body.walk():
        if isinstance(node.op, _ROUNDING) or not rounded.isdisjoint(node.reads()):
            made = (*node.results, *(x for region in node.regions for x in region.parameters))
            rounded.update(x for x in made if x.dtype.is_float)
    deciding = {node for node in graph.body.walk() if _is_step(node) and not rounded.isdisjoint(node.operands)}
    results = []
    with contextlib.suppress(InputError):  # a nudged index is out of range
        if deciding:
            results.append(from_graph(graph, arguments))
            for frequency in _FREQUENCIES:
                results.append(from_graph(_Nudger(deciding, tolerance, frequency).run(graph), arguments))
    return results


def distance(actual: Array, expected: Array) -> float:
    """For integers and bools, how many differ."""
    if actual.shape == expected.shape and not DType.of(actual.dtype).is_float:
        return int(np.count_nonzero(actual != expected))
    return compare("", actual, expected, 0).relative_error


def _is_step(node: Node) -> bool:
    return node.op.label in _STEPS or (isinstance(node.op, ops.Cast) and node.op.dtype.is_integer)


class _Nudger(Rewriter):
    def __init__(self, deciding: set[Node], tolerance: float, frequency: float) -> None:
        super().__init__()
        self._deciding, self._tolerance, self._frequency = deciding, tolerance, frequency

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node not in self._deciding:
            return None
        if isinstance(node.op, NonMaxSuppression):
            return self.copy(node, [self._nudged_boxes(operands[0]), self._nudged(operands[1]), *operands[2:]])
        return self.copy(node, [x if ops.constant_of(x) is not None else self._nudged(x) for x in operands])

    def _nudged(self, x: Value) -> Value:
        b, magnitude = self.b, self.b.unary("abs", self.b.cast(x, DType.FLOAT32))
        # The geometric mean, since a mask's huge penalties would be all of any other.
        counts = b.logical_and(b.greater(magnitude, 0), b.less(magnitude, math.inf))
        typical = b.unary("exp", b.reduce("mean", b.unary("log", b.where(counts, magnitude, 1))))
        return self._moved(x, b.maximum(typical, b.where(counts, magnitude, 0)))

    def _nudged_boxes(self, boxes: Value) -> Value:
        """By a share of their sides, not of their distance from the origin."""
        low, high = self.b.split(boxes, [2, 2], -1)
        return self._moved(boxes, self.b.concat([self.b.subtract(high, low)] * 2, -1))

    def _moved(self, x: Value, scale: Value) -> Value:
        b = self.b
        places = b.reshape(b.add(b.iota(x.type.element_count, DType.FLOAT32), 1), x.shape)
        errors = b.multiply(b.unary("sin", b.multiply(places, self._frequency)), self._tolerance)
        return b.cast(b.add(x, b.multiply(errors, scale)), x.dtype)
