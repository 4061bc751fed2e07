"""`trtcore inspect`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import trtcore
from trtcore.cli.arguments import EndAt, InputSpecs, Precision, Source, check_output
from trtcore.cli.figures import amount, duration
from trtcore.cli.page import render_page
from trtcore.cli.printing import AsJson, print_report
from trtcore.cli.profiles import read_device, read_profile
from trtcore.cli.shapes import parse_inputs
from trtcore.cli.steps import step_lines, steps_in
from trtcore.cost import DEVICES, CostReport, Latency, Totals, predict_latency
from trtcore.errors import UnsupportedOp
from trtcore.passes import refuse_unbuildable
from trtcore.storage.atomic import replacing

_ROWS_SHOWN = 15


def inspect(
    source: Source,
    inputs: InputSpecs = None,
    device: Annotated[
        str, typer.Option(help=f"For the predicted latency: {', '.join(DEVICES)}, or a file of `measure`.")
    ] = "H100",
    precision: Annotated[Precision | None, typer.Option(help="For the predicted latency.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write the report to this file, as one web page.")] = None,
    profile: Annotated[
        Path | None,
        typer.Option(help="Layer times to show in the page, from `bench --profile` or trtexec --exportProfile."),
    ] = None,
    as_json: AsJson = False,
    end_at: EndAt = None,
) -> None:
    """Show a model's inputs, unsupported ops and cost, without building it."""
    if (device not in DEVICES and not Path(device).is_file()) or (profile and not html):
        raise typer.BadParameter(f"--device must be one of {', '.join(DEVICES)} or a file, and --profile needs --html")
    if html is not None:
        for read in filter(None, (source, profile)):
            check_output(html, read)
    graph = trtcore.convert(source, kwargs=parse_inputs(inputs or [], {}))
    report = CostReport(trtcore.end_at(graph, end_at) if end_at else graph)
    latency, unsupported = (
        predict_latency(report, DEVICES.get(device) or read_device(Path(device)), precision),
        _unsupported(report.graph),
    )
    steps = steps_in(source, report.graph)
    if html is not None:
        page = render_page(
            source.name, report, latency, unsupported, read_profile(profile, latency) if profile else None, steps
        )
        with replacing(html) as partial:
            partial.write_text(page, "utf-8", "replace")
    lines = [*_lines(report, latency, unsupported), *step_lines(steps)]
    names = {"names": list(graph.names or ())}
    print_report(as_json, lines, _data(report, latency, unsupported) | dataclasses.asdict(steps) | names)


def _unsupported(graph: trtcore.Graph) -> tuple[UnsupportedOp, ...]:
    try:
        refuse_unbuildable(graph)
    except trtcore.UnsupportedOpError as error:
        return error.ops
    return ()


def _lines(report: CostReport, latency: Latency, unsupported: tuple[UnsupportedOp, ...]) -> list[str]:
    def row(name: str, totals: Totals[int]) -> str:
        return f"{name:44}" + "".join(f"{amount(each):>14}" for each in dataclasses.astuple(totals))

    lines = [str(report.graph.interface), *(f"  at {name} = {size}" for name, size in report.dims.items()), ""]
    lines += ["Unsupported ops:", *map(str, unsupported)] if unsupported else ["Every op converts."]
    lines += [
        "",
        f"{'op':44}"
        + "".join(f"{each:>14}" for each in ("FLOPs", "MACs", "matrix FLOPs", "bytes moved", "parameters")),
    ]
    by_cost = sorted(report.by_op().items(), key=lambda item: (-item[1].flops, -item[1].bytes_moved))
    lines += [row(*each) for each in by_cost[:_ROWS_SHOWN]]
    if others := [totals for _, totals in by_cost[_ROWS_SHOWN:]]:
        lines.append(row(f"{len(others)} others", Totals.sum(others)))
    lines += [row("total", report.totals), "", f"Peak activation memory: {amount(report.peak_memory, 'B')}"]
    lines.append(f"Predicted latency on an {latency.device.name}: {duration(latency.seconds)}, a rough figure")
    lines += [f"The totals leave out {len(report.uncosted)} ops whose cost is unknown."] * bool(report.uncosted)
    return lines + ["Loops of unknown length count one trip."] * report.is_per_trip


def _data(report: CostReport, latency: Latency, unsupported: tuple[UnsupportedOp, ...]) -> dict[str, Any]:
    interface = report.graph.interface
    sides = {
        "inputs": (interface.signature.inputs, interface.inputs),
        "outputs": (interface.signature.outputs, interface.outputs),
    }
    ports = {
        side: [
            {
                "name": port.name,
                "dtype": port.dtype,
                "shape": [size if isinstance(size, int) else str(size) for size in x.shape],
            }
            for port, x in zip(*pair, strict=True)
        ]
        for side, pair in sides.items()
    }
    return ports | {
        "dims": report.dims,
        "unsupported": list(map(dataclasses.asdict, unsupported)),
        **dataclasses.asdict(report.totals),
        "peak_memory": report.peak_memory,
        "uncosted_ops": len(report.uncosted),
        "is_per_trip": report.is_per_trip,
        "latency": {"device": latency.device.name, "seconds": latency.seconds},
        "by_op": {name: dataclasses.asdict(totals) for name, totals in report.by_op().items()},
        "by_module": {name: dataclasses.asdict(totals) for name, totals in report.by_module().items()},
    }
