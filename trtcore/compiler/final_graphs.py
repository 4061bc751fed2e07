"""The one way from a graph in its precision to what is built."""

from __future__ import annotations

from collections.abc import Mapping

from trtcore.compiler.chains import kernel_support
from trtcore.ir import Graph
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import Variants, in_variants
from trtcore.passes.rewrite.policy import Policy
from trtcore.storage.contents import Recipe


def final_graph(
    prepared: Graph,
    variants: Variants,
    options: BuildOptions,
    dims: Mapping[str, int] | None,
    policy: Policy | None = None,
) -> Graph:
    """For any engine of a model: the dynamic one, one of `specialise`, or a hot shape's."""
    kernels = kernel_support(options) if options.kernels else None
    return in_variants(
        prepared,
        variants,
        tf32=options.tf32,
        float32_sums=options.float32_sums,
        dims=dims,
        kernels=kernels,
        policy=policy,
        shares_weights=options.shared_weights,
    )


def variants_of(recipe: Recipe) -> Variants:
    """A variant that is newer than the model was not used in it."""
    return Variants(**{name: recipe.variants.get(name, False) for name in Variants().switches}, sites=recipe.sites)
