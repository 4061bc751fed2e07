"""`accelerate`, `load_accelerated`, and the handle that they give."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import trtcore
from trtcore.sdk import ConversionError
from trtcore_torch.acceleration.methods import modules_in
from trtcore_torch.acceleration.recording import recording
from trtcore_torch.acceleration.repeats import repeat_skippers
from trtcore_torch.acceleration.saving import load_sites, save_sites
from trtcore_torch.acceleration.search import Search
from trtcore_torch.acceleration.settings import Settings
from trtcore_torch.acceleration.sites import Site

_PRECISIONS = (None, "fp32", "fp16", "bf16", "int8", "fp8", "int4")
_CUDA_GRAPHS = 64  # text comes in many lengths, and a small engine runs in less time than its launches take


class Handle:
    """The engines that are in a target. Print it to see each, and why the rest was left in torch."""

    def __init__(self, sites: Sequence[Site], left: Mapping[str, str]) -> None:
        self._sites, self._left = sites, left
        one_for_each_module = {id(site.method.owner): site for site in sites}.values()
        self._replacements = [*sites, *(each for site in one_for_each_module for each in repeat_skippers(site))]
        for each in self._replacements:
            each.install()

    @property
    def engine_calls(self) -> int:
        return sum(site.engine_calls for site in self._sites)

    @property
    def eager_calls(self) -> int:
        """The calls of accelerated methods that ran the original."""
        return sum(site.eager_calls for site in self._sites)

    def restore(self) -> None:
        """Put the original methods back, and drop the engines."""
        for each in self._replacements:
            each.remove()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """For `load_accelerated`."""
        if any(site.is_removed for site in self._sites):
            raise trtcore.FileError("restore() has dropped the engines, so there is nothing to save")
        save_sites(self._sites, Path(folder))

    def __repr__(self) -> str:
        lines = []
        for site in self._sites:
            state = ", restored" if site.is_removed else ""
            lines.append(f"{site.method.title}: {site.engine_calls} engine calls, {site.eager_calls} eager{state}")
            lines += [f"  engine: {engine}" for engine in (*site.engines, *site.unchecked)]
            if count := len(site.snapshot.live):
                lines.append(f"  {count} weights are inputs, and may change with no build")
            lines += [f"  some calls run in torch: {reason}" for reason in site.reasons]
        lines += [f"{title}: left in torch: {reason}" for title, reason in self._left.items()]
        return "\n".join(lines)


def accelerate(
    target: object,
    run: Callable[[], object],
    precision: str | None = None,
    dynamic: Any = None,
    options: trtcore.BuildOptions | None = None,
    reference: bool = False,
) -> Handle:
    """Put engines in the place of the outermost modules and methods of `target` that `run()` calls and that convert.

    `target` is a module or an object that holds some, such as a pipeline. Axes that vary in `run()` become dynamic.
    `dynamic` overrides that, by the name of an argument or first of a method. `precision` and `options` are as for
    `trtcore.compile`. With `reference`, the engines are built but the evaluator runs, which needs no GPU.
    """
    picks_kernels = options is None and not reference
    options = trtcore.BuildOptions(max_cuda_graphs=_CUDA_GRAPHS) if options is None else options
    if precision not in _PRECISIONS:
        raise ConversionError(f"precision must be one of {', '.join(map(repr, _PRECISIONS))}, not {precision!r}")
    if not isinstance(options, trtcore.BuildOptions):
        raise ConversionError(f"options must be a trtcore.BuildOptions, not a {type(options).__name__}")
    if options.specialise:
        raise ConversionError(
            "accelerate names its own dims, so it takes no `specialise`; hot shapes get static engines"
        )
    if not callable(run):
        raise ConversionError(f"run must be a function that calls the target, not a {type(run).__name__}")
    roots = _roots(target, reference)
    with recording(roots) as records:
        run()
    if not records:
        raise ConversionError(f"run() called no module of the {type(target).__name__}")
    search = Search(roots, Settings(precision, dynamic, options, reference, picks_kernels))
    search.through(list(records.values()))
    handle = Handle(search.sites, search.left)
    if not search.sites:
        warnings.warn(f"trtcore: nothing was accelerated:\n{handle}", stacklevel=2)
    return handle


def load_accelerated(target: object, folder: str | os.PathLike[str], reference: bool = False) -> Handle:
    """Put saved engines into a target like the one that they were built for. Open only folders that you trust.

    Weights or settings that differ are followed as any change is, at the first call.
    """
    return Handle(load_sites(_roots(target, reference), Path(folder), reference), {})


def _roots(target: object, reference: bool) -> dict[str, torch.nn.Module]:
    if not (roots := modules_in(target)):
        raise ConversionError(
            f"the target must be a torch module or hold some, and this {type(target).__name__} has none"
        )
    if not reference and not trtcore.gpu_count():
        raise trtcore.NoGpuError("there is no CUDA GPU to run engines on; reference=True runs them on the CPU")
    return roots
