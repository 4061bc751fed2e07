"""Which variant each site of a graph gets: the one that tuning found fastest there, or else the default."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trtcore.ir import Graph, Node

PLAIN = "plain"  # the choice that leaves a site as it is


@dataclass
class Site:
    """The first of the layers that are alike, in the graph that its pass saw.

    A trial of it takes in `reach` layers on each side; with no node, the whole model.
    """

    options: tuple[str, ...]
    chosen: str
    graph: Graph
    node: Node | None
    reach: int
    count: int = 0  # of such layers


class Policy:
    """It serves one run of the passes. With `records`, it keeps their sites, and so their graphs' weights."""

    def __init__(self, findings: Mapping[str, str] | None = None, records: bool = False) -> None:
        self.findings = findings or {}
        self.sites: dict[str, Site] = {}
        self.notes: dict[str, None] = {}  # in order, each once
        self._records = records
        self._outer_nodes = functools.lru_cache(1)(lambda graph: set(graph.nodes))

    def choose(
        self, key: str, options: Iterable[str], default: str, graph: Graph, node: Node | None, reach: int = 1
    ) -> str:
        """`options` are the valid variants, besides leaving the site plain."""
        options = tuple(dict.fromkeys((PLAIN, *options)))
        chosen = found if (found := self.findings.get(key)) in options else default
        if self._records and (node is None or node in self._outer_nodes(graph)):
            self.sites.setdefault(key, Site(options, chosen, graph, node, reach)).count += 1
        if chosen != default:
            self.notes[f"Tuning found {chosen} faster than {default}, for {key}"] = None
        return chosen

    def allows(self, variant: str, pays: bool, graph: Graph, node: Node | None) -> bool:
        """For a site with one variant."""
        key = site_key(variant, node or graph)
        return self.choose(key, [variant], variant if pays else PLAIN, graph, node) != PLAIN


def site_key(topic: str, subject: Node | Graph) -> str:
    """The same for all layers with the same attributes and types. Saved models hold these."""
    if isinstance(subject, Graph):
        return f"{topic}: the model on {', '.join(str(each.type) for each in subject.inputs)}"
    attributes = [
        f"{name}={value}" for name, value in subject.op.attributes.items() if name != "kind" and value is not None
    ]
    return f"{topic}: {subject.op.label}({', '.join([*(str(each.type) for each in subject.operands), *attributes])})"
