"""From a model's traced step and encoder to a generator."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from trtcore.api.conversion import PRECISIONS, compile
from trtcore.errors import ConversionError
from trtcore.generation.choosing import CHOOSERS, chooser_graph
from trtcore.generation.description import Description
from trtcore.generation.generator import Generator
from trtcore.generation.graphs import encoder_graph, step_graph
from trtcore.generation.limits import ENCODER, STEP, Limits
from trtcore.ir import DType, Graph
from trtcore.options import BuildOptions
from trtcore.passes.precision.half import is_pinned


def build_generator(
    step: Graph,
    encoder: Graph | None = None,
    *,
    precision: str | None = None,
    options: BuildOptions | None = None,
    reference: bool = False,
    **description: Any,
) -> Generator:
    """For frontends. `generation/graphs.py` states the graphs, and `generation/description.py` the other keywords."""
    options = _for_decoding(options or BuildOptions())
    graphs = {STEP: step_graph(step, _cache_type(precision))}
    if encoder is not None:
        graphs[ENCODER] = encoder_graph(encoder, graphs[STEP])
    limits = Limits.of({name: each.interface for name, each in graphs.items()})
    pins = {name: _pins_in(each, options.keep_fp32) for name, each in graphs.items()}
    if unused := [pin for pin in options.keep_fp32 if not any(pin in each for each in pins.values())]:
        raise ConversionError(f"keep_fp32 names {unused[0]!r}, which is no op or layer of the model")
    models = {}
    for name, graph in graphs.items():
        shapes = (*_decoding_shapes(limits), *options.specialise) if name == STEP else ()
        own = dataclasses.replace(options, check=False, keep_fp32=pins[name], specialise=shapes)
        models[name] = compile(graph, precision=precision, options=own)
    plain = BuildOptions(check=False, gpus=options.gpus, cache=options.cache, cuda_graphs=options.cuda_graphs)
    for kind in CHOOSERS:
        models[kind] = compile(chooser_graph(kind, limits.batch, limits.vocabulary, limits.length), options=plain)
    return Generator(models, Description(**description), reference=reference)


def _for_decoding(options: BuildOptions) -> BuildOptions:
    """All shapes read one copy of the weights, unless TensorRT is to stream them."""
    if options.refittable:
        raise ConversionError("a generator cannot be refittable; compile it again for new weights")
    is_resident = options.gpu_weight_bytes is None
    return dataclasses.replace(options, kernels=is_resident, shared_weights=is_resident, hot_shape_bytes=0)


def _cache_type(precision: str | None) -> DType | None:
    """With quantised weights, the rest is in fp16."""
    inside = None if precision is None else PRECISIONS.get(precision)
    return inside if inside is None or isinstance(inside, DType) else DType.FLOAT16


def _decoding_shapes(limits: Limits) -> list[Mapping[str, int]]:
    return [{"batch": each, "tokens": 1} for each in limits.batches] if limits.batch > 1 else [{"tokens": 1}]


def _pins_in(graph: Graph, pins: Sequence[str]) -> tuple[str, ...]:
    return tuple(pin for pin in pins if any(is_pinned(node, pin) for node in graph.body.walk()))
