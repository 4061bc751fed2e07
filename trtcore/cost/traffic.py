"""Which nodes count, what they read and write, and how much memory is held at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from trtcore import ops
from trtcore.ir import Node, Region, Size, Value

SizeOf = Callable[[Value], Size]
_READ_ONLY_THEIR_RESULT = ops.Gather | ops.GatherElements | ops.GatherND | ops.Slice


def live_nodes(region: Region) -> list[Node]:
    needed, nodes = set(region.results), []
    for node in reversed(region.nodes):
        if not needed.isdisjoint(node.results):
            nodes.append(node)
            needed.update(node.reads())
    return nodes[::-1]


def is_view(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Broadcast)


def is_weight(node: Node) -> bool:
    return isinstance(node.op, ops.Constant | ops.SharedWeight | ops.MissingWeight)


def bytes_moved(node: Node, size_of: SizeOf) -> Size:
    """As if the node were a kernel of its own."""
    if is_view(node) or is_weight(node) or (node.regions and not isinstance(node.op, ops.Kernel)):
        return 0
    return sum(bytes_read(node, value, size_of) for value in set(node.operands)) + sum(map(size_of, node.results))


def bytes_read(node: Node, operand: Value, size_of: Callable[[Value], Any]) -> Any:
    is_picked_from = isinstance(node.op, _READ_ONLY_THEIR_RESULT) and operand is node.operands[0]
    return size_of(node.results[0] if is_picked_from else operand)


def peak_memory(region: Region, fixed: set[Value], size_of: Callable[[Value], int], held: Sequence[Value] = ()) -> int:
    """The most bytes alive at once, with the nodes run in order. `fixed` values are weights, and `held` stay alive."""
    nodes = live_nodes(region)
    owner = {value: value for value in region.parameters}
    for node in nodes:
        for result in node.results:
            base = owner.get(node.operands[0]) if is_view(node) else result
            owner.update({} if base is None or result in fixed else {result: base})
    reads = [[owner[value] for value in node.reads() if value in owner] for node in nodes]
    uses = Counter(value for each in reads for value in each)
    uses.update(owner[value] for value in (*region.results, *held) if value in owner)
    peak = alive = sum(map(size_of, held))
    for node, read in zip(nodes, reads, strict=True):
        made = [result for result in node.results if owner.get(result) is result]
        alive += sum(map(size_of, made))
        peak = max(
            peak,
            alive + max((peak_memory(inner, fixed, size_of, inner.parameters) for inner in node.regions), default=0),
        )
        uses.subtract(read)
        alive -= sum(size_of(value) for value in {*read, *made} if not uses[value])
    return peak
