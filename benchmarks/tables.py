"""The benchmark's results as Markdown."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from catalogue import SPLITS, split_of

Results = Sequence[dict[str, Any]]

_PEERS = {
    "onnx": "ONNX",
    "reduce-overhead": "torch.compile",
    "max-autotune": "max-autotune",
    "torch-tensorrt": "Torch-TensorRT",
    "eager": "eager",
}


def lines(results: Results) -> Iterator[str]:
    rows = [each for each in results if "replay" in each["routes"].get("trtcore", {})]
    for split in SPLITS:
        if own := [row for row in rows if split_of(row["name"]) == split]:
            yield from ("", f"The {split} rows:", *_latencies(own))
    yield from _errors(rows)
    yield from _costs(rows)
    for each in (each for each in results if "static 1" in each["routes"]):
        yield from _dynamic(each["routes"])
    yield ""
    for each in results:
        for route, notes in each["routes"].items():
            if "problem" in notes:
                yield f"- {each['name']} at batch {each['batch']}, {route}: {notes['problem']}"


def _best(row: dict[str, Any], way: str, peer: str | None = None) -> float | None:
    """The least figure among the peers' routes. One with a single way of being called has it for all."""
    figures = [
        notes.get(way, notes["default"] if way in ("replay", "tensors") else None)
        for route, notes in row["routes"].items()
        if route != "trtcore" and "default" in notes and peer in (None, route.split()[0])
    ]
    return min(filter(None, figures), default=None)


def _cell(figure: float | None, scale: float = 1e3, digits: int = 3) -> str:
    return "-" if figure is None else f"{figure * scale:.{digits}f}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    yield from ("", f"| {' | '.join(heads)} |", "|---|" + "--:|" * (len(heads) - 1))
    yield from (f"| {' | '.join(map(str, row))} |" for row in rows)


def _latencies(rows: Results) -> Iterator[str]:
    peers = [peer for peer in _PEERS if any(_best(row, "default", peer) for row in rows)]
    ratios: dict[str, list[float]] = {
        "bind, against the fastest replay": [],
        "the call, against the fastest that gives tensors": [],
    }
    cells = []
    for row in rows:
        ours, shown = row["routes"]["trtcore"], []
        # A row where only eager is right would flatter the mean.
        has_rival = any(_best(row, "default", peer) for peer in peers if peer != "eager")
        for found, (way, own) in zip(ratios.values(), (("replay", "replay"), ("tensors", "default")), strict=True):
            if theirs := has_rival and _best(row, way):
                found.append(theirs / ours[own])
            shown.append(f"{found[-1]:.2f}x" if theirs else "-")
        others = (_cell(_best(row, "replay", peer)) for peer in peers)
        cells.append([row["name"], row["batch"], _cell(ours["replay"]), _cell(ours["default"]), *others, *shown])
    yield from _table(
        ["Model", "Batch", "`bind`", "Call", *map(_PEERS.__getitem__, peers), "`bind` gains", "Call gains"], cells
    )
    pairs = ((_best(row, "replay", "onnx"), row["routes"]["trtcore"]["replay"]) for row in rows)
    ratios["bind, against ONNX's CUDA graph"] = [theirs / own for theirs, own in pairs if theirs]
    for peer in peers:
        pairs = ((_best(row, "default", peer), row["routes"]["trtcore"]["default"]) for row in rows)
        ratios[f"the call, against {_PEERS[peer]}'s default"] = [theirs / own for theirs, own in pairs if theirs]
    pairs = ((row["routes"].get("onnx 20", {}).get("cold"), row["routes"]["trtcore"]["cold"]) for row in rows)
    ratios["the cold start, against ONNX's"] = [theirs / own for theirs, own in pairs if theirs]
    means = [
        [name, len(found), f"{statistics.geometric_mean(found):.2f}x", f"{min(found):.2f}x"]
        for name, found in ratios.items()
        if found
    ]
    yield from _table(["Speed-up of", "Rows", "Geometric mean", "Least"], means)


def _costs(rows: Results) -> Iterator[str]:
    cells = []
    for row in rows:
        ours, theirs, figures = row["routes"]["trtcore"], row["routes"].get("onnx 20", {}), row["figures"]
        scales = {"cold": (1, 0), "cached": (1, 2), "host_bytes": (1e-6, 0), "gpu_bytes": (1e-6, 0)}
        pairs = (" / ".join(_cell(each.get(key), *scale) for each in (ours, theirs)) for key, scale in scales.items())
        added = figures["host_call"] - figures["host_launch"] if "host_call" in figures else None
        cells.append(
            [
                row["name"],
                row["batch"],
                *pairs,
                _cell(added, 1e6, 0),
                f"{figures['roofline'] / ours['replay']:.0%}",
                _cell(figures["predicted"]),
            ]
        )
    heads = ["Cold, s", "Cached, s", "Host, MB", "GPU, MB", "Call's host time, µs", "Of roofline", "Predicted"]
    yield from _table(["Model", "Batch", *heads], cells)


def _errors(rows: Results) -> Iterator[str]:
    cells = []
    for row in rows:
        ours, theirs, parsed = (
            row["routes"].get(each, {}).get("error") for each in ("trtcore", "reduce-overhead", "onnx 20")
        )
        figures = ("-" if each is None else f"{each:.1e}" for each in (ours, theirs, parsed))
        cells.append([row["name"], row["batch"], *figures, f"{ours / theirs:.2f}" if theirs else "-"])
    yield from _table(["Error of", "Batch", "trtcore", "torch.compile", "ONNX", "trtcore over torch.compile"], cells)


def _dynamic(routes: dict[str, Any]) -> Iterator[str]:
    cells = []
    for batch in (route.split()[1] for route in routes if route.startswith("static")):
        static, dynamic, theirs = (routes.get(f"{name} {batch}", {}) for name in ("static", "dynamic", "onnx"))
        figures = static.get("default"), dynamic.get("default"), theirs.get("default"), theirs.get("replay")
        cells.append([batch, *map(_cell, figures)])
    yield from _table(["Batch", "Call, static engine", "Call, dynamic engine", "ONNX enqueue", "ONNX replay"], cells)
