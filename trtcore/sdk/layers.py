"""Which of a source's values are the results of its layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple


class LayerOp(NamedTuple):
    """A framework's op: the layers that hold it, the keys that it reads, and what it gives for each key it writes."""

    layers: Collection[str]
    reads: Iterable[Hashable]
    writes: Mapping[Any, Any]


def layer_results(ops: Iterable[LayerOp], outputs: Iterable[Hashable]) -> dict[str, list[Any]]:
    """For `Importer.names`: what each layer computes and the rest of the model reads, in the order it is computed.

    Keys are the framework's own, since one Value can stand for the results of several ops.
    """
    written: list[tuple[Collection[str], Any]] = []
    latest: dict[Hashable, int] = {}
    leaving: dict[str, set[int]] = defaultdict(set)
    for op in (*ops, LayerOp((), outputs, {})):
        for place in (latest[key] for key in op.reads if key in latest):
            for layer in written[place][0]:
                if layer and layer not in op.layers:
                    leaving[layer].add(place)
        for key, item in op.writes.items():
            latest[key] = len(written)
            written.append((op.layers, item))
    return {layer: [written[place][1] for place in sorted(places)] for layer, places in leaving.items()}
