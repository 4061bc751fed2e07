"""The report as one web page that needs no other file. All that comes from the model is escaped."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from string import Template

from trtcore.api.steps import StepReport
from trtcore.cli.figures import amount, duration
from trtcore.cost import CostReport, Kernel, Latency
from trtcore.cost.report import module_paths
from trtcore.cost.traffic import is_weight, live_nodes
from trtcore.errors import UnsupportedOp
from trtcore.ir import Node, Region, Value

_COSTLIEST_SHOWN = 12
_WIDTH, _HEIGHT, _MARGIN = 480, 340, 50
_INTENSITIES, _RATES = (-1, 4), (9, 15)  # the powers of ten that the plot spans


def render_page(
    title: str,
    report: CostReport,
    latency: Latency,
    unsupported: Sequence[UnsupportedOp],
    measured: Mapping[Kernel | None, float] | None,
    steps: StepReport | None = None,
) -> str:
    figures = {
        "FLOPs": amount(report.flops),
        "parameters": amount(report.parameters),
        "moved, unfused": amount(report.bytes_moved, "B"),
        "peak activations": amount(report.peak_memory, "B"),
        f"predicted on an {latency.device.name}": duration(latency.seconds),
        **({"measured": duration(sum(measured.values()))} if measured else {}),
    }
    notes = [f"At {name} = {size}." for name, size in report.dims.items()]
    notes += [f"The totals leave out {len(report.uncosted)} ops whose cost is unknown."] * bool(report.uncosted)
    notes += ["Loops of unknown length count one trip."] * report.is_per_trip
    notes += [f"{duration(measured[None])} of the profile matches no layer."] if measured and None in measured else []
    return Template(resources.files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        interface=escape(str(report.graph.interface)),
        notes=escape(" ".join(notes)),
        figures="".join(f"<div><b>{value}</b>{escape(label)}</div>" for label, value in figures.items()),
        support=f'<pre class="refused">{escape(chr(10).join(map(str, unsupported)))}</pre>'
        if unsupported
        else "<p>Every op converts.</p>",
        roofline="".join(_roofline(latency)),
        costliest=_costliest(latency, measured),
        steps="" if steps is None or steps.is_plain else _steps(steps),
        graph=_ModuleTree(report).render(""),
    )


def _steps(report: StepReport) -> str:
    steps = "".join(f"<li>{escape(str(step))}</li>" for step in report.steps)
    return f"<h2>Steps</h2><ol>{steps}</ol>" + "".join(f"<p>Note: {escape(note)}</p>" for note in report.notes)


def _label(kernel: Kernel) -> str:
    return f"{kernel.ops[0].node.location.layer} {kernel.ops[0].name}".strip()


def _row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _costliest(latency: Latency, measured: Mapping[Kernel | None, float] | None) -> str:
    rows = [_row(["layer", "FLOPs", "moved", "predicted", *["measured"] * bool(measured)], "th")]
    for kernel in sorted(latency.kernels, key=lambda each: -(measured or {}).get(each, each.seconds))[
        :_COSTLIEST_SHOWN
    ]:
        taken = [duration(measured[kernel]) if kernel in measured else "-"] if measured else []
        rows.append(
            _row(
                [
                    _label(kernel),
                    amount(kernel.flops),
                    amount(kernel.bytes_moved, "B"),
                    duration(kernel.seconds),
                    *taken,
                ]
            )
        )
    return "".join(rows)


def _roofline(latency: Latency) -> Iterator[str]:
    def share(number: float, span: tuple[int, int]) -> float:
        return min(max((math.log10(number) - span[0]) / (span[1] - span[0]), 0), 1)

    def point(intensity: float, rate: float) -> tuple[int, int]:
        across, up = share(intensity, _INTENSITIES), share(rate, _RATES)
        return round(_MARGIN + across * (_WIDTH - _MARGIN - 20)), round(
            _HEIGHT - _MARGIN - up * (_HEIGHT - _MARGIN - 10)
        )

    lowest, highest, slowest, fastest = (10.0**power for power in (*_INTENSITIES, *_RATES))
    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline plot">'
    for intensity in (10.0**power for power in range(_INTENSITIES[0], _INTENSITIES[1] + 1)):
        (x, bottom), (_, top) = point(intensity, slowest), point(intensity, fastest)
        yield f'<path d="M{x} {bottom}V{top}"/>'
        yield f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{amount(intensity)}</text>'
    for rate in (10.0**power for power in range(_RATES[0], _RATES[1] + 1)):
        (left, y), (right, _) = point(lowest, rate), point(highest, rate)
        yield f'<path d="M{left} {y}H{right}"/><text x="{left - 6}" y="{y + 4}" text-anchor="end">{amount(rate)}</text>'
    bandwidth, peak = latency.device.terabytes_per_second * 1e12, latency.peak_flops_per_second
    corners = (point(each, min(each * bandwidth, peak)) for each in (lowest, peak / bandwidth, highest))
    yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in corners)}"/>'
    for kernel in (each for each in latency.kernels if each.flops and each.bytes_moved):
        x, y = point(kernel.flops / kernel.bytes_moved, kernel.flops / kernel.seconds)
        yield f'<circle cx="{x}" cy="{y}" r="4"><title>{escape(_label(kernel))}</title></circle>'
    yield f'<text x="{_WIDTH // 2}" y="{_HEIGHT - 12}" text-anchor="middle">'
    yield "predicted FLOPs per second, by FLOPs per byte</text></svg>"


class _ModuleTree:
    """Each op links to those that it reads."""

    def __init__(self, report: CostReport) -> None:
        self._totals = report.by_module()
        self._flops = {each.node: each.totals.flops for each in report.ops}
        self._inputs = {
            x: port.name for x, port in zip(report.graph.inputs, report.graph.signature.inputs, strict=True)
        }
        nodes = [node for node in Region(nodes=live_nodes(report.graph.body)).walk() if not is_weight(node)]
        self._numbers = {node: number for number, node in enumerate(nodes)}
        self._children: dict[str, dict[str | Node, None]] = defaultdict(dict)
        for node in nodes:
            paths = module_paths(node.location.layer)
            children: list[str | Node] = [*paths[1:], node]
            for parent, child in zip(paths, children, strict=True):
                self._children[parent][child] = None

    def render(self, path: str) -> str:
        return "".join(
            self._op(each) if isinstance(each, Node) else self._module(each) for each in self._children[path]
        )

    def _module(self, path: str) -> str:
        totals = self._totals.get(path)
        figures = f"{amount(totals.flops, 'FLOPs')}, {amount(totals.parameters)} parameters" if totals else ""
        return f"<details><summary>{escape(path)}<i>{figures}</i></summary>{self.render(path)}</details>"

    def _op(self, node: Node) -> str:
        number, place = self._numbers[node], node.location
        call = f"{escape(node.op.label)}({', '.join(map(self._operand, node.operands))})"
        types = escape(", ".join(str(result.type) for result in node.results))
        cost = amount(self._flops[node], "FLOPs") if node in self._flops else "cost unknown"
        found_by = escape(f"{place.layer} {place.op} {node.op.label}".lower())
        return (
            f'<div class="op" id="n{number}" data-name="{found_by}" title="{escape(place.place)}">'
            f"%{number} = {call} → {types}<i>{escape(place.op)}, {cost}</i></div>"
        )

    def _operand(self, value: Value) -> str:
        if value.producer is not None and value.producer in self._numbers:
            return f'<a href="#n{self._numbers[value.producer]}">%{self._numbers[value.producer]}</a>'
        return escape(self._inputs.get(value, str(value.type)))
