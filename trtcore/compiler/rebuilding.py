"""Plans that are built while a model is in use: for a hot shape, and for another TensorRT release or GPU."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping

from trtcore.compiler.chains import built_for
from trtcore.compiler.final_graphs import final_graph, variants_of
from trtcore.ir import Graph
from trtcore.options import BuildOptions
from trtcore.passes.pipeline import retarget
from trtcore.runtime.gpu import cuda
from trtcore.storage.chain import Built
from trtcore.storage.contents import Recipe
from trtcore.storage.mapping import MappedFile
from trtcore.target import capabilities


class Rebuilder:
    """The callback that the runtime is handed for one engine. With `dims` it gives a static plan for them."""

    def __init__(self, final: Graph, recipe: Recipe | None, options: BuildOptions, file: MappedFile | None) -> None:
        self._final, self._recipe, self._options, self._file = final, recipe, options, file

    def __call__(self, dims: Mapping[str, int] | None) -> Built:
        options = self._options
        if capabilities().timing_cache or f"sm{cuda.current_architecture()}" not in options.gpus:
            options = dataclasses.replace(options, gpus=())
        self._check_file()
        plan = built_for(self.final_graph(dims, options), options, _stop_at_exit)
        self._check_file()  # a build takes long enough for the weights to change under it
        return plan

    def final_graph(self, dims: Mapping[str, int] | None, options: BuildOptions | None = None) -> Graph:
        """A model of format 1 or 2 has no recipe, so its static engines miss the variants for static shapes."""
        options = options or self._options
        if (dims is None and not options.makes_a_chain) or self._recipe is None or self._recipe.graph is None:
            return retarget(self._final, dims)
        return final_graph(self._recipe.graph, variants_of(self._recipe), options, dims)

    def _check_file(self) -> None:
        if self._file is not None:
            self._file.check_unchanged()


def _stop_at_exit(step: str, done: float | None) -> None:
    if not threading.main_thread().is_alive():
        raise SystemExit
