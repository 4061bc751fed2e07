"""The saved-model format. See docs/file-format.md."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from trtcore.errors import GraphError
from trtcore.ir import Array, DType, Graph, Guard, Interface, Signature
from trtcore.ir.codec import Decoder, Encoder
from trtcore.options import BuildOptions
from trtcore.storage.chain import Built, Chain
from trtcore.storage.container import Container
from trtcore.storage.contents import Contents as Contents
from trtcore.storage.contents import ProgramContents, Recipe
from trtcore.storage.lazy_graph import lazy
from trtcore.storage.mapping import file_of
from trtcore.storage.plan import Plan
from trtcore.storage.saved_chain import checked_in_place, decoded_chain, described_chain
from trtcore.storage.saved_program import check_segments, decoded_report, described_report
from trtcore.storage.scales import Scales
from trtcore.storage.weights import weight_entries
from trtcore.target.architectures import ADA, AMPERE, TURING

_CONTAINER = Container("trtcore-model", 3, "a model saved by trtcore", "convert it again")
_GRAPH_CONTAINER = Container("trtcore-graph", 1, "a graph saved by trtcore", "convert it again")


def write(path: Path, contents: Contents | ProgramContents) -> None:
    _CONTAINER.write(path, *packed(contents))


def read(path: Path, may_map: bool = True) -> Contents | ProgramContents:
    with _CONTAINER.reading(path, may_map) as (manifest, blobs):
        return unpacked(manifest, blobs)


def packed(contents: Contents | ProgramContents) -> tuple[Any, dict[str, Array]]:
    """The manifest and the blobs."""
    encoder = Encoder()
    manifest: dict[str, Any] = {
        "options": dataclasses.asdict(contents.options),
        "precision": encoder.encode(contents.precision),
        "scales": contents.scales and dataclasses.asdict(contents.scales),
    }
    graphs = [graph for each in contents.engines for graph in (each.recipe.graph if each.recipe else None, each.graph)]
    if isinstance(contents, Contents):
        manifest |= _described_engine(contents, encoder)
    else:
        graphs.append(contents.outline)
        manifest |= {
            "engines": [_described_engine(each, encoder) for each in contents.engines],
            "outline": _encoded(contents.outline, encoder),
            "partition": described_report(contents.partition),
            "is_lean": contents.is_lean,
        }
    manifest["weights"], weights = weight_entries(encoder.blobs, filter(None, graphs))
    chains = (Chain.of(built) for each in contents.engines for built in (each.plan, *each.statics))
    plans = [plan.data for chain in chains for plan in chain.plans]
    distinct = {id(each): each for each in plans}  # the engines of like blocks are one
    numbers = {key: number for number, key in enumerate(distinct)}
    if len(distinct) < len(plans):
        manifest["plans"] = [numbers[id(each)] for each in plans]
    return manifest, {f"plan.{numbers[key]}": np.frombuffer(x, np.uint8) for key, x in distinct.items()} | weights


def unpacked(manifest: Any, blobs: dict[str, Array]) -> Contents | ProgramContents:
    """Version 1 has no `roomy`, `in_place`, `statics` and `scales`; 1 and 2 have no architectures, names or recipe."""
    constants = [blobs[name] for name in manifest["weights"]] if "weights" in manifest else _constants(blobs)
    plans = map(functools.cache(lambda index: _plan_data(blobs[f"plan.{index}"])), manifest.get("plans", count()))
    scales = (manifest.get("scales") and Scales(**manifest["scales"])) or None
    precision = _checked(Decoder(constants).decode(manifest["precision"]), str | None)
    options = BuildOptions(**{"float32_sums": False, **manifest["options"]})  # as version 1 was built
    file = next(filter(None, map(file_of, blobs.values())), None)
    engines = [_engine(each, plans, constants, options, precision) for each in manifest.get("engines", [manifest])]
    if "engines" not in manifest:
        return dataclasses.replace(engines[0], scales=scales, file=file)
    outline = _graph(manifest["outline"], constants)
    outline = Graph(outline.body, _with_own_state(outline.signature), outline.guards)
    check_segments(outline, [each.plan for each in engines])
    partition, is_lean = decoded_report(manifest["partition"]), _checked(manifest["is_lean"], bool)
    return ProgramContents(tuple(engines), outline, options, precision, partition, scales, is_lean, file)


def write_graph(path: Path, graph: Graph) -> None:
    encoder = Encoder()
    _GRAPH_CONTAINER.write(path, {"graph": encoder.encode(graph)}, _numbered(encoder))


def read_graph(path: Path) -> Graph:
    with _GRAPH_CONTAINER.reading(path) as (manifest, blobs):
        return _graph(manifest["graph"], _constants(blobs))


def holds_a_graph(path: Path) -> bool:
    return _GRAPH_CONTAINER.holds(path)


def holds_a_model(path: Path) -> bool:
    return _CONTAINER.holds(path)


def _described_engine(engine: Contents, encoder: Encoder) -> dict[str, Any]:
    recipe = engine.recipe
    return {
        **_described(engine.plan, encoder),
        "statics": [_described(plan, encoder) for plan in engine.statics],
        "graph": _encoded(engine.graph, encoder),
        "recipe": recipe
        and {"variants": dict(recipe.variants), "sites": dict(recipe.sites), "graph": _encoded(recipe.graph, encoder)},
        "notes": engine.notes,
    }


def _engine(
    described: Any,
    plans: Iterator[bytes | memoryview],
    constants: list[Array],
    options: BuildOptions,
    precision: DType | str | None,
) -> Contents:
    """It takes its own from `plans`."""
    decoder = Decoder(constants)
    plan, *statics = [_built(each, plans, decoder) for each in (described, *described.get("statics", ()))]
    graph = _lazy_graph(described["graph"], constants, plan.interface)
    if graph is not None and str(graph.interface) != str(plan.interface):
        raise GraphError("its graph and its plan have outputs of different shapes")
    if graph is not None and isinstance(plan, Plan) and "roomy" not in described:
        plan = Plan.of(plan.data, graph, plan.tensorrt_release)
    for static in statics:
        plan.interface.bind_dims(static.interface.input_shapes({}))
    recipe = None if described.get("recipe") is None else _recipe(described["recipe"], constants, plan.interface)
    notes = tuple(_checked(each, str) for each in described.get("notes", ()))
    return Contents(plan, graph, options, precision, tuple(statics), None, recipe, notes=notes)


def _described(plan: Built, encoder: Encoder) -> dict[str, Any]:
    if isinstance(plan, Chain):
        return {"chain": described_chain(plan, encoder, lambda each: _described(each, encoder))}
    names = (
        "interface",
        "tensorrt_release",
        "branches_on_data",
        "roomy",
        "in_place",
        "architectures",
        "oldest_architecture",
        "has_decomposed_norms",
        "gpu_weight_bytes",
    )
    return {name: encoder.encode(getattr(plan, name)) for name in names}


def _built(described: Any, plans: Iterator[bytes | memoryview], decoder: Decoder) -> Built:
    if (chain := described.get("chain")) is None:
        return _plan(described, next(plans), decoder)
    return decoded_chain(chain, _interface(chain, decoder), decoder, lambda each: _plan(each, next(plans), decoder))


def _interface(described: Any, decoder: Decoder) -> Interface:
    interface: Interface = _checked(decoder.decode(described["interface"]), Interface)
    interface.check()
    return dataclasses.replace(interface, signature=_with_own_state(interface.signature))


def _plan(described: Any, data: bytes | memoryview, decoder: Decoder) -> Plan:
    interface = _interface(described, decoder)
    roomy = tuple(_checked(guard, Guard) for guard in decoder.decode(described.get("roomy", [])))
    in_place = checked_in_place(decoder.decode(described.get("in_place", [])), interface)
    release = _checked(described["tensorrt_release"], str)
    architectures = tuple(_checked(each, int) for each in decoder.decode(described.get("architectures", [])))
    if (oldest := described.get("oldest_architecture", TURING)) not in (TURING, AMPERE, ADA):
        raise GraphError(f"its plan needs an architecture that is not known, {oldest!r}")
    branches, is_decomposed = bool(described["branches_on_data"]), bool(described.get("has_decomposed_norms"))
    budget = _checked(described.get("gpu_weight_bytes"), int | None)
    return Plan(data, interface, release, branches, roomy, in_place, architectures, oldest, is_decomposed, budget)


def _plan_data(blob: Array) -> bytes | memoryview:
    return blob.tobytes() if file_of(blob) is None else blob.data


def _with_own_state(signature: Signature) -> Signature:
    """Calls read the state, and must not depend on a mapped file."""
    return dataclasses.replace(signature, state=tuple(array.copy() for array in signature.state))


def _recipe(described: Any, constants: list[Array], interface: Interface) -> Recipe:
    variants = {name: _checked(is_used, bool) for name, is_used in described["variants"].items()}
    sites = {site: _checked(choice, str) for site, choice in described.get("sites", {}).items()}
    return Recipe(variants, _lazy_graph(described["graph"], constants, interface), sites)


def _lazy_graph(encoded: Any, constants: list[Array], interface: Interface) -> Graph | None:
    if encoded is None:
        return None
    decode = functools.partial(_graph, encoded, constants)
    if _ports((graph := decode()).interface) != _ports(interface):
        raise GraphError("its graph and its plan have different inputs or outputs")
    return lazy(graph, decode)


def _ports(interface: Interface) -> tuple[Any, ...]:
    return interface.signature.inputs, interface.signature.outputs, [x.shape for x in interface.inputs]


def _encoded(graph: Graph | None, encoder: Encoder) -> Any:
    """Each graph numbers its own values, and all share the blobs."""
    own = Encoder()
    own.blobs = encoder.blobs
    return own.encode(graph)


def _numbered(encoder: Encoder) -> dict[str, Array]:
    return dict(zip(_constant_names(), encoder.blobs, strict=False))


def _graph(encoded: Any, constants: list[Array]) -> Graph:
    graph: Graph = _checked(Decoder(constants).decode(encoded), Graph)
    return graph


def _constants(blobs: dict[str, Array]) -> list[Array]:
    return [blobs[name] for name in takewhile(blobs.__contains__, _constant_names())]


def _constant_names() -> Iterator[str]:
    return (f"constant.{index}" for index in count())


def _checked(item: Any, kind: Any) -> Any:
    if not isinstance(item, kind):
        raise GraphError(f"it has a {type(item).__name__} in place of a {kind}")
    return item
