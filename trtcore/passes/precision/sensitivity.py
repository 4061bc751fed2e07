"""Finds the few values whose rounding spoils a model. A layer's own error does not tell: later ones amplify some."""

from __future__ import annotations

import heapq
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.cost import CostReport
from trtcore.ir import Array, Graph, Node, Value, evaluate_graph
from trtcore.passes.precision.half import is_pinned
from trtcore.passes.precision.quantise import roundings_of

# About twice the error of one ordinary matmul in that format.
LIMITS = {"int8": 0.025, "fp8": 0.075}
_MOST_FLOPS = 1e13  # some minutes on the evaluator
_FEWEST_TO_CENTRE = 16


def sensitive_values(
    graph: Graph, format: str, cut_offs: Mapping[Value, float], pins: Sequence[str], call: Sequence[Array]
) -> list[Value]:
    """Those whose rounding alone, with that of the weights that they meet, moves an output beyond the limit.

    It halves the groups of values that do, the worst first.
    """
    flops = CostReport(graph).at(**graph.interface.bind_dims([array.shape for array in call])).flops
    runs_left = _MOST_FLOPS // max(flops, 1) - 2
    if runs_left < 0:
        _warn_of_cost()
    if runs_left < 0 or not cut_offs:
        return []
    values, expected = list(cut_offs), evaluate_graph(graph, call)
    suspects: list[tuple[float, int, int]] = []

    def try_group(start: int, stop: int) -> None:
        rounded = _Rounder(format, {value: cut_offs[value] for value in values[start:stop]}, pins).run(graph)
        if (error := max(map(_error, evaluate_graph(rounded, call), expected))) > LIMITS[format]:
            heapq.heappush(suspects, (-error, start, stop))

    try_group(0, len(values))
    found, is_complete = [], True
    while suspects:
        _, start, stop = heapq.heappop(suspects)
        if stop - start == 1:
            found.append(start)
        elif (runs_left := runs_left - 2) >= 0:
            try_group(start, (start + stop) // 2)
            try_group((start + stop) // 2, stop)
        else:
            is_complete = False
    if not is_complete:
        _warn_of_cost()
    return [values[place] for place in sorted(found)]


def _error(actual: Array, expected: Array) -> float:
    """Relative to the spread, since an offset that all elements share, as logits do, would hide it."""
    if expected.dtype.kind in "biu":
        return 0
    finite = np.isfinite(expected)
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    spread = np.linalg.norm(expected - expected.mean()) if expected.size >= _FEWEST_TO_CENTRE else 0
    scale = spread or np.linalg.norm(expected)
    return float(np.nan_to_num(np.linalg.norm(actual - expected) / scale, nan=np.inf)) if scale else 0


def _warn_of_cost() -> None:
    warnings.warn(
        "the first calibration call is too large to search the whole model for values that rounding spoils; "
        "put a smaller call first, or check the result with `verify`",
        stacklevel=2,
    )


class _Rounder(Rewriter):
    """Rounds as quantisation does, and leaves all else in float32."""

    def __init__(self, format: str, cut_offs: Mapping[Value, float], pins: Sequence[str]) -> None:
        super().__init__()
        self._format, self._cut_offs, self._pins = format, cut_offs, pins

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        roundings = roundings_of(node, self._format, self._cut_offs)
        if not roundings or any(is_pinned(node, pin) for pin in self._pins):
            return None
        return self.copy(node, [self.b.emit(roundings[i], x) if i in roundings else x for i, x in enumerate(operands)])
