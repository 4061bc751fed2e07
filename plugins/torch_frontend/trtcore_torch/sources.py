"""The kinds of source: modules and functions, exported programs and their files."""

from __future__ import annotations

import weakref
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from trtcore.sdk import Constant, ConversionError, FileError, Graph, Request
from trtcore_torch.attributes import unchanged
from trtcore_torch.functions import traceable
from trtcore_torch.isolation import TRACING, as_traced
from trtcore_torch.modules import TORCHSCRIPT, convert_module, device_of
from trtcore_torch.programs import as_exported, convert_program
from trtcore_torch.tensors import from_numpy, to_numpy

# Their state may lie in parameters, which are too large to set aside for every run.
_with_state: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def convert(request: Request) -> Graph:
    source = _opened(request.source)
    if isinstance(source, torch.jit.ScriptFunction):
        raise ConversionError(f"the function is {TORCHSCRIPT}")
    with TRACING:
        graph = (convert_program if isinstance(source, ExportedProgram) else convert_module)(source, request)
    if len(graph.signature.state) > graph.signature.is_random:
        _with_state[id(source)] = source
    return graph


def examples(source: Any) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
    source = _opened(source)
    return source.example_inputs if isinstance(source, ExportedProgram) else None


def run(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    source = _opened(source)
    args, kwargs = list(map(_unmarked, args)), {name: _unmarked(each) for name, each in kwargs.items()}
    with as_traced():
        if isinstance(source, ExportedProgram):
            return _run(source.module(), *as_exported(source, args, kwargs), id(source) in _with_state)
        return _run(traceable(source), args, kwargs, id(source) in _with_state)


def _unmarked(item: Any) -> Any:
    return item.tensor if isinstance(item, Constant) else item


def _run(source: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], has_state: bool) -> Any:
    device = device_of(source, pytree.tree_leaves((args, kwargs)))

    def placed(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return from_numpy(np.asarray(item), device)
        return item.to(device) if isinstance(item, torch.Tensor) else item

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        moved = pytree.tree_map(placed, (tuple(args), dict(kwargs)))
        versions = [_version(each) for each in pytree.tree_leaves(moved)]
        with unchanged(source, with_parameters=has_state):
            result = source(*moved[0], **moved[1])
        for given, used, version in zip(
            pytree.tree_leaves((tuple(args), dict(kwargs))), pytree.tree_leaves(moved), versions, strict=True
        ):
            if given is not used and _version(used) != version:
                given[...] = to_numpy(used) if isinstance(given, np.ndarray) else used
        return result


def _version(item: Any) -> int:
    """It grows when a tensor is written in place."""
    return item._version if isinstance(item, torch.Tensor) and not item.is_inference() else 0


def _opened(source: Any) -> Any:
    if not isinstance(source, Path):
        return source
    if not source.exists():
        raise FileError(f"{source} does not exist")
    if not zipfile.is_zipfile(source):
        raise FileError(f"{source} is not a whole .pt2 archive; write one with torch.export.save")
    with zipfile.ZipFile(source) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise FileError(f"{source} is {TORCHSCRIPT}, or a file from torch.export.save")
        if not any(
            name.endswith(("archive_format", "serialized_exported_program.json")) for name in archive.namelist()
        ):
            raise FileError(f"{source} holds no exported program; write one with torch.export.save, not torch.save")
    try:
        with TRACING, source.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise FileError(
            f"torch {torch.__version__} cannot load {source}: {error}\n"
            "If the model returns a class of another library, export it to return plain tensors or tuples."
        ) from error
