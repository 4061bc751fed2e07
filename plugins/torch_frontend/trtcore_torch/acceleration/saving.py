"""The folder of a handle: a saved model for each engine, and a list of what they stand for."""

from __future__ import annotations

import dataclasses
import json
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import trtcore
from trtcore.sdk import FileError
from trtcore_torch.acceleration.engines import Engine
from trtcore_torch.acceleration.held_layers import Group, HeldLayers, new_buffers
from trtcore_torch.acceleration.methods import Method, Replacement, joined
from trtcore_torch.acceleration.settings import Settings
from trtcore_torch.acceleration.sites import Site
from trtcore_torch.modules import device_of

_LIST = "accelerated.json"
_FORMAT = 2
_DAMAGE = OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, pickle.PickleError


def save_sites(sites: Sequence[Site], folder: Path) -> None:
    entries = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _LIST).unlink(missing_ok=True)  # so that it never describes other engines than those beside it
        for number, site in enumerate(sites):
            site.follow_changes()
            if not (engines := [*site.engines, *site.unchecked]):
                raise FileError(f"{site.method.title} has changed since its last build; call it once, and save again")
            for index, engine in enumerate(engines):
                engine.model.save(folder / f"{number}-{index}.trtc")
                if engine.layers is not None:
                    torch.save(engine.layers.sample, folder / f"{number}-{index}.pt")
            entries.append(
                {
                    "path": site.method.path,
                    "method": site.method.name,
                    "live": site.snapshot.live,
                    "is_trained": site.is_trained,
                    "contents": _portable(site),
                    "shapes": {kind: list(shapes) for kind, shapes in site.shapes.items()},
                    "engines": [[each.kind, each.names, each.error, each.gain] for each in engines],
                    "layers": [each.layers and [each.layers.groups, each.layers.digest] for each in engines],
                    "picks_kernels": site.settings.picks_kernels,
                }
            )
        precision = sites[0].settings.precision if sites else None
        (folder / _LIST).write_text(json.dumps({"format": _FORMAT, "precision": precision, "methods": entries}))
    except OSError as error:
        raise FileError(f"cannot write {folder}: {error}") from error


def load_sites(roots: Mapping[str, torch.nn.Module], folder: Path, reference: bool) -> list[Site]:
    modules = {joined(outer, path): each for outer, root in roots.items() for path, each in root.named_modules()}
    try:
        saved = json.loads((folder / _LIST).read_text())
        if saved["format"] not in (1, _FORMAT):
            raise FileError(f"{folder} has format {saved['format']!r}, which this release of trtcore cannot read")
        return [
            _site(entry, modules, folder / str(number), saved["precision"], reference)
            for number, entry in enumerate(saved["methods"])
        ]
    except _DAMAGE as error:
        raise FileError(f"{folder} is no whole folder from handle.save: {type(error).__name__}: {error}") from error


def _site(entry: Any, modules: Mapping[str, torch.nn.Module], stem: Path, precision: Any, reference: bool) -> Site:
    path, name = entry["path"], entry["method"]
    if not callable(original := getattr(modules.get(path), name, None)):
        raise FileError(f"{stem.parent} has an engine for {joined(path, name)}, which the target does not have")
    if isinstance(original, Replacement):
        raise trtcore.ConversionError(
            f"{joined(path, name)} is accelerated already; call restore() on its handle first"
        )
    engines = []
    for index, (kind, names, error, gain) in enumerate(entry["engines"]):
        model, layers = trtcore.load(f"{stem}-{index}.trtc"), None
        if held := "layers" in entry and entry["layers"][index]:
            layers = _layers(model, held, Path(f"{stem}-{index}.pt"), device_of(modules[path], ()))
        engines.append(Engine.of(model, layers, kind, names, reference, error, gain))
    options, picks_kernels = engines[0].model.options, entry.get("picks_kernels", False)
    options = dataclasses.replace(options, kernels=False) if picks_kernels else options
    settings = Settings(precision, None, options, reference, picks_kernels)
    site = Site(Method(modules[path], path, name), settings, entry["live"], entry["is_trained"])
    site.shapes = {kind: {tuple(map(tuple, x)): None for x in shapes} for kind, shapes in entry["shapes"].items()}
    site.unchecked = engines
    # What only one side has is a cache that a call fills. A layer or a weight shows in its module's description.
    now, then = _portable(site), entry["contents"]
    if differences := [path for path in now if now[path] != then.get(path, now[path])]:
        site.outdate(differences, site.snapshot)
    return site


def _layers(model: trtcore.CompiledModel, saved: Any, sample: Path, device: torch.device) -> HeldLayers:
    """Their weights are not saved: the first call takes them from the module."""
    described, digest = saved
    groups = tuple(Group(tuple(paths), tuple(widths), *rest) for paths, widths, *rest in described)
    ports = model.interface.signature.inputs
    types = [getattr(torch, port.dtype) for port in ports[len(ports) - 2 * len(groups) :: 2]]
    return HeldLayers(groups, new_buffers(groups, types, device), digest, torch.load(sample, weights_only=True))


def _portable(site: Site) -> dict[str, str]:
    return {path: each for path, each in site.snapshot.described.items() if isinstance(each, str)}
