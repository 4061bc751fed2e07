"""What a worker does with one seed."""

import dataclasses
import time

import numpy as np

import trtcore
from tests.differential.networks import network
from tests.differential.shrinking import shrunk
from tests.differential.trials import trial


def run(on_gpu, seconds_to_shrink, folder, seed, **settings):
    """The kind of verdict. It prints the rest itself, so that a slow seed holds back no other."""
    started, whole = time.monotonic(), dataclasses.replace(network(seed), **settings)
    verdict = trial(whole, on_gpu)
    print(f"{seed}: {verdict.kind}: {whole}, in {time.monotonic() - started:.1f} s: {verdict.detail}", flush=True)
    if verdict.is_wrong and verdict.kind != "run" and seconds_to_shrink:
        deadline = time.monotonic() + seconds_to_shrink
        part = shrunk(whole, lambda each: time.monotonic() < deadline and trial(each, on_gpu).kind == verdict.kind)
        print(f"{seed} shrinks to {part}:\n{part.graph}", flush=True)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            trtcore.save_graph(part.graph, folder / f"{seed}.trtg")
            names = (port.name for port in part.graph.signature.inputs)
            np.savez(folder / f"{seed}.npz", **dict(zip(names, part.calls[-1], strict=True)))
    return verdict
