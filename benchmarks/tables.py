"""The benchmark's results as Markdown."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from catalogue import FP8_ROUTES, OURS, SPLITS, split_of

Results = Sequence[dict[str, Any]]

_PEERS = {
    "onnx": "ONNX",
    "reduce-overhead": "torch.compile",
    "max-autotune": "max-autotune",
    "torch-tensorrt": "Torch-TensorRT",
    "eager": "eager",
}


def merged(shares: Results) -> list[dict[str, Any]]:
    """One result for each row, from those of its processes."""
    rows: dict[tuple[str, int], dict[str, Any]] = {}
    for share in shares:
        row = rows.setdefault((share["name"], share["batch"]), share)
        row["routes"], row["figures"] = row["routes"] | share["routes"], row["figures"] | share["figures"]
    return list(rows.values())


def lines(results: Results) -> Iterator[str]:
    rows = [each for each in results if "replay" in each["routes"].get("trtcore", {})]
    for split in SPLITS:
        if own := [row for row in rows if split_of(row["name"]) == split]:
            yield from ("", f"The {split} rows:", *_latencies(own))
    yield from _fp8(rows)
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
        if route not in (*OURS, *FP8_ROUTES) and "default" in notes and peer in (None, route.split()[0])
    ]
    return min(filter(None, figures), default=None)


def _cell(figure: float | None, scale: float = 1e3, digits: int = 3) -> str:
    return "-" if figure is None else f"{figure * scale:.{digits}f}"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    yield from ("", f"| {' | '.join(heads)} |", "|---|" + "--:|" * (len(heads) - 1))
    yield from (f"| {' | '.join(map(str, row))} |" for row in rows)


def _own(row: dict[str, Any], route: str, figure: str = "replay") -> float | None:
    return row["routes"].get(route, {}).get(figure)


def _ratio(theirs: float | None, ours: float | None) -> float | None:
    return theirs / ours if theirs and ours else None


def _gain(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _fastest(row: dict[str, Any], way: str = "replay") -> float | None:
    """A row where only eager is right would flatter the mean."""
    return _best(row, way) if any(_best(row, "default", peer) for peer in _PEERS if peer != "eager") else None


_GAINS: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "with kernels, against the fastest peer": lambda row: _ratio(_fastest(row), _own(row, "kernels")),
    "one engine, against ONNX": lambda row: _ratio(_best(row, "replay", "onnx"), _own(row, "trtcore")),
    "one engine, against the fastest peer": lambda row: _ratio(_fastest(row), _own(row, "trtcore")),
    "a call with kernels, against the fastest peer's": lambda row: _ratio(
        _fastest(row, "tensors"), _own(row, "kernels", "default")
    ),
    "a call of one engine, against eager": lambda row: _ratio(
        _best(row, "default", "eager"), _own(row, "trtcore", "default")
    ),
    "the cold start, against ONNX's": lambda row: _ratio(_own(row, "onnx 20", "cold"), _own(row, "trtcore", "cold")),
}


def _latencies(rows: Results) -> Iterator[str]:
    peers = [peer for peer in _PEERS if any(_best(row, "default", peer) for row in rows)]
    cells = []
    for row in rows:
        times = _own(row, "kernels"), _own(row, "trtcore"), *(_best(row, "replay", peer) for peer in peers)
        gains = (_gain(gain(row)) for gain in list(_GAINS.values())[:2])
        cells.append([row["name"], row["batch"], *map(_cell, times), *gains])
    heads = "Kernels", "One engine", *map(_PEERS.__getitem__, peers), "Kernels over the fastest", "Engine over ONNX"
    yield from _table(["Model", "Batch", *heads], cells)
    ratios = {name: list(filter(None, map(gain, rows))) for name, gain in _GAINS.items()}
    means = [[name, len(x), _gain(statistics.geometric_mean(x)), _gain(min(x))] for name, x in ratios.items() if x]
    yield from _table(["Speed-up", "Rows", "Geometric mean", "Least"], means)


def _fp8(rows: Results) -> Iterator[str]:
    cells = []
    for row in (each for each in rows if "fp8" in each["routes"]):
        ours, *theirs = _own(row, "fp8"), _own(row, "fp8-compile", "default"), _fastest(row)
        errors = " / ".join(_error(_own(row, each, "error")) for each in FP8_ROUTES)
        cells.append([row["name"], row["batch"], _cell(ours), *(_gain(_ratio(each, ours)) for each in theirs), errors])
    heads = "fp8 with kernels", "Over torch.compile in fp8", "Over the fastest fp16 peer", "Error, ours / torch's"
    yield from _table(["Model", "Batch", *heads], cells) if cells else ()


def _costs(rows: Results) -> Iterator[str]:
    scales = {"cold": (1, 0), "cached": (1, 2), "host_bytes": (1e-6, 0), "gpu_bytes": (1e-6, 0)}
    cells = []
    for row in rows:
        figures, sides = row["figures"], ("trtcore", "onnx 20")
        pairs = (" / ".join(_cell(_own(row, x, key), *scale) for x in sides) for key, scale in scales.items())
        added = figures["host_call"] - figures["host_launch"] if "host_call" in figures else None
        share = f"{figures['roofline'] / row['routes']['trtcore']['replay']:.0%}"
        with_kernels = _cell(_own(row, "kernels", "gpu_bytes"), 1e-6, 0)
        cells.append(
            [row["name"], row["batch"], *pairs, with_kernels, _cell(added, 1e6, 0), share, _cell(figures["predicted"])]
        )
    heads = (
        "Cold, s",
        "Cached, s",
        "Host, MB",
        "GPU, MB",
        "With kernels, MB",
        "Call's host time, µs",
        "Of roofline",
        "Predicted",
    )
    yield from _table(["Model", "Batch", *heads], cells)


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"


def _errors(rows: Results) -> Iterator[str]:
    cells = []
    for row in rows:
        errors = [_own(row, each, "error") for each in ("kernels", "trtcore", "reduce-overhead", "onnx 20")]
        cells.append([row["name"], row["batch"], *map(_error, errors), _gain(_ratio(errors[1], errors[2]))])
    heads = "Kernels", "One engine", "torch.compile", "ONNX", "One engine over torch.compile"
    yield from _table(["Error of", "Batch", *heads], cells)


def _dynamic(routes: dict[str, Any]) -> Iterator[str]:
    cells = []
    for batch in (route.split()[1] for route in routes if route.startswith("static")):
        static, dynamic, theirs = (routes.get(f"{name} {batch}", {}) for name in ("static", "dynamic", "onnx"))
        figures = static.get("default"), dynamic.get("default"), theirs.get("default"), theirs.get("replay")
        cells.append([batch, *map(_cell, figures)])
    yield from _table(["Batch", "Call, static engine", "Call, dynamic engine", "ONNX enqueue", "ONNX replay"], cells)
