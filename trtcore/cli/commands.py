"""The commands."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import trtcore
from trtcore.cli.arguments import InputSpecs, Precision, Source, check_output
from trtcore.cli.arrays import random_inputs, read_inputs, write_outputs
from trtcore.cli.doctor import examine
from trtcore.cli.extending import conformance, plugins
from trtcore.cli.inspection import inspect
from trtcore.cli.printing import AsJson, print_report
from trtcore.cli.progress import progress_bar
from trtcore.cli.shapes import parse_inputs
from trtcore.ir import Array, Interface

app = typer.Typer(
    help="Convert models to TensorRT engines. Exits with 1 for a refused input, and 2 for wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[Path, typer.Argument(help="A model saved by `trtcore convert`.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="NAME=FILE.npy, FILE.npy or FILE.npz; repeatable. Default: random values."),
]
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


@app.command()
def convert(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to save the model to.")],
    inputs: InputSpecs = None,
    min_shapes: Annotated[str | None, typer.Option("--minShapes", help="As in trtexec: x:1x3x224x224,y:1x4.")] = None,
    opt_shapes: Annotated[str | None, typer.Option("--optShapes", help="The shapes to tune for.")] = None,
    max_shapes: Annotated[str | None, typer.Option("--maxShapes", help="The largest shapes.")] = None,
    precision: Annotated[Precision | None, typer.Option(help="Default: the model's own types.")] = None,
    tf32: Annotated[bool, typer.Option(help="Let float32 products round to TF32.")] = True,
    lean: Annotated[bool, typer.Option("--lean", help="Leave out the graph: smaller, but no --reference.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build an engine from a model file and save it. This needs no GPU."""
    specs = parse_inputs(
        inputs or [], {"--minShapes": min_shapes, "--optShapes": opt_shapes, "--maxShapes": max_shapes}
    )
    check_output(output, source)
    started = time.perf_counter()
    with progress_bar() as progress:
        settings = trtcore.BuildOptions(tf32=tf32)
        model = trtcore.compile(source, kwargs=specs, precision=precision, options=settings, progress=progress)
        progress("Saving", None)
        model.save(output, lean=lean)
    seconds, size = time.perf_counter() - started, output.stat().st_size
    dims = list(model.interface.dim_sources)
    lines = [f"Saved {output} ({size / 1e6:.1f} MB) in {seconds:.1f} s", f"  {model.interface}"]
    lines += [f"  {dim.name}: {dim.describe_range()}, tuned for {dim.optimum}" for dim in dims]
    ranges = {dim.name: {"min": dim.lowest, "opt": dim.optimum, "max": dim.highest} for dim in dims}
    print_report(as_json, lines, {"file": str(output), "bytes": size, "seconds": seconds, "dims": ranges})


@app.command()
def run(
    model: Model,
    inputs: InputFiles = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz or .npy file for the outputs.")] = None,
    reference: Reference = False,
    as_json: AsJson = False,
) -> None:
    """Run a saved model once."""
    if output is not None:
        check_output(output, model)
    compiled = trtcore.load(model)
    interface = compiled.interface
    if not reference and not trtcore.gpu_count():
        raise trtcore.NoGpuError("there is no CUDA GPU to run the engine on; --reference runs the model on the CPU")
    arrays = read_inputs(interface, inputs) if inputs else random_inputs(interface, interface.optimum)
    args, kwargs = interface.signature.unflatten(arrays)
    leaves: list[Any] = []
    interface.signature.result.flatten(
        (compiled.reference if reference else compiled)(*args, **kwargs), "result", leaves
    )
    outputs = {port.name: np.asarray(leaf) for port, leaf in zip(interface.signature.result_ports, leaves, strict=True)}
    if output is not None:
        write_outputs(output, outputs)
    lines = [f"Ran on the {'reference evaluator' if reference else 'GPU'}{'' if inputs else ', with random inputs'}"]
    lines += [f"  {name}: {each.dtype}{list(each.shape)} {_preview(each)}" for name, each in outputs.items()]
    described = {name: {"dtype": each.dtype.name, "shape": each.shape} for name, each in outputs.items()}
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
app.command()(plugins)
app.command()(conformance)


def _random_calls(interface: Interface) -> list[list[Array]]:
    smallest = {dim.name: dim.lowest for dim in interface.dim_sources}
    is_own_case = smallest != interface.optimum and all(guard.holds(smallest) for guard in interface.input_guards)
    return [random_inputs(interface, dims) for dims in ([smallest] if is_own_case else []) + [interface.optimum]]


def _preview(array: Array) -> str:
    return np.array2string(array.reshape(-1), threshold=6, precision=4, max_line_width=200)
