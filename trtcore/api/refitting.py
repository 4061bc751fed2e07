"""`refit`: new weights in a built model."""

from __future__ import annotations

import dataclasses
from typing import Any

from trtcore.api.conversion import imported_like, model_from
from trtcore.api.model import CompiledModel, model_of
from trtcore.compiler.building import plan_for
from trtcore.compiler.final_graphs import variants_of
from trtcore.compiler.matching import matching_graph, may_be_converted_anew
from trtcore.compiler.refitting import refitted
from trtcore.errors import ConversionError, NoGpuError
from trtcore.passes import extend, refuse_unbuildable
from trtcore.storage.contents import Contents
from trtcore.storage.plan import Plan
from trtcore.target import gpu_count


def refit(model: CompiledModel, source: Any) -> CompiledModel:
    """A model like this one, with the weights of `source`, which must be the same model in all else.

    `model` must be built with `BuildOptions(refittable=True)`, and stays as it is.
    """
    if not isinstance(model, CompiledModel) or not model.options.refittable:
        raise ConversionError("refit takes a model that was compiled with options=BuildOptions(refittable=True)")
    if not gpu_count():
        raise NoGpuError("refitting needs a CUDA GPU; compile the source again to do without one")
    old, saved = model.graph, model.contents()
    assert isinstance(saved, Contents)  # a program of several steps is never refittable
    if not isinstance(saved.plan, Plan):
        raise ConversionError("refit is for one plain engine, and this model has kernels; compile the source again")
    refuse_unbuildable(imported := imported_like(model, source))
    try:
        preparation, new = matching_graph(saved, extend(imported))
    except ConversionError:
        if not may_be_converted_anew(saved, imported):
            raise
        fresh = model_from(imported, model.precision, model.scales, False, model.options, lambda step, done: None)
        fresh.device = model.device
        return fresh
    fresh = model_of(
        dataclasses.replace(
            saved,
            plan=refitted(saved.plan, old, new, model.options.float32_sums, model.options.tf32),
            graph=new,
            statics=tuple(plan_for(preparation.final(dims=dims), model.options) for dims in model.options.specialise),
            recipe=saved.recipe and preparation.recipe(variants_of(saved.recipe)),
            file=None,
        )
    )
    fresh.device = model.device
    return fresh
