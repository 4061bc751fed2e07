"""The saved-model format: a safetensors file of byte strings, with a JSON manifest. See docs/file-format.md."""

from __future__ import annotations

import dataclasses
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from trtcore.errors import FileError, TrtcoreError
from trtcore.ir import Array, DType, Graph
from trtcore.ir.codec import Decoder, Encoder
from trtcore.lowering import BuildOptions
from trtcore.runtime.files import replacing
from trtcore.runtime.plan import Plan

FORMAT = "trtcore-model"
FORMAT_VERSION = 1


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
    entries = {"manifest": json.dumps(manifest).encode(), "plan.0": plan.data}
    blobs: dict[str, Array] = {name: np.frombuffer(data, np.uint8) for name, data in entries.items()}
    blobs |= {f"constant.{index}": blob for index, blob in enumerate(encoder.blobs)}
    header = {"format": FORMAT, "version": str(FORMAT_VERSION), "crc32": _checksum(blobs)}
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(blobs, partial, header)
        except safetensors.SafetensorError as error:
            raise FileError(f"cannot write {path}: {error}") from error


def read(path: Path) -> Contents:
    blobs = _read_blobs(path)
    try:
        manifest = json.loads(blobs["manifest"].tobytes())
        decoder = Decoder([blobs[f"constant.{index}"] for index in range(len(blobs) - 2)])
        interface = decoder.decode(manifest["interface"])
        plan = Plan(blobs["plan.0"].tobytes(), interface, manifest["tensorrt_release"], manifest["branches_on_data"])
        options = BuildOptions(**manifest["options"])
        return Contents(plan, decoder.decode(manifest["graph"]), options, decoder.decode(manifest["precision"]))
    except (TrtcoreError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(f"{path} holds no valid model ({type(error).__name__}: {error}); convert it again") from error


def _read_blobs(path: Path) -> dict[str, Array]:
    if not path.is_file():
        raise FileError(f"{path} is a folder, not a saved model" if path.is_dir() else f"{path} does not exist")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise FileError(f"{path} is a safetensors file, but not a model saved by trtcore")
            if header.get("version") != str(FORMAT_VERSION):
                raise FileError(
                    f"{path} has format version {header.get('version')}, and this trtcore reads version "
                    f"{FORMAT_VERSION}; upgrade trtcore"
                )
            blobs = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is not a model saved by trtcore, or is cut short ({error})") from error
    except OSError as error:
        raise FileError(f"cannot read {path}: {error}") from error
    if header.get("crc32") != _checksum(blobs):
        raise FileError(f"{path} is damaged: its checksum does not match; copy or convert it again")
    return blobs


def _checksum(blobs: dict[str, Array]) -> str:
    crc = 0
    for name in sorted(blobs):
        crc = zlib.crc32(blobs[name].data, crc)
    return f"{crc:08x}"
