"""The commands that need a GPU to time something."""

from __future__ import annotations

import dataclasses
import json
import time
from pathlib import Path
from typing import Annotated

import typer

import trtcore
from trtcore.api.measuring import measure_gpu
from trtcore.api.steps import StepReport
from trtcore.api.verify.checking import Check, check_model
from trtcore.cli.arguments import InputFiles, Model, check_output
from trtcore.cli.arrays import read_inputs
from trtcore.cli.figures import duration
from trtcore.cli.printing import AsJson, print_report, report_check
from trtcore.cli.steps import step_lines
from trtcore.compiler.samples import random_arguments
from trtcore.runtime.tensors import CallTensors
from trtcore.runtime.timing import launch_seconds, layer_seconds, seconds_per_call, step_seconds
from trtcore.storage.atomic import check_writable, replacing


def bench(
    model: Model,
    inputs: InputFiles = None,
    profile: Annotated[
        Path | None, typer.Option(help="Also write each kernel's time to this file, for `inspect --profile`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Time a saved model on the GPU, by default at the optimum shapes."""
    if profile is not None:
        check_output(profile, model)
    started = time.perf_counter()
    compiled = trtcore.load(model)
    interface = compiled.interface
    arrays = read_inputs(interface, inputs) if inputs else random_arguments(interface, interface.optimum)
    if not trtcore.gpu_count():
        raise trtcore.NoGpuError("there is no CUDA GPU to time the engine on; `trtcore inspect` predicts its latency")
    args, kwargs = interface.signature.unflatten(arrays)
    compiled(*args, **kwargs)
    seconds = {"first_result": time.perf_counter() - started}
    checked = Check(["Not checked: a lean file has no graph to compare with"])
    if (graph := compiled.contents().graph) is not None:
        checked = check_model(compiled, graph, graph, arrays if inputs else None)
    flat = [*arrays, *interface.signature.state]
    engine = compiled.engine_for(CallTensors(interface, flat))
    (seconds["engine"],) = launch_seconds([engine], flat)
    (seconds["call_on_numpy"],) = seconds_per_call([lambda: compiled(*args, **kwargs)], lambda: None)
    steps = StepReport.of([engine.chain], compiled.steps.notes)  # a static engine has steps of its own
    by_step: list[float] = []
    if profile is not None:
        by_step = [] if steps.is_plain else step_seconds(engine, flat)
        layers = [{"name": name, "averageMs": each * 1e3} for name, each in layer_seconds(engine, flat).items()]
        with replacing(profile) as partial:
            partial.write_text(json.dumps(layers, indent=1), "utf-8")
    shapes = [list(array.shape) for array in arrays]
    labels = ("From the file to the first result", "The engine alone", "A call on NumPy arrays")
    lines = [f"On {engine.gpu}, at {', '.join(map(str, shapes))}"]
    lines += [f"  {label}: {duration(each)}" for label, each in zip(labels, seconds.values(), strict=True)]
    lines += [*step_lines(steps, by_step), *report_check(checked)]
    print_report(
        as_json,
        lines,
        {"gpu": str(engine.gpu), "shapes": shapes, "seconds": seconds, "check": dataclasses.asdict(checked)}
        | dataclasses.asdict(steps)
        | {"step_seconds": by_step},
    )


def measure(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file for `inspect --device`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the GPU at hand, for the cost model."""
    if output is not None:
        check_writable(output)
    figures = dataclasses.asdict(measure_gpu())
    if output is not None:
        with replacing(output) as partial:
            partial.write_text(json.dumps(figures, indent=1), "utf-8")
    print_report(as_json, [f"{name}: {figure}" for name, figure in figures.items()], figures)
