"""The saved-generator format: several saved models in one file. See docs/file-format.md."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trtcore.errors import FileError
from trtcore.storage import saved_model
from trtcore.storage.container import Container
from trtcore.storage.contents import Contents, ProgramContents
from trtcore.storage.weights import memory_of

_CONTAINER = Container("trtcore-generator", 1, "a generator saved by trtcore", "compile it again")
_MODEL_VERSION = saved_model._CONTAINER.version


def write(path: Path, models: Mapping[str, Contents | ProgramContents], description: Mapping[str, Any]) -> None:
    packed = {name: saved_model.packed(each) for name, each in models.items()}
    manifest = {
        "description": description,
        "model_version": _MODEL_VERSION,
        "models": {name: described for name, (described, _) in packed.items()},
    }
    blobs = {f"{name}/{entry}": blob for name, (_, own) in packed.items() for entry, blob in own.items()}
    firsts: dict[tuple[int, int], str] = {}  # an encoder and a decoder may have one embedding table
    same = {key: first for key, x in blobs.items() if (first := firsts.setdefault(memory_of(x), key)) != key}
    _CONTAINER.write(path, manifest | {"same": same}, {key: x for key, x in blobs.items() if key not in same})


@contextlib.contextmanager
def reading(path: Path) -> Iterator[tuple[dict[str, Contents | ProgramContents], Any]]:
    """The models and the description. An error in making sense of them becomes one about the file."""
    with _CONTAINER.reading(path, may_map=True) as (manifest, blobs):
        if (version := manifest["model_version"]) > _MODEL_VERSION:
            raise FileError(f"its models have format version {version}, which needs a newer trtcore")
        blobs |= {key: blobs[first] for key, first in manifest.get("same", {}).items()}
        models = {}
        for name, described in manifest["models"].items():
            own = {key.removeprefix(f"{name}/"): blob for key, blob in blobs.items() if key.startswith(f"{name}/")}
            models[name] = saved_model.unpacked(described, own)
        yield models, manifest["description"]


def holds_a_generator(path: Path) -> bool:
    return _CONTAINER.holds(path)
