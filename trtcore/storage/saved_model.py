"""The saved-model format. See docs/file-format.md."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from trtcore.errors import GraphError
from trtcore.ir import Array, DType, Graph, Guard, Interface
from trtcore.ir.codec import Decoder, Encoder
from trtcore.options import BuildOptions
from trtcore.storage.container import Container
from trtcore.storage.lazy_graph import lazy
from trtcore.storage.mapping import file_of
from trtcore.storage.plan import Plan
from trtcore.storage.scales import Scales
from trtcore.storage.weights import weight_entries
from trtcore.target.architectures import ADA, AMPERE, TURING

_CONTAINER = Container("trtcore-model", 3, "a model saved by trtcore", "convert it again")
_GRAPH_CONTAINER = Container("trtcore-graph", 1, "a graph saved by trtcore", "convert it again")


@dataclass(frozen=True)
class Recipe:
    """What it takes to make an engine's final graph again."""

    variants: Mapping[str, bool]  # the speed variants that were chosen
    graph: Graph | None = None  # as it was before them; kept only where a hot shape may need it


@dataclass(frozen=True)
class Contents:
    """A model that is one engine."""

    plan: Plan
    graph: Graph | None
    options: BuildOptions
    precision: DType | str | None
    statics: tuple[Plan, ...] = ()
    scales: Scales | None = None
    recipe: Recipe | None = None


def write(path: Path, contents: Contents) -> None:
    _CONTAINER.write(path, *packed(contents))


def read(path: Path, may_map: bool = True) -> Contents:
    with _CONTAINER.reading(path, may_map) as (manifest, blobs):
        return unpacked(manifest, blobs)


def packed(contents: Contents) -> tuple[Any, dict[str, Array]]:
    """The manifest and the blobs."""
    encoder, recipe = Encoder(), contents.recipe
    manifest = {
        **_described(contents.plan, encoder),
        "statics": [_described(plan, encoder) for plan in contents.statics],
        "options": dataclasses.asdict(contents.options),
        "precision": encoder.encode(contents.precision),
        "scales": contents.scales and dataclasses.asdict(contents.scales),
        "graph": _encoded(contents.graph, encoder),
        "recipe": recipe and {"variants": dict(recipe.variants), "graph": _encoded(recipe.graph, encoder)},
    }
    plans = (np.frombuffer(plan.data, np.uint8) for plan in (contents.plan, *contents.statics))
    manifest["weights"], weights = weight_entries(
        encoder.blobs, filter(None, [recipe.graph if recipe else None, contents.graph])
    )
    return manifest, {f"plan.{index}": data for index, data in enumerate(plans)} | weights


def unpacked(manifest: Any, blobs: dict[str, Array]) -> Contents:
    """Version 1 has no `roomy`, `in_place`, `statics` and `scales`, and 1 and 2 name no architecture or weight."""
    constants = [blobs[name] for name in manifest["weights"]] if "weights" in manifest else _constants(blobs)
    decoder = Decoder(constants)
    described = enumerate([manifest, *manifest.get("statics", ())])
    plan, *statics = (_plan(each, blobs[f"plan.{index}"], decoder) for index, each in described)
    graph = _lazy_graph(manifest["graph"], constants, plan.interface)
    if graph is not None and str(graph.interface) != str(plan.interface):
        raise GraphError("its graph and its plan have outputs of different shapes")
    if graph is not None and "roomy" not in manifest:
        plan = Plan.of(plan.data, graph, plan.tensorrt_release)
    for static in statics:
        plan.interface.bind_dims(static.interface.input_shapes({}))
    scales = manifest.get("scales") and Scales(**manifest["scales"])
    precision = _checked(decoder.decode(manifest["precision"]), str | None)
    options = BuildOptions(**{"float32_sums": False, **manifest["options"]})  # as version 1 was built
    recipe = None if manifest.get("recipe") is None else _recipe(manifest["recipe"], constants, plan.interface)
    return Contents(plan, graph, options, precision, tuple(statics), scales or None, recipe)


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


def _described(plan: Plan, encoder: Encoder) -> dict[str, Any]:
    names = (
        "interface",
        "tensorrt_release",
        "branches_on_data",
        "roomy",
        "in_place",
        "architectures",
        "oldest_architecture",
    )
    return {name: encoder.encode(getattr(plan, name)) for name in names}


def _plan(described: Any, blob: Array, decoder: Decoder) -> Plan:
    interface = _interface(described["interface"], decoder)
    roomy = tuple(_checked(guard, Guard) for guard in decoder.decode(described.get("roomy", [])))
    in_place = decoder.decode(described.get("in_place", []))
    if not set(in_place) <= set(zip(interface.signature.updates, count(len(interface.signature.result_ports)))):
        raise GraphError("its plan changes an input in place that its signature does not")
    release = _checked(described["tensorrt_release"], str)
    architectures = tuple(_checked(each, int) for each in decoder.decode(described.get("architectures", [])))
    if (oldest := described.get("oldest_architecture", TURING)) not in (TURING, AMPERE, ADA):
        raise GraphError(f"its plan needs an architecture that is not known, {oldest!r}")
    data = blob.tobytes() if file_of(blob) is None else blob.data
    return Plan(data, interface, release, bool(described["branches_on_data"]), roomy, in_place, architectures, oldest)


def _interface(encoded: Any, decoder: Decoder) -> Interface:
    """The state is copied: calls read it, and must not depend on a mapped file."""
    interface: Interface = _checked(decoder.decode(encoded), Interface)
    interface.check()
    state = tuple(array.copy() for array in interface.signature.state)
    return dataclasses.replace(interface, signature=dataclasses.replace(interface.signature, state=state))


def _recipe(described: Any, constants: list[Array], interface: Interface) -> Recipe:
    variants = {name: _checked(is_used, bool) for name, is_used in described["variants"].items()}
    return Recipe(variants, _lazy_graph(described["graph"], constants, interface))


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
