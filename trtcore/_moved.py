"""Keeps released modules and names that have moved importable, for programs and pickles that name them."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

MOVED = {
    "api.calibration": "compiler.calibration",
    "api.comparison": "api.verify.comparison",
    "api.memory": "compiler.memory",
    "api.pinning": "api.verify.pinning",
    "api.preparation": "compiler.preparation",
    "api.samples": "compiler.samples",
    "api.tuning": "compiler.tuning",
    "lowering.options": "options",
    "passes.batch_norm": "passes",
    "passes.caches": "passes.legalise.caches",
    "passes.composites": "passes.simplify.composites",
    "passes.convolutions": "passes._released",
    "passes.dead_code": "passes.simplify.dead_code",
    "passes.deduplication": "passes.simplify.deduplication",
    "passes.extensions": "passes.simplify.extensions",
    "passes.extraction": "passes.rewrite.extraction",
    "passes.folding": "passes.simplify.folding",
    "passes.forms": "passes.variants.attention",
    "passes.histograms": "passes.precision.histograms",
    "passes.legalise.branches": "passes.workarounds.branches",
    "passes.legalise.chained_reductions": "passes.workarounds.chained_reductions",
    "passes.legalise.epilogues": "passes.workarounds.epilogues",
    "passes.legalise.rules": "passes._released",
    "passes.legalise.tf32": "passes.workarounds.tf32",
    "passes.masks": "passes.rewrite.masks",
    "passes.means": "passes._released",
    "passes.merged_heads": "passes.variants.merged_projections",
    "passes.padded_tokens": "passes.variants.padded_tokens",
    "passes.patterns": "passes._released",
    "passes.positions": "passes.variants.slice_pushdown",
    "passes.projections": "passes._released",
    "passes.quantise": "passes.precision.quantise",
    "passes.ranges": "passes.precision.ranges",
    "passes.recognition": "passes.fuse.recognition",
    "passes.retyping": "passes.precision.retyping",
    "passes.row_sums": "passes.variants.gemv",
    "passes.sensitivity": "passes.precision.sensitivity",
    "passes.shortcuts": "passes.variants.shortcuts",
    "passes.specialise": "passes.simplify.specialise",
    "passes.stems": "passes.variants.stems",
    "passes.transposing": "passes._released",
    "passes.weights": "passes.fuse.weights",
    "runtime.binding": "runtime.layout",
    "runtime.building": "compiler.building",
    "runtime.cache": "storage.cache",
    "runtime.container": "storage.container",
    "runtime.cuda": "runtime.gpu.cuda",
    "runtime.dlpack": "runtime.tensors.dlpack",
    "runtime.dormant": "storage.lazy_graph",
    "runtime.engines": "runtime.dispatch",
    "runtime.files": "storage.atomic",
    "runtime.graphs": "runtime.gpu.graphs",
    "runtime.kernels": "runtime.engine.kernel_cache",
    "runtime.loading": "runtime.engine.loaded_plan",
    "runtime.mixed": "runtime.sequencer",
    "runtime.model": "api.model",
    "runtime.plan": "storage.plan",
    "runtime.refitting": "compiler.refitting",
    "runtime.saved_model": "storage.saved_model",
    "runtime.scales": "storage.scales",
}

# By released module: the names that are now elsewhere, or are called otherwise. A module that has not moved gets its
# own by `__getattr__ = old_names(__name__)`.
RENAMED = {
    "api.tuning": {"fastest_form": "compiler.tuning.fastest_variants"},
    "cli.arrays": {"random_inputs": "compiler.samples.random_arguments"},
    "lowering.layers": {"attention": "lowering.attention.attention"},
    "runtime": {"CompiledModel": "api.model.CompiledModel", "Plan": "storage.plan.Plan", "load": "api.model.load"},
    "runtime.binding": {"BindingPlan": "runtime.layout.BufferLayout"},
    "runtime.dormant": {"dormant": "storage.lazy_graph.lazy"},
    "runtime.engine": {"Engine": "runtime.launcher.Launcher", "Shapes": "runtime.launcher.Shapes"},
    "runtime.engines": {"Engines": "compiler._released.Engines"},
    "runtime.mixed": {"MixedRunner": "compiler._released.MixedRunner"},
}


def old_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a released module, which finds its names of `RENAMED`."""
    homes = RENAMED[module.partition(".")[2]]

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, new_name = homes[name].rpartition(".")
        return getattr(importlib.import_module(f"trtcore.{home}"), new_name)

    return find


def renamed_keyword(old: str, new: str) -> Callable[[F], F]:
    """A decorator for a function whose parameter `new` was released as `old`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if old in kwargs:
                kwargs[new] = kwargs.pop(old)
            return function(*args, **kwargs)

        return cast(F, call)

    return decorate


class MovedModules:
    """An import finder and loader. The old path gives the very module at the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "trtcore" and rest in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        new = sys.modules[module.__name__] = importlib.import_module(f"trtcore.{MOVED[old]}")
        for name in RENAMED.get(old, ()):
            setattr(new, name, old_names(module.__name__)(name))
