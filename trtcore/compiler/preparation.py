"""From an imported graph that converts whole to its final graphs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtcore.compiler.calibration import scales_for
from trtcore.compiler.tuning import fastest_form
from trtcore.errors import ConversionError, InputError
from trtcore.ir import Graph, Interface
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import (
    Forms,
    Precision,
    copy_constants,
    fuse,
    in_forms,
    in_precision,
    keeps_no_layer_wide,
    simplify,
)
from trtcore.passes.simplify.specialise import fix_dims
from trtcore.storage.scales import Scales


class Preparation:
    """The work that all forms and shapes of one model share is done once."""

    def __init__(
        self,
        extended: Graph,
        precision: Precision | None,
        calibration: Any,
        options: BuildOptions,
        follows_uses: bool = True,
    ) -> None:
        self._source, self._options = extended, options
        graph = fuse(extended, precision, narrows_weights=keeps_no_layer_wide(options.keep_fp32, calibration))
        self.scales: Scales | None = None if calibration is None else scales_for(graph, calibration, precision, options)
        self._graph = in_precision(graph, precision, options.keep_fp32, self.scales, follows_uses)

    def final(self, progress: Progress | None = None, dims: Mapping[str, int] | None = None) -> Graph:
        """With `dims`, for that one shape."""
        graph = self._graph if dims is None else simplify(fix_dims(self._graph, dims))
        forms = fastest_form(graph, self._options, progress) if self._options.tune else Forms()
        return self.in_forms(forms, graph)

    def in_forms(self, forms: Forms, graph: Graph | None = None) -> Graph:
        options = self._options
        final = in_forms(graph or self._graph, forms, tf32=options.tf32, float32_sums=options.float32_sums)
        return copy_constants(final, self._source)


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
