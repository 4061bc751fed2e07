"""trtcore against the other ways of running a model in fp16, in one run on one GPU.

Needs a CUDA build of torch, transformers, timm, torchvision, diffusers, onnx, onnxscript and trtcore[kernels].
docs/performance.md gives the method.
"""

import argparse
import contextlib
import dataclasses
import fcntl
import json
import multiprocessing.connection
import os
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any

import catalogue
import tables
from catalogue import AUTOTUNE

NAMES = tuple(catalogue.ENTRIES)
_GRACE_SECONDS = 60  # for a route that was begun in time


def run_row(name: str, batch: int, routes: tuple[str, ...], arguments: Any, folder: Path, ready: Any) -> None:
    """Rows are made side by side, each in its own process with its own caches, and timed one at a time."""
    for variable in ("TRTCORE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = str(folder / f"{variable}-{os.getpid()}")
    sharers = 2 if routes == (AUTOTUNE,) else ready.parties  # it compiles hundreds of kernels
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max((os.cpu_count() or 1) // sharers, 1))
    os.nice(0 if name in catalogue.ENTRIES and catalogue.ENTRIES[name].is_large else 5)  # all wait for the slowest
    import rows

    settings = rows.Settings(
        folder, arguments.device, routes, arguments.ocr, arguments.tune, arguments.seconds, arguments.starts
    )
    row = rows.Row(name, batch, settings)
    try:
        row.prepare()
    except Exception:
        traceback.print_exc()
    try:
        ready.wait(arguments.seconds + _GRACE_SECONDS)
    except threading.BrokenBarrierError:
        print(f"warning: {name} at batch {batch} is timed while another row may be at work", file=sys.stderr)
    with (folder / "turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # which a row that crashes gives up
        line = json.dumps(dataclasses.asdict(row.measure()))
        with (arguments.results or folder / "results").open("a") as file:
            print(line, file=file)
    with contextlib.suppress(threading.BrokenBarrierError):  # an exit frees memory, which another row would count
        ready.wait(_GRACE_SECONDS * ready.parties)


def stand_in(sentinel: int, ready: Any) -> None:
    """So that no row waits for one whose process has crashed."""
    multiprocessing.connection.wait([sentinel])
    with contextlib.suppress(threading.BrokenBarrierError):
        ready.wait()  # until all are made
        ready.wait(_GRACE_SECONDS * ready.parties)  # and until all are timed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=4, help="processes at once")
    parser.add_argument("--models", nargs="*", choices=NAMES, default=NAMES)
    parser.add_argument("--split", choices=catalogue.SPLITS, help="only the rows of this split")
    parser.add_argument("--peers", nargs="*", choices=catalogue.PEERS, default=catalogue.PEERS)
    parser.add_argument("--ocr", type=Path, help="a folder from benchmarks/export_ocr.py")
    parser.add_argument("--device", default="H100", help="the GPU's name in the cost model")
    parser.add_argument(
        "--tune",
        type=float,
        nargs="?",
        const=120,
        metavar="SECONDS",
        help="tune the route with kernels, with this budget",
    )
    parser.add_argument("--autotune", nargs="*", choices=NAMES, default=NAMES, help="the models for max-autotune")
    parser.add_argument("--fp8", action="store_true", help="add fp8 routes to the transformers of 4,096 rows or more")
    parser.add_argument("--starts", action="store_true", help="also time cold and cached starts, in new processes")
    parser.add_argument("--seconds", type=float, default=1800, help="begin none of torch's compilers after this long")
    parser.add_argument("--results", type=Path, help="also keep every figure in this new file, as lines of JSON")
    arguments = parser.parse_args()
    if arguments.results and arguments.results.exists():
        parser.error(f"{arguments.results} exists already")
    wanted = catalogue.rows_for(arguments.models, arguments.split, bool(arguments.ocr), "onnx" in arguments.peers)
    if not wanted:
        parser.error("no row is both among those models and in that split")

    import trtcore
    from trtcore.runtime.gpu import cuda
    from trtcore.target import tensorrt_release

    if not trtcore.gpu_count():
        sys.exit("error: the benchmark needs a CUDA GPU and a CUDA build of torch")
    routes = "trtcore", "kernels", *arguments.peers, *["fp8"] * arguments.fp8
    shared = ((*row, share) for row in wanted for share in catalogue.shares_of(*row, routes))
    jobs = [(name, batch, share) for name, batch, share in shared if share != (AUTOTUNE,) or name in arguments.autotune]
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(jobs), arguments.jobs):
            group = jobs[start : start + arguments.jobs]
            ready = context.Barrier(len(group))
            processes = [context.Process(target=run_row, args=(*row, arguments, Path(folder), ready)) for row in group]
            for process in processes:
                process.start()
                threading.Thread(target=stand_in, args=(process.sentinel, ready), daemon=True).start()
            for process in processes:
                process.join()
        shares = [json.loads(line) for line in (arguments.results or Path(folder, "results")).read_text().splitlines()]
    results = tables.merged(shares)
    results.sort(key=lambda each: wanted.index((each["name"], each["batch"])))
    print(f"{cuda.describe(0)}, {tensorrt_release()}; latencies in ms", *tables.lines(results), sep="\n")
    has_failed = any("problem" in row["routes"].get(each, {}) for row in results for each in catalogue.OURS)
    return int(has_failed or len(shares) < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
