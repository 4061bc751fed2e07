"""Graphs as files."""

from __future__ import annotations

import os
from pathlib import Path

from trtcore.api.model import model_of
from trtcore.errors import ConversionError
from trtcore.ir import Graph
from trtcore.storage import saved_model


def save_graph(graph: Graph, path: str | os.PathLike[str]) -> None:
    """With its weights. `compile`, `estimate` and the commands take the file as a source, and need no framework."""
    if not isinstance(graph, Graph):
        raise ConversionError(f"save_graph takes a Graph from trtcore.convert, not a {type(graph).__name__}")
    saved_model.write_graph(Path(path), graph)


def load_graph(path: str | os.PathLike[str]) -> Graph:
    """A saved graph, or the final graph of a saved model. This needs no TensorRT."""
    if not saved_model.holds_a_model(Path(path)):
        return saved_model.read_graph(Path(path))
    return model_of(saved_model.read(Path(path), may_map=False)).graph  # a bare graph cannot check its file


def is_saved(path: Path) -> bool:
    return saved_model.holds_a_graph(path) or saved_model.holds_a_model(path)
