"""The names that TensorRT knows weights by. Saved plans hold them, so they must not change for a saved graph."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from trtcore import ops
from trtcore.ir import Array, Graph, Node
from trtcore.storage.weights import source_name

_LONGEST_STEM = 200
# TensorRT takes C strings. `#` and `@` start the suffixes that make a name unique.
_UNSAFE = re.compile(r"[^ -~]|[#@]")


def holds_weights(node: Node) -> bool:
    return isinstance(node.op, ops.Constant | ops.QuantizeDequantize)


class WeightNames:
    """Unique names for the weights of one network, which do not depend on the order that they are lowered in."""

    def __init__(self, graph: Graph) -> None:
        self._counts: Counter[str] = Counter()
        self._names = {node: self._unique(_stem(node), "#") for node in graph.body.walk() if holds_weights(node)}

    def take(self, node: Node | None, memory: Array) -> str:
        """A name for the node's weights, another at each call. What lowering made itself is named by its contents."""
        if node in self._names:
            return self._unique(self._names[node], "@")
        return self._unique(f"{memory.dtype}{list(memory.shape)} {_digest(memory.tobytes())}", "@")

    def _unique(self, stem: str, mark: str) -> str:
        self._counts[mark + stem] += 1
        return stem if (count := self._counts[mark + stem]) == 1 else f"{stem} {mark}{count}"


def weight_places(in_plan: Iterable[str], in_network: Iterable[str]) -> dict[str, int]:
    """For each name that a plan has, its place among the network's weights. Earlier releases named them by it."""
    places = {alias: place for place, name in enumerate(in_network) for alias in (name, f"weights {place}")}
    return {name: places[name] for name in in_plan if name in places}


def _stem(node: Node) -> str:
    name = source_name(node)
    safe = _UNSAFE.sub("_", name[:_LONGEST_STEM])
    return f"weight.{safe}" if safe == name else f"weight.{safe} {_digest(name.encode(errors='surrogatepass'))}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
