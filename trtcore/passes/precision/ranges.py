"""How large each value gets on calibration data."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Array, DType, Graph, Node, Region, Value, evaluate_graph
from trtcore.passes.precision.histograms import Histogram

Batches = Iterable[Sequence[Array]]
Runner = Callable[..., Sequence[Array]]


@dataclass(frozen=True)
class Ranges:
    """By the names of `value_names`: each float value's largest magnitude, and where to saturate the quantised ones."""

    largest: Mapping[str, float]
    cut_offs: Mapping[str, float]
    spared: tuple[str, ...] = ()  # not rounded, in spite of their cut-offs

    def cut_offs_in(self, graph: Graph) -> dict[Value, float]:
        names = self.cut_offs.keys() - self.spared
        return {value: self.cut_offs[name] for value, name in value_names(graph).items() if name in names}

    @classmethod
    def of(
        cls,
        graph: Graph,
        batches: Batches,
        quantised: Sequence[Value] = (),
        cut_off: Callable[[Histogram], float] = Histogram.largest,
        build: Callable[[Graph], Runner] | None = None,
    ) -> Self:
        names, histograms = value_names(graph), {value: Histogram() for value in quantised}
        largest = measure_ranges(graph, batches, histograms, build)
        return cls(
            {name: largest.get(value, 0.0) for value, name in names.items()},
            {names[value]: cut_off(each) for value, each in histograms.items() if each.largest()},
        )


def value_names(graph: Graph) -> dict[Value, str]:
    """A name for each float value that is no constant. It is the same whenever the model is imported."""
    origins = {value: port.name for value, port in zip(graph.inputs, graph.signature.inputs, strict=True)}
    for node in graph.body.walk():
        made = [*(value for region in node.regions for value in region.parameters), *node.results]
        origins |= dict.fromkeys(
            made if node.operands or node.regions else (), f"{node.location.layer} {node.op.label}".strip()
        )
    counts: Counter[str] = Counter()
    names = {}
    for value, origin in origins.items():
        if value.dtype.is_float:
            names[value] = f"{origin} #{counts[origin]}"
            counts[origin] += 1
    return names


def measure_ranges(
    graph: Graph,
    batches: Batches,
    histograms: Mapping[Value, Histogram] | None = None,
    build: Callable[[Graph], Runner] | None = None,
) -> dict[Value, float]:
    """The largest finite magnitude of each float value; it also fills the `histograms`. It holds one batch at a time.

    With `build`, which makes a graph runnable, the evaluator is needed only for loops and conditionals.
    """
    largest: dict[Value, float] = defaultdict(float)
    histograms = histograms or {}

    def note(value: Value, array: Array) -> None:
        if value.dtype.is_float:
            wide = array.astype(np.float32, copy=False)
            largest[value] = max(largest[value], float(np.abs(wide).max(initial=0, where=np.isfinite(wide))))
            if value in histograms:
                histograms[value].add(wide)

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        for value, array in zip(node.operands, operands, strict=True):
            if value.producer is None and value not in graph.inputs:
                note(value, array)
        for pair in zip(node.results if node.operands else (), results, strict=False):
            note(*pair)

    inner = [value for value in value_names(graph) if value.producer is not None and 0 not in value.shape]
    has_regions = any(node.regions for node in graph.nodes)
    run = None if build is None or has_regions or not inner else build(_probe(graph, inner, histograms))
    for batch in batches:
        for pair in zip(graph.inputs, batch, strict=True):
            note(*pair)
        if run is None:
            evaluate_graph(graph, batch, observe)
        else:
            arrays = (array.astype(x.dtype.numpy, copy=False) for array, x in zip(batch, graph.inputs, strict=True))
            for pair in zip(inner, run(*arrays), strict=True):
                note(*pair)
    return dict(largest)


def _probe(graph: Graph, values: list[Value], whole: Mapping[Value, object]) -> Graph:
    """A graph that gives some of the values whole, and of the others the largest finite magnitude."""
    copier = Rewriter()
    b = copier.b
    inputs = [
        b.input(port.name, x.shape, x.dtype) for port, x in zip(graph.signature.inputs, graph.inputs, strict=True)
    ]

    def peak(x: Value) -> Value:
        magnitude = b.unary("abs", b.flatten(b.cast(x, DType.FLOAT32)))
        return b.reduce("max", b.where(b.less(magnitude, np.inf), magnitude, 0))

    copies = copier.inline(Region(graph.inputs, graph.nodes, values), *inputs)
    return b.finish([new if old in whole else peak(new) for old, new in zip(values, copies, strict=True)])
