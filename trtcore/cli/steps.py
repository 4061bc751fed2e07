"""A model's steps, as the commands show them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trtcore import ops
from trtcore.api.model import model_of
from trtcore.api.steps import StepReport
from trtcore.cli.figures import duration
from trtcore.ir import Graph
from trtcore.storage import saved_model


def steps_in(source: Path, graph: Graph) -> StepReport:
    """Those of a saved model. Any other source has none until it is built, so its own kernels are noted."""
    if saved_model.holds_a_model(source):
        return model_of(saved_model.read(source)).steps
    notes = (
        f"the kernel {node.op.title} runs between engines{' only with --kernels' * bool(node.regions)}"
        for node in graph.nodes
        if isinstance(node.op, ops.Kernel)
    )
    return StepReport.of((), notes)


def step_lines(report: StepReport, seconds: Sequence[float] = ()) -> list[str]:
    """`seconds` has each step's time, if they were timed."""
    if report.is_plain:
        return []
    times = [f" ({duration(each)})" for each in seconds] or [""] * len(report.steps)
    steps = (
        f"  {number}. {step}{time}" for number, (step, time) in enumerate(zip(report.steps, times, strict=True), 1)
    )
    return ["Steps:", *steps, *(f"  Note: {note}" for note in report.notes)]
