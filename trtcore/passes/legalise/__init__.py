"""Rewrites a graph into ops that map one to one onto TensorRT layers, and that those layers compute rightly."""

from __future__ import annotations

from trtcore.ir import Graph


def legalise(graph: Graph, *, tf32: bool = True) -> Graph:
    """The pipeline's stage of this name. What has no legal form becomes an opaque node, with the reason."""
    from trtcore.passes.pipeline import PIPELINE, Settings  # the pipeline imports this package

    return PIPELINE.run(graph, Settings(tf32=tf32), "legalise")
