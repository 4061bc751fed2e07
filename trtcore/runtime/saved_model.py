"""The saved-model format. See docs/file-format.md."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtcore.ir import DType, Graph
from trtcore.ir.codec import Decoder, Encoder
from trtcore.lowering import BuildOptions
from trtcore.runtime.container import Container
from trtcore.runtime.plan import Plan

_CONTAINER = Container("trtcore-model", 1, "a model saved by trtcore", "convert it again")


@dataclass(frozen=True)
class Contents:
    plan: Plan
    graph: Graph | None
    options: BuildOptions
    precision: DType | None


def write(path: Path, contents: Contents) -> None:
    encoder, plan = Encoder(), contents.plan
    manifest = {
        "interface": encoder.encode(plan.interface),
        "tensorrt_release": plan.tensorrt_release,
        "branches_on_data": plan.branches_on_data,
        "options": dataclasses.asdict(contents.options),
        "precision": encoder.encode(contents.precision),
        "graph": encoder.encode(contents.graph),
    }
    blobs = {f"constant.{index}": blob for index, blob in enumerate(encoder.blobs)}
    _CONTAINER.write(path, manifest, {"plan.0": np.frombuffer(plan.data, np.uint8), **blobs})


def read(path: Path) -> Contents:
    with _CONTAINER.reading(path) as (manifest, blobs):
        decoder = Decoder([blobs[f"constant.{index}"] for index in range(len(blobs) - 1)])
        interface = decoder.decode(manifest["interface"])
        plan = Plan(blobs["plan.0"].tobytes(), interface, manifest["tensorrt_release"], manifest["branches_on_data"])
        options = BuildOptions(**manifest["options"])
        return Contents(plan, decoder.decode(manifest["graph"]), options, decoder.decode(manifest["precision"]))
