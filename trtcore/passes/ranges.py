"""How large each value gets on calibration data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trtcore.ir import Array, Graph, Node, Value, evaluate_graph

Batches = Iterable[Sequence[Array]]


def measure_ranges(graph: Graph, batches: Batches) -> dict[Value, float]:
    """The largest finite magnitude of each float value. It holds one batch at a time."""
    largest: dict[Value, float] = defaultdict(float)

    def note(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=False):
            if value.dtype.is_float:
                wide = array.astype(np.float32, copy=False)
                largest[value] = max(largest[value], float(np.abs(wide).max(initial=0, where=np.isfinite(wide))))

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        unseen = [pair for pair in zip(node.operands, operands, strict=True) if pair[0].producer is None]
        note([value for value, _ in unseen], [array for _, array in unseen])
        if node.operands:
            note(node.results, results)

    for batch in batches:
        evaluate_graph(graph, batch, observe)
    return dict(largest)
