"""The commands."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import trtcore
from trtcore.cli.arguments import InputFiles, Model, Source, check_output
from trtcore.cli.arrays import check_array_file, read_inputs, write_outputs
from trtcore.cli.converting import convert, export
from trtcore.cli.doctor import examine
from trtcore.cli.extending import conformance, plugins
from trtcore.cli.inspection import inspect
from trtcore.cli.printing import AsJson, print_report
from trtcore.cli.timing import bench, measure
from trtcore.compiler.samples import random_arguments
from trtcore.ir import Array, Interface
from trtcore.runtime.tensors import result_arrays
from trtcore.storage.saved_model import holds_a_graph

app = typer.Typer(
    help="Convert models to TensorRT engines. Exits with 1 for a refused input, and 2 for wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Reference = Annotated[bool, typer.Option("--reference", help="Use the NumPy evaluator, which needs no GPU.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"trtcore {trtcore.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command()(convert)


@app.command()
def run(
    model: Model,
    inputs: InputFiles = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz or .npy file for the outputs.")] = None,
    reference: Reference = False,
    as_json: AsJson = False,
) -> None:
    """Run a saved model once; with --reference, also a saved graph."""
    if output is not None:
        check_output(output, model)
        check_array_file(output)
    loaded = trtcore.load_graph(model) if reference and holds_a_graph(model) else trtcore.load(model)
    interface = loaded.interface
    if not reference and not trtcore.gpu_count():
        raise trtcore.NoGpuError("there is no CUDA GPU to run the engine on; --reference runs the model on the CPU")
    arrays = read_inputs(interface, inputs) if inputs else random_arguments(interface, interface.optimum)
    if isinstance(loaded, trtcore.Graph):
        results = trtcore.evaluate(loaded, *arrays)
    else:
        args, kwargs = interface.signature.unflatten(arrays)
        results = result_arrays(interface, (loaded.reference if reference else loaded)(*args, **kwargs))
    outputs = {port.name: result for port, result in zip(interface.signature.result_ports, results, strict=False)}
    by_any_name = dict(zip(interface.signature.numbered_names, results, strict=False)) | outputs
    if output is not None:
        write_outputs(output, outputs if output.suffix.lower() == ".npy" else by_any_name)
    lines = [f"Ran on the {'reference evaluator' if reference else 'GPU'}{'' if inputs else ', with random inputs'}"]
    lines += [f"  {name}: {each.dtype}{list(each.shape)} {_preview(each)}" for name, each in outputs.items()]
    described = {name: {"dtype": each.dtype.name, "shape": each.shape} for name, each in by_any_name.items()}
    print_report(
        as_json,
        lines,
        {"ran_on": "reference" if reference else "gpu", "random_inputs": not inputs, "outputs": described},
    )


@app.command()
def verify(
    model: Model,
    source: Source,
    inputs: InputFiles = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="Relative L2 error. Default: by precision.")] = None,
    locate: Annotated[bool, typer.Option("--locate", help="If they differ, find the stage and the layer.")] = False,
    reference: Reference = False,
    as_json: AsJson = False,
) -> None:
    """Compare a saved model with its source, by default at the smallest and the optimum shapes."""
    compiled = trtcore.load(model)
    interface = compiled.interface
    lines, checks = [], []
    for arrays in [read_inputs(interface, inputs)] if inputs else _random_calls(interface):
        args, kwargs = interface.signature.unflatten(arrays)
        report = trtcore.verify(
            compiled, source, args, kwargs=kwargs, tolerance=tolerance, reference=reference, locate=locate
        )
        shapes = [list(array.shape) for array in arrays]
        lines.append(f"At {', '.join(map(str, shapes))}: {report}")
        checks.append({"shapes": shapes, "ok": report.ok, **dataclasses.asdict(report)})
    ok = all(check["ok"] for check in checks)
    print_report(as_json, lines, {"ok": ok, "checks": checks})
    raise typer.Exit(0 if ok else 1)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the installation: TensorRT, the GPU and the plugins."""
    findings = list(examine())
    ok = all(finding.status != "error" for finding in findings)
    lines = [f"{finding.status:8}{finding.subject:17} {finding.detail}" for finding in findings]
    print_report(as_json, lines, {"ok": ok, "findings": list(map(dataclasses.asdict, findings))})
    raise typer.Exit(0 if ok else 1)


app.command()(inspect)
app.command()(bench)
app.command()(measure)
app.command()(export)
app.command()(plugins)
app.command()(conformance)


def _random_calls(interface: Interface) -> list[list[Array]]:
    smallest = {dim.name: dim.lowest or dim.multiple_of for dim in interface.dim_sources}  # 0 would show little
    is_own_case = smallest != interface.optimum and all(guard.holds(smallest) for guard in interface.input_guards)
    return [random_arguments(interface, dims) for dims in ([smallest] if is_own_case else []) + [interface.optimum]]


def _preview(array: Array) -> str:
    return np.array2string(array.reshape(-1), threshold=6, precision=4, max_line_width=200)
