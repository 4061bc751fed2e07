"""Searches for a few layers to keep in float32."""

from __future__ import annotations

import glob
from collections.abc import Callable

from trtcore.cost.report import module_paths
from trtcore.ir import Graph


def few_pins(graph: Graph, suffice: Callable[[list[str]], bool]) -> tuple[str, ...] | None:
    """Pins that suffice, of which none can be dropped; None if not even all do. It halves, so few tries are needed."""
    nodes = [node for node in graph.body.walk() if node.operands and any(each.dtype.is_float for each in node.results)]
    names = dict.fromkeys(node.location.layer or node.location.op or node.op.label for node in nodes)
    # A pin takes in all inside it, so outer layers come first and are dropped first.
    holders = {path for name in names for path in module_paths(name)[:-1]}
    pins = [glob.escape(name) for name in sorted(names, key=lambda name: name not in holders)]
    if not suffice(pins):
        return None
    groups = [pins]
    while groups:
        group = groups.pop()
        if suffice(rest := [pin for pin in pins if pin not in group]):
            pins = rest
        elif len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return tuple(pins)
