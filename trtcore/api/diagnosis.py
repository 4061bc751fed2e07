"""Finds the first layer at which a compiled model departs, and the stage and pass that are at fault."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from trtcore.api.conversion import build_model
from trtcore.api.model import CompiledModel
from trtcore.api.verify.comparison import OutputReport, compare
from trtcore.api.verify.pinning import few_pins
from trtcore.builder.rewriter import Rewriter
from trtcore.ir import Array, Graph, Location, Node, Region, Value, evaluate_graph
from trtcore.ir.trimming import trimmed_outputs
from trtcore.passes import PassRun, prepare_for_lowering, remove_dead_code, watching
from trtcore.passes.pipeline import Precision
from trtcore.passes.rewrite.extraction import is_source

Cause = Literal["import", "rewriting", "precision", "tensorrt"]
Runner = Callable[[Graph], list[Array]]
_STAGES = {
    "import": "The imported graph already differs from the source",
    "rewriting": "trtcore's rewriting changes the result",
    "precision": "The lower precision changes the result",
    "tensorrt": "The engine differs from the graph that TensorRT was given",
}


@dataclass(frozen=True)
class Diagnosis:
    """`location` is that of the first op whose result is beyond the tolerance, if one was found.

    Where precision is the cause, `keep_fp32` has pins for `BuildOptions` that bring this call within it, if any do.
    Where it is rewriting or precision, `pass_name` is the first pass after which that op's result is so far off.
    """

    cause: Cause
    location: Location | None = None
    difference: OutputReport | None = None
    keep_fp32: tuple[str, ...] | None = None
    pass_name: str | None = None

    def __str__(self) -> str:
        where = "" if self.location is None else f", first at {self.location} ({self.difference})"
        remedy = f"; keep_fp32={list(self.keep_fp32)} brings it within the tolerance" if self.keep_fp32 else ""
        culprit = f" in the pass {self.pass_name}" if self.pass_name else ""
        return f"{_STAGES[self.cause]}{culprit}{where}{remedy}"


def diagnose(
    model: CompiledModel,
    imported: Graph,
    inputs: Sequence[Array],
    expected: Sequence[Array],
    tolerance: float,
    on_gpu: bool,
) -> Diagnosis | None:
    """Each stage is held against the one before it. None if every stage is within the tolerance by itself."""

    def fitted(graph: Graph) -> list[Array]:
        """With the state, and with float64 narrowed if the graph has it so."""
        pairs = zip([*inputs, *imported.signature.state], graph.signature.inputs, strict=True)
        return [array.astype(port.dtype.numpy, copy=False) for array, port in pairs]

    def evaluated(graph: Graph) -> list[Array]:
        return trimmed_outputs(graph.signature, evaluate_graph(graph, fitted(graph)))

    def prepared(precision: Precision | None, graph: Graph, more_pins: Sequence[str] = ()) -> list[Array]:
        options = model.options
        pins, sums = (*options.keep_fp32, *more_pins), options.float32_sums
        return evaluated(
            prepare_for_lowering(
                graph, precision, tf32=options.tf32, pins=pins, calibration=model.scales, float32_sums=sums
            )
        )

    def suffice(pins: list[str]) -> bool:
        return not _first_difference(prepared(model.precision, imported, pins)[: len(expected)], expected, tolerance)

    def on_an_engine(graph: Graph) -> list[Array]:
        results: list[Array] = build_model(graph, dataclasses.replace(model.options, cache=False))(*fitted(graph))
        return results

    if _first_difference(evaluated(imported)[: len(expected)], expected, tolerance):
        return Diagnosis("import")
    stages: list[tuple[Cause, Graph, Runner]] = [("rewriting", imported, functools.partial(prepared, None))]
    if model.precision and _first_difference(evaluated(model.graph), evaluated(imported), tolerance):
        stages.append(("precision", imported, functools.partial(prepared, model.precision)))
    stages += [("tensorrt", model.graph, on_an_engine)] if on_gpu else []
    for cause, graph, run in stages:
        if found := _shortest_departing_part(graph, run, evaluated, tolerance):
            part, location, difference = found
            culprit = None if cause == "tensorrt" else _first_pass_at_fault(part, run, evaluated, tolerance)
            pins = few_pins(imported, suffice) if cause == "precision" else None
            remedy = None if pins is None else (*model.options.keep_fp32, *pins)
            return Diagnosis(cause, location, difference, remedy, culprit)
    return None


def first_departure(
    graph: Graph, run: Runner, trusted: Runner, tolerance: float
) -> tuple[Location, OutputReport] | None:
    """The first op whose result is beyond the tolerance, and by how much."""
    found = _shortest_departing_part(graph, run, trusted, tolerance)
    return None if found is None else found[1:]


def _first_pass_at_fault(graph: Graph, run: Runner, trusted: Runner, tolerance: float) -> str | None:
    """`run` puts the graph through the passes, and the result of each is evaluated on the way."""
    expected, culprits = trusted(graph), list[str]()

    def judge(each: PassRun) -> None:
        if each.changed and not culprits and _first_difference(trusted(each.after), expected, tolerance):
            culprits.append(each.name)

    with watching(judge):
        run(graph)
    return next(iter(culprits), None)


def _shortest_departing_part(
    graph: Graph, run: Runner, trusted: Runner, tolerance: float
) -> tuple[Graph, Location, OutputReport] | None:
    """Bisects over where the graph is cut off. Making every value an output would stop the very fusions at fault."""
    graph = remove_dead_code(graph)
    nodes = [node for node in graph.nodes if not is_source(node)]

    @functools.cache
    def difference(last: int) -> OutputReport | None:
        part = _cut_after(graph, nodes[last])
        return _first_difference(run(part), trusted(part), tolerance)

    if not nodes or not difference(len(nodes) - 1):
        return None
    first = bisect.bisect_left(range(len(nodes) - 1), True, key=lambda last: difference(last) is not None)
    found, node = difference(first), nodes[first]
    assert found is not None
    location = dataclasses.replace(node.location, op=node.location.op or node.op.label)
    return _cut_after(graph, node), location, dataclasses.replace(found, name=node.op.label)


def _cut_after(graph: Graph, last: Node) -> Graph:
    """Its outputs are all that the nodes up to `last` hand on to the rest."""
    count = graph.nodes.index(last) + 1
    wanted = {*graph.outputs, *(value for node in graph.nodes[count:] for value in node.reads())}
    outputs: list[Value] = [
        y for node in graph.nodes[:count] if not is_source(node) for y in node.results if y in wanted
    ]
    copier = Rewriter()
    arguments = [
        copier.b.input(port.name, x.shape, x.dtype)
        for port, x in zip(graph.signature.inputs, graph.inputs, strict=True)
    ]
    return remove_dead_code(
        copier.b.finish(copier.inline(Region(graph.inputs, graph.nodes[:count], outputs), *arguments))
    )


def _first_difference(actual: Sequence[Array], expected: Sequence[Array], tolerance: float) -> OutputReport | None:
    reports = (compare("a result", *pair, tolerance) for pair in zip(actual, expected, strict=True))
    return next((report for report in reports if not report.ok), None)
