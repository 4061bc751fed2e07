"""From an imported graph that converts whole to its final graphs and their plans."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from trtcore.compiler.calibration import scales_for
from trtcore.compiler.chains import built_for
from trtcore.compiler.final_graphs import final_graph
from trtcore.compiler.memory import warn_if_too_large
from trtcore.compiler.tuning import fastest_variants
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Graph, Interface
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import (
    Precision,
    Variants,
    copy_constants,
    fuse,
    in_precision,
    keeps_no_layer_wide,
    share,
    specialised,
)
from trtcore.passes.rewrite.policy import Policy
from trtcore.storage.contents import Contents, Recipe
from trtcore.storage.scales import Scales


class Preparation:
    """The work that all variants and shapes of one model share, done once."""

    def __init__(
        self,
        extended: Graph,
        precision: Precision | None,
        calibration: Any,
        options: BuildOptions,
        follows_uses: bool = True,
    ) -> None:
        self._source, self._precision, self._options = extended, precision, options
        if options.shared_weights:
            extended, precision = share(extended, precision, options.keep_fp32)
        narrows = keeps_no_layer_wide(options.keep_fp32, calibration)
        graph = fuse(
            extended, precision, narrows_weights=narrows, max_data_size=options.max_data_size, follows_uses=follows_uses
        )
        self.scales: Scales | None = None if calibration is None else scales_for(graph, calibration, precision, options)
        graph = in_precision(graph, precision, options.keep_fp32, self.scales, follows_uses)
        self._is_kept = options.makes_a_chain or bool(graph.interface.dim_sources and options.hot_shape_bytes)
        # Copied now, so that the final graph shares the weights that no variant changes.
        self._graph = copy_constants(graph, self._source) if self._is_kept else graph

    def build(self, progress: Progress, shapes: Iterable[Mapping[str, int]]) -> Contents:
        """The engine, and a static one for each of `shapes`."""
        built, sites, notes = [], dict[str, str](), dict[str, None]()
        for dims in (None, *shapes):
            variants = self._chosen(progress, dims)
            final = self.in_variants(variants, dims, policy := Policy(variants.sites))
            warn_if_too_large(final, self._options.gpu_weight_bytes)
            progress("Building the engine", None)
            built.append(built_for(final, self._options, progress))
            sites, notes = {**variants.sites, **sites}, notes | policy.notes
            if dims is None:
                graph, first = final, variants
        recipe = self.recipe(dataclasses.replace(first, sites=sites))
        statics = tuple(built[1:])
        return Contents(built[0], graph, self._options, self._precision, statics, self.scales, recipe, notes=(*notes,))

    def final(self, progress: Progress | None = None, dims: Mapping[str, int] | None = None) -> Graph:
        """With `dims`, for that one shape."""
        return self.in_variants(self._chosen(progress, dims), dims)

    def in_variants(
        self, variants: Variants, dims: Mapping[str, int] | None = None, policy: Policy | None = None
    ) -> Graph:
        return copy_constants(final_graph(self._graph, variants, self._options, dims, policy), self._source)

    def in_forms(self, forms: Variants, graph: Graph | None = None) -> Graph:
        """The released way to call `in_variants`, with a graph that is specialised already."""
        return copy_constants(final_graph(graph or self._graph, forms, self._options, None), self._source)

    def recipe(self, variants: Variants) -> Recipe:
        return Recipe(variants.switches, self._graph if self._is_kept else None, variants.sites)

    def _chosen(self, progress: Progress | None, dims: Mapping[str, int] | None) -> Variants:
        if not self._options.tune:
            return Variants()
        return fastest_variants(specialised(self._graph, dims), self._options, progress)


def check_specialised_shapes(interface: Interface, options: BuildOptions) -> None:
    ranges = {dim.name: dim for dim in interface.dim_sources}
    for dims in options.specialise:
        fits = ranges and dims.keys() == ranges.keys() and all(type(size) is int for size in dims.values())
        if not fits or not all(ranges[name].allows(size) for name, size in dims.items()):
            known = ", ".join(f"{name} in {dim.describe_range()}" for name, dim in ranges.items())
            raise ConversionError(
                f"specialise has {dims}, and needs a size for each dim: {known or 'the model has none'}"
            )
        try:
            interface.bind_dims(interface.input_shapes(dims))
        except InputError as error:
            raise ConversionError(f"specialise has {dims}, but {error}") from None
