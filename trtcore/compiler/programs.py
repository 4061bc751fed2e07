"""From a partitioned graph to a program: each engine is calibrated, tuned and built as a whole model is."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trtcore import ops
from trtcore.compiler.calibration import RecordedCalls, flat_batches
from trtcore.compiler.preparation import Preparation
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Array, Graph, Interface, Node, evaluate_graph
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.partition import Partition
from trtcore.passes.pipeline import Precision
from trtcore.storage.contents import Contents, ProgramContents
from trtcore.storage.scales import Scales


def build_program(
    parts: Partition, precision: Precision | None, calibration: Any, options: BuildOptions, progress: Progress
) -> ProgramContents:
    report = parts.report()
    if options.refittable:
        raise ConversionError(f"refittable needs a model that converts whole:\n{report}")
    calibrations = _calibrations(parts, calibration, report.engine_count)
    engines: list[Contents] = []

    def build(part: Graph) -> Graph:
        preparation = Preparation(part, precision, calibrations[len(engines)], options)
        engines.append(engine := preparation.build(progress, _shapes_of(part.interface, options)))
        assert engine.graph is not None
        return engine.graph

    outline, _ = parts.assemble(build)
    scales = None if calibration is None else _joined([engine.scales for engine in engines])
    return ProgramContents(tuple(engines), outline, options, precision, report, scales)


def _shapes_of(engine: Interface, options: BuildOptions) -> list[dict[str, int]]:
    """Those of `specialise`, in the engine's own dims. An engine with a size from data stays dynamic."""
    names = [dim.name for dim in engine.dim_sources]
    found = (tuple(dims[name] for name in names) for dims in options.specialise if names and dims.keys() >= {*names})
    return [dict(zip(names, sizes, strict=True)) for sizes in dict.fromkeys(found)]


def _calibrations(parts: Partition, calibration: Any, count: int) -> Sequence[Any]:
    """For each engine, its own scales or calls."""
    if calibration is None:
        return [None] * count
    if isinstance(calibration, str | os.PathLike):
        calibration = Scales.load(calibration)
    if isinstance(calibration, Scales):
        return _split(calibration, count)
    outline, _ = parts.assemble(lambda part: part)
    calls: list[list[list[Array]]] = [[] for _ in range(count)]

    def note(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        if isinstance(node.op, ops.Segment) and all(array.size for array in operands):
            calls[node.op.plan].append([array.copy() for array in operands])  # a loader may use its buffers again

    for number, batch in enumerate(flat_batches(outline.interface, calibration)):
        try:
            evaluate_graph(outline, batch, note)
        except InputError as error:
            raise ConversionError(f"the model fails on calibration batch {number}: {error}") from None
    if [] in calls:
        raise ConversionError(
            f"engine {calls.index([])} gets an empty input in every calibration call; add calls that reach it"
        )
    return list(map(RecordedCalls, calls))


def _prefix(number: int) -> str:
    return f"engine {number}: "


def _joined(all_scales: Sequence[Scales | None]) -> Scales:
    named = [(_prefix(number), scales) for number, scales in enumerate(all_scales) if scales is not None]
    return Scales(
        {prefix + name: size for prefix, scales in named for name, size in scales.largest.items()},
        {prefix + name: size for prefix, scales in named for name, size in scales.cut_offs.items()},
        tuple(prefix + name for prefix, scales in named for name in scales.spared),
    )


def _split(scales: Scales, count: int) -> list[Scales]:
    prefixes = tuple(map(_prefix, range(count)))
    if strangers := [name for name in scales.largest if not name.startswith(prefixes)]:
        raise ConversionError(f"the scales belong to another model: none of its engines has {min(strangers)!r}")

    def own(names: Mapping[str, float] | Sequence[str], prefix: str) -> Iterator[tuple[str, str]]:
        return ((name.removeprefix(prefix), name) for name in names if name.startswith(prefix))

    return [
        Scales(
            {short: scales.largest[name] for short, name in own(scales.largest, prefix)},
            {short: scales.cut_offs[name] for short, name in own(scales.cut_offs, prefix)},
            tuple(short for short, _ in own(scales.spared, prefix)),
        )
        for prefix in prefixes
    ]
