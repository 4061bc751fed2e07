"""A graph's constants by name, and their entries in a saved model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from trtcore import ops
from trtcore.ir import Array, Graph, Node

_UNNAMED = "attribute"


def is_stored(node: Node) -> bool:
    """Whether it is a weight of the source itself, whose name is then the layer of its location."""
    return isinstance(node.op, ops.Constant | ops.SharedWeight) and node.location.op in (ops.PARAMETER, "buffer")


def source_name(node: Node) -> str:
    """A weight's name in the source or, if the passes computed it, that of its layer and op. Names may repeat."""
    place = node.location
    return (place.layer if is_stored(node) else f"{place.layer} {place.op}".strip()) or node.op.name


def named_weights(graph: Graph) -> Iterator[tuple[str, Array]]:
    """Each constant's `source_name` and contents."""
    for node in graph.body.walk():
        if isinstance(node.op, ops.Constant | ops.SharedWeight):
            yield source_name(node), node.op.value


def weight_entries(blobs: Sequence[Array], graphs: Iterable[Graph]) -> tuple[list[str], dict[str, Array]]:
    """The name of each blob's entry, and the entries. Blobs that are the same memory share one."""
    wanted: dict[tuple[int, int], str] = {}
    for graph in graphs:
        for name, array in named_weights(graph):
            wanted.setdefault(memory_of(array), name)
    names: dict[tuple[int, int], str] = {}
    entries: dict[str, Array] = {}
    repeats: Counter[str] = Counter()
    for blob in blobs:
        if memory_of(blob) not in names:
            name = stem = "weight." + wanted.get(memory_of(blob), _UNNAMED).encode("utf-8", "replace").decode()
            while name in entries:
                repeats[stem] += 1
                name = f"{stem} #{repeats[stem]}"
            names[memory_of(blob)], entries[name] = name, blob
    return [names[memory_of(blob)] for blob in blobs], entries


def memory_of(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes
