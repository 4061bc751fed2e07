"""The commands that write a model: `convert` and `export`."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import trtcore
from trtcore import ops
from trtcore.api.conversion import checked_precision, model_from
from trtcore.api.files import is_saved
from trtcore.api.steps import StepReport
from trtcore.api.verify.checking import Check, carried_example, check_model, is_worth_running
from trtcore.cli.advice import advice
from trtcore.cli.arguments import EndAt, InputSpecs, Model, Precision, Source, check_output
from trtcore.cli.arrays import read_inputs
from trtcore.cli.printing import AsJson, print_report, report_check
from trtcore.cli.progress import progress_bar
from trtcore.cli.shapes import parse_inputs
from trtcore.cli.steps import step_lines
from trtcore.compiler.samples import random_arguments, takes_any_values
from trtcore.ir import Interface
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.sdk.kernel_targets import importing_for
from trtcore.storage.chain import Chain
from trtcore.target import load_tensorrt


def convert(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to save the model to.")],
    inputs: InputSpecs = None,
    min_shapes: Annotated[
        list[str] | None, typer.Option("--minShapes", help="As in trtexec: x:1x3x224x224,y:1x4.")
    ] = None,
    opt_shapes: Annotated[list[str] | None, typer.Option("--optShapes", help="The shapes to tune for.")] = None,
    max_shapes: Annotated[list[str] | None, typer.Option("--maxShapes", help="The largest shapes.")] = None,
    precision: Annotated[Precision | None, typer.Option(help="Default: the model's own types.")] = None,
    tf32: Annotated[bool, typer.Option(help="Let float32 products round to TF32.")] = True,
    float32_sums: Annotated[
        bool | None,
        typer.Option(
            help="Accumulate fp16 in float32 everywhere, or only where it is free. Default: where it matters."
        ),
    ] = None,
    lean: Annotated[bool, typer.Option("--lean", help="Leave out the graph: smaller, but no --reference.")] = False,
    as_json: AsJson = False,
    calibration: Annotated[
        list[Path] | None, typer.Option(help="One call as an .npy or .npz file, repeatable; or scales as a .json file.")
    ] = None,
    method: Annotated[Literal["minmax", "percentile", "entropy"], typer.Option(help="Of calibration.")] = "percentile",
    keep_fp32: Annotated[
        list[str] | None, typer.Option(help="An op or a layer to keep in float32; repeatable.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Time variants on the GPU, and keep the fastest.")] = False,
    cache: Annotated[bool, typer.Option(help="Use the engine cache.")] = True,
    graph_only: Annotated[
        bool, typer.Option("--graph-only", help="Save the imported graph; needs no TensorRT.")
    ] = False,
    spare: Annotated[bool, typer.Option(help="Leave in fp16 the values that rounding would spoil.")] = True,
    check: Annotated[bool, typer.Option(help="Run the result, and warn if it departs from the source.")] = True,
    gpus: Annotated[list[str] | None, typer.Option("--gpu", help="A GPU to build for, as sm75; repeatable.")] = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Run kernels and library calls between engines, where they are faster.")
    ] = False,
    tune_seconds: Annotated[
        float | None,
        typer.Option(help=f"The most time for --tune to take. Default: {trtcore.BuildOptions.tune_seconds}."),
    ] = None,
    max_data_size: Annotated[
        int, typer.Option(help="The bound on a size that comes from data, where none follows from the model.")
    ] = trtcore.BuildOptions.max_data_size,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Run in NumPy, between engines, what TensorRT cannot run.")
    ] = False,
    end_at: EndAt = None,
    *,
    context: typer.Context = None,  # type: ignore[assignment]
) -> None:
    """Build an engine from a model file and save it. This needs no GPU."""
    specs = parse_inputs(
        inputs or [], {"--minShapes": min_shapes, "--optShapes": opt_shapes, "--maxShapes": max_shapes}
    )
    if graph_only and (precision or lean or calibration or keep_fp32 or tune or gpus or kernels or fallback):
        raise typer.BadParameter("--graph-only builds nothing, so it takes no setting of a build")
    if tune_seconds is not None and not tune:
        raise typer.BadParameter("--tune-seconds needs --tune")
    for read in (source, *(calibration or ())):
        check_output(output, read)
    if not graph_only:
        load_tensorrt()  # fail before the import, if it is missing
    started, checked, steps = time.perf_counter(), Check(), StepReport((), ())
    parts: trtcore.PartitionReport | None = None
    with progress_bar() as progress:
        progress("Importing the model", None)
        with importing_for(gpus or ()):
            graph = trtcore.convert(source, kwargs=specs)
        if end_at:
            graph = trtcore.end_at(graph, end_at)
        if not graph_only and (message := advice(graph.interface, specs, _typed(context))):
            ops.refuse_opaque_nodes(graph, can_fall_back=fallback, is_imported=True)
            raise trtcore.ConversionError(message)
        if graph_only:
            trtcore.save_graph(graph, output)
        else:
            settings = trtcore.BuildOptions(
                tf32=tf32,
                float32_sums=float32_sums,
                calibration_method=method,
                keep_fp32=tuple(keep_fp32 or ()),
                spare_sensitive=spare,
                kernels=kernels,
                tune=tune,
                tune_seconds=trtcore.BuildOptions.tune_seconds if tune_seconds is None else tune_seconds,
                max_data_size=max_data_size,
                cache=cache,
                check=check,
                gpus=tuple(gpus or ()),
            )
            data = _calibration(graph.interface, calibration) if calibration else None
            if fallback:
                _refuse_framework_ops(graph)
            model = model_from(graph, checked_precision(precision, data, settings), data, fallback, settings, progress)
            progress("Checking the result", None)
            checked = _checked(model, source, graph, calibration or [], end_at) if check else Check(["Not checked"])
            progress("Saving", None)
            model.save(output, lean=lean)
            steps, parts = model.steps, model.partition
    seconds, size = time.perf_counter() - started, output.stat().st_size
    dims, optimum = list(graph.interface.dim_sources), graph.interface.optimum
    lines = [f"Saved {output} ({size / 1e6:.1f} MB) in {seconds:.1f} s", f"  {graph.interface}"]
    lines += [f"  {dim.name}: {dim.describe_range()}, tuned for {optimum[dim.name]}" for dim in dims]
    lines += [str(parts)] * (parts is not None and not parts.is_whole)
    lines += [*step_lines(steps), *report_check(checked)]
    ranges = {dim.name: {"min": dim.lowest, "opt": optimum[dim.name], "max": dim.highest} for dim in dims}
    print_report(
        as_json,
        lines,
        {"file": str(output), "bytes": size, "seconds": seconds, "dims": ranges, "check": dataclasses.asdict(checked)}
        | dataclasses.asdict(steps)
        | ({} if parts is None else dataclasses.asdict(parts)),
    )


def _typed(context: typer.Context | None) -> list[str]:
    """The command's arguments, as `main` got them."""
    return list(context.obj) if context and context.obj else ["convert", "SOURCE", "-o", "FILE"]


def _refuse_framework_ops(graph: trtcore.Graph) -> None:
    """Before the build, since the result could not be saved."""
    try:
        ops.refuse_opaque_nodes(remove_dead_code(graph))
    except trtcore.UnsupportedOpError as error:
        ops.refuse_opaque_nodes(graph, can_fall_back=True)
        raise trtcore.ConversionError(
            "\n".join(
                [
                    "these ops fall back to their framework, and a model that calls one cannot be saved:",
                    *map(str, error.ops),
                    "End the model before them with --end-at, or call trtcore.compile(..., fallback=True) in Python.",
                ]
            )
        ) from None


def _checked(
    model: trtcore.CompiledModel, path: Path, graph: trtcore.Graph, calibration: list[Path], end_at: list[str] | None
) -> Check:
    """On the first calibration call, or else on the file's own examples, or else on made-up inputs."""
    source, interface = graph if is_saved(path) else path, graph.interface
    example: list[Any] | None = None
    if calibration and calibration[0].suffix.lower() != ".json":
        example, origin = read_inputs(interface, [str(calibration[0])]), calibration[0].name
    elif is_worth_running(model) and (example := carried_example(source, graph.signature)) is not None:
        origin = "the file's example inputs"
    else:
        source, origin = graph, "made-up inputs"
        # They would lie outside the ranges that scales were measured for.
        if model.scales is None and takes_any_values(graph):
            example = random_arguments(interface, interface.optimum)
    checked = check_model(model, graph if end_at else source, graph, example)
    return Check([f"{x}, on {origin}" if x.startswith("Checked") else x for x in checked.notes], checked.problems)


def _calibration(interface: Interface, files: list[Path]) -> Path | Iterator[dict[str, Any]]:
    if [file.suffix.lower() for file in files] == [".json"]:
        return files[0]
    return (interface.signature.arguments.build(iter(read_inputs(interface, [str(file)]))) for file in files)


def export(
    model: Model,
    engine: Annotated[Path | None, typer.Option(help="The bare plan, for trtexec, C++ and DeepStream.")] = None,
    triton: Annotated[Path | None, typer.Option(help="A Triton model repository to add the model to.")] = None,
    name: Annotated[str | None, typer.Option(help="Its name in Triton. Default: that of the file.")] = None,
    version: Annotated[int, typer.Option(min=1, help="Its version in Triton.")] = 1,
    scales: Annotated[Path | None, typer.Option(help="Its calibration, as a .json file for `convert`.")] = None,
    as_json: AsJson = False,
    numbered_outputs: Annotated[
        bool,
        typer.Option("--numbered-outputs", help="Name the outputs output.0, output.1, and not as the source does."),
    ] = False,
) -> None:
    """Write a saved model's parts for other programs."""
    files = [each for each in (engine, scales) if each is not None]
    if not (files or triton) or len({each.resolve() for each in files}) < len(files):
        raise typer.BadParameter("give one or more of --engine, --triton and --scales, each with a path of its own")
    for file in files:
        check_output(file, model)
    compiled = trtcore.load(model)
    if scales is not None:
        if compiled.scales is None:
            raise trtcore.FileError(f"{model} has no scales; convert it with --calibration")
        compiled.scales.save(scales)
    if engine is not None:
        trtcore.export_engine(compiled, engine, numbered_outputs=numbered_outputs)
    if triton is not None:
        files.append(
            trtcore.export_triton(compiled, triton, name or model.stem, version, numbered_outputs=numbered_outputs)
        )
    release = next(
        (x.tensorrt_release for each in compiled.contents(lean=True).engines for x in Chain.of(each.plan).plans), None
    )
    lines = [f"Wrote {each}" for each in files] + [f"The plan runs only on {release}."] * bool(release)
    print_report(as_json, lines, {"written": list(map(str, files)), "tensorrt": release})
