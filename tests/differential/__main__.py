"""Builds the random networks of a range of seeds, runs them on the GPU, and shrinks those that are wrong."""

import argparse
import collections
import functools
import os
import sys
import time
from pathlib import Path

import trtcore
from tests.differential import jobs
from trtcore.conformance.workers import in_workers


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--reference", action="store_true", help="build, and check only the final graph; needs no GPU")
    parser.add_argument("--kernels", action="store_true", help="put kernels wherever they are valid")
    parser.add_argument("--shared", action="store_true", help="keep the weights outside the engines")
    parser.add_argument("--shrink", type=float, default=120, metavar="SECONDS", help="for each failure; 0 for none")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save each shrunk graph and its inputs there")
    settings = parser.parse_args(arguments)
    if not settings.reference and not trtcore.gpu_count():
        parser.error("there is no CUDA GPU; --reference checks what can be checked without one")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # of the workers
    seeds, started, counts = range(settings.start, settings.stop), time.perf_counter(), collections.Counter()
    work = functools.partial(
        jobs.run,
        not settings.reference,
        settings.shrink,
        settings.keep,
        has_kernels=settings.kernels,
        shares_weights=settings.shared,
    )
    # A fault may leave CUDA unusable in its process.
    for seed, outcome in zip(
        seeds, in_workers(work, seeds, settings.jobs, lambda each: each.kind == "run"), strict=False
    ):
        counts["crash" if isinstance(outcome, str) else outcome.kind] += 1
        if isinstance(outcome, str):
            print(f"{seed}: crash: {outcome}", flush=True)
    print(
        ", ".join(f"{count} {kind}" for kind, count in counts.most_common()),
        f"in {time.perf_counter() - started:.0f} s",
    )
    return int(bool(counts.keys() - {"right", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
