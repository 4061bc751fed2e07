"""Keeps the released paths of modules that have moved importable, for programs and pickles that name them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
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
}


class MovedModules:
    """An import finder and loader. The old path gives the very module at the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "trtcore" and rest in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module("trtcore." + MOVED[module.__name__.partition(".")[2]])
