"""Takes a source with new weights to the final graph that a model was built from."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from trtcore.builder.copying import with_ops
from trtcore.compiler.final_graphs import variants_of
from trtcore.compiler.preparation import Preparation
from trtcore.errors import ConversionError
from trtcore.ir import Graph, Node, Value
from trtcore.lowering.weight_names import holds_weights
from trtcore.passes.pipeline import Variants
from trtcore.storage.contents import Contents
from trtcore.storage.weights import is_stored


def matching_graph(saved: Contents, extended: Graph) -> tuple[Preparation, Graph]:
    """What made the source's final graph; and the saved graph, whose names the plan has, with that one's weights."""
    assert saved.graph is not None
    differences = []
    for preparation, new in _candidates(saved, extended):
        differences.append(_difference(saved.graph, new))
        if differences[-1] is None:
            return preparation, _with_weights_of(saved.graph, new)
    raise ConversionError(
        f"the source differs from the model in more than its weights, {differences[0]}; compile it again"
    )


def may_be_converted_anew(saved: Contents, imported: Graph) -> bool:
    """Whether it is of format 1 or 2, whose ops may give other layers now, and the source seems to be its own."""
    old = saved.graph
    assert old is not None
    if saved.recipe or str(old.interface) != str(imported.interface) or _resized_weight(old, imported):
        return False
    before, after = ({node.location.op for node in graph.body.walk() if node.operands} for graph in (old, imported))
    return before <= after | {""}


def _candidates(saved: Contents, extended: Graph) -> Iterator[tuple[Preparation, Graph]]:
    """Just one, unless the model is of format 1 or 2, which do not say what was chosen."""
    for follows_uses in (True,) if saved.recipe else (True, False):
        preparation = Preparation(extended, saved.precision, saved.scales, saved.options, follows_uses)
        finals = [preparation.in_variants(variants_of(saved.recipe))] if saved.recipe else _in_all_variants(preparation)
        yield from ((preparation, final) for final in finals)


def _in_all_variants(preparation: Preparation) -> Iterator[Graph]:
    """The usual ones first. The model may have others from tuning, or from a release that lacked some."""
    yield (usual := preparation.in_variants(Variants()))
    flips: list[tuple[str, Any]] = [(name, not choice) for name, choice in Variants().switches.items()]
    telling = [flip for flip in flips if _difference(usual, preparation.in_variants(Variants(**dict([flip]))))]
    for count in range(1, len(telling) + 1):
        for chosen in itertools.combinations(telling, count):
            yield preparation.in_variants(Variants(**dict(chosen)))


def _with_weights_of(old: Graph, new: Graph) -> Graph:
    pairs = zip(_in_order_of_use(old), _in_order_of_use(new), strict=True)
    updated = with_ops(old, {ours: theirs.op for ours, theirs in pairs if holds_weights(ours)})
    return Graph(updated.body, new.signature, updated.guards)  # the signature holds the first values of state


def _difference(old: Graph, new: Graph) -> str | None:
    if str(old.interface) != str(new.interface):
        return f"as {new.interface} from {old.interface}"
    pairs = itertools.zip_longest(_structure(old), _structure(new), fillvalue=("its end", None))
    place = next((theirs[0] for ours, theirs in pairs if ours[1] != theirs[1]), None)
    return None if place is None else _resized_weight(old, new) or f"at {place}"


def _resized_weight(old: Graph, new: Graph) -> str | None:
    """The commonest difference, which its name tells best."""
    before, after = (
        {node.location.layer: node.results[0].type for node in graph.body.walk() if is_stored(node)}
        for graph in (old, new)
    )
    changed = (name for name in after if before.get(name, after[name]) != after[name])
    return next((f"as {name!r} is {after[name]} and not {before[name]}" for name in changed), None)


def _structure(graph: Graph) -> list[tuple[Node | str, Any]]:
    """For each node and then the outputs, all but the contents of constants, and accumulation: old files have none."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    nodes = _in_order_of_use(graph)
    for node in nodes:
        for value in (*(each for region in node.regions for each in region.parameters), *node.results):
            numbers[value] = len(numbers)

    def described(node: Node) -> Any:
        op = node.op
        if holds_weights(node):
            form: Any = op.name, *(getattr(op, name, None) for name in ("format", "axis", "block"))
        else:
            form = op.name, repr(op.attributes | {"accumulation": None})
        return form, [numbers[each] for each in _needs(node)], [str(each.type) for each in node.results]

    return [*((node, described(node)) for node in nodes), ("its outputs", [numbers[each] for each in graph.outputs])]


def _in_order_of_use(graph: Graph) -> list[Node]:
    """Each node after those that it needs, depth first from the outputs: the same however the graph lists them."""
    done: dict[Node, None] = {}
    stack = [(value.producer, False) for value in reversed(graph.outputs)]
    while stack:
        node, is_ready = stack.pop()
        if node is None or node in done:
            continue
        if is_ready:
            done[node] = None
        else:
            stack += [(node, True), *((value.producer, False) for value in reversed(_needs(node)))]
    return list(done)


def _needs(node: Node) -> list[Value]:
    return [*node.operands, *(value for region in node.regions for value in region.results)]
