"""CUDA text for one element of a value that a few cheap ops make, such as a rotary embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Size, Value, bounds, product
from trtcore.kernels.source import MOST_INDEXED

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_MOVES = ops.Reshape | ops.Transpose | ops.Slice | ops.Broadcast | ops.Concat | ops.Cast
_MOST_LOADS = 16  # for one element; where there would be more, the value is read whole
STORED_TYPES = {DType.FLOAT32: "float", DType.FLOAT16: "Stored<float16>", DType.BFLOAT16: "Stored<bfloat16>"}


def is_indexable(x: Value) -> bool:
    return x.dtype in STORED_TYPES and bounds(product(x.shape))[1] <= MOST_INDEXED


class Expressions:
    """They compute in float32. The text reads `leaves` as `in_0` and so on, and the symbolic `sizes` as `size_0`."""

    def __init__(self, roots: Sequence[Value]) -> None:
        self._nodes: dict[Value, Node] = {}  # those that are computed, each after its operands
        self.leaves: list[Value] = []
        self.sizes: list[Size] = []
        self._lines: list[str] = []
        for root in roots:
            self._visit(root, _loads(root, _MOST_LOADS) <= _MOST_LOADS)

    def statements(self, root: Value) -> tuple[list[str], list[str], str]:
        """Those that give the root's element at `index`; the names of its coordinates, and that of the element."""
        self._lines = []
        place = self._coordinates("index", root.shape)
        return self._lines, place, self._element(root, place)

    def replayed(self, b: Builder, leaves: Sequence[Value], roots: Sequence[Value]) -> list[Value]:
        """The same in the IR."""
        new = {old: b.cast(each, DType.FLOAT32) for old, each in zip(self.leaves, leaves, strict=True)}
        for value, node in self._nodes.items():
            operands = [new[x] if x in new else b.constant(_number(x), DType.FLOAT32) for x in node.operands]
            operands = [b.reshape(x, old.shape) for x, old in zip(operands, node.operands, strict=True)]
            new[value] = operands[0] if isinstance(node.op, ops.Cast) else b.emit(node.op, *operands)
        return [b.cast(new[each], each.dtype) for each in roots]

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        self.sizes += [size] * (size not in self.sizes)
        return f"size_{self.sizes.index(size)}"

    def _visit(self, x: Value, opens: bool) -> None:
        if x in self._nodes or x in self.leaves:
            return
        if not opens or (node := _cheap_producer(x)) is None:
            self.leaves.append(x)
            return
        for operand in (each for each in node.operands if _number(each) is None):
            self._visit(operand, opens)
        self._nodes[x] = node

    def _named(self, kind: str, text: str) -> str:
        self._lines.append(f"const {kind} {(name := f'v{len(self._lines)}')} = {text};")
        return name

    def _coordinates(self, index: str, shape: Sequence[Size]) -> list[str]:
        place = []
        for size in map(self.size, reversed(shape)):
            place.append(self._named("unsigned", f"{index} % {size}"))
            index = self._named("unsigned", f"{index} / {size}")
        return place[::-1]

    def _index(self, place: Sequence[str], shape: Sequence[Size]) -> str:
        index = "0"
        for coordinate, size in zip(place, shape, strict=True):
            index = f"({index} * {self.size(size)} + {coordinate})"
        return self._named("unsigned", index)

    def _element(self, x: Value, place: Sequence[str]) -> str:
        if x in self.leaves:
            return self._named("float", f"in_{self.leaves.index(x)}[{self._index(place, x.shape)}]")
        if (node := self._nodes.get(x)) is None:
            return f"(float){_number(x)!r}"
        op, first = node.op, node.operands[0]
        if isinstance(op, ops.Reshape):
            return self._element(first, self._coordinates(self._index(place, x.shape), first.shape))
        if isinstance(op, ops.Transpose):
            return self._element(first, [place[op.permutation.index(axis)] for axis in range(x.rank)])
        if isinstance(op, ops.Slice):
            moved = f"({self.size(op.start)} + {place[op.axis]} * {op.step})"
            return self._element(first, [*place[: op.axis], moved, *place[op.axis + 1 :]])
        if isinstance(op, ops.Concat):
            return self._joined(node.operands, op.axis, place)
        terms = [self._element(each, self._spread(place, each, x)) for each in node.operands]
        if isinstance(op, ops.Binary):
            return self._named("float", f" {_OPERATORS[op.kind]} ".join(terms))
        return self._named("float", f"-{terms[0]}") if isinstance(op, ops.Unary) else terms[0]

    def _spread(self, place: Sequence[str], operand: Value, result: Value) -> list[str]:
        """The place in an operand that is broadcast."""
        pairs = zip(place[result.rank - operand.rank :], operand.shape, strict=True)
        return ["0" if size == 1 else coordinate for coordinate, size in pairs]

    def _joined(self, parts: Sequence[Value], axis: int, place: Sequence[str]) -> str:
        """Each part is read, at a place inside it, so that no load waits for a branch."""
        start, chosen = 0, ""
        for part in parts:
            length = part.shape[axis]
            assert isinstance(length, int)
            inside = self._named("unsigned", f"min(max((int){place[axis]} - {start}, 0), {length - 1})")
            element = self._element(part, [*place[:axis], inside, *place[axis + 1 :]])
            chosen = self._named("float", f"{place[axis]} >= {start} ? {element} : {chosen}") if chosen else element
            start += length
        return chosen


def _number(x: Value) -> float | None:
    array = ops.constant_of(x)
    return float(array.item()) if array is not None and array.size == 1 and math.isfinite(array.item()) else None


def _cheap_producer(x: Value) -> Node | None:
    if (node := x.producer) is None or not all(map(is_indexable, node.operands)):
        return None
    if isinstance(node.op, ops.Concat):
        lengths = [each.shape[node.op.axis] for each in node.operands]
        return node if all(isinstance(each, int) and each > 0 for each in lengths) else None
    return node if isinstance(node.op, _MOVES) or node.op.label in (*_OPERATORS, "negative") else None


def _loads(x: Value, most: int, depth: int = 0) -> int:
    """How many one element takes; or, if that is over `most`, some larger number."""
    if (node := _cheap_producer(x)) is None:
        return 1
    count = 0
    for operand in node.operands:
        if count > most or depth > 2 * _MOST_LOADS:
            return most + 1
        count += _loads(operand, most - count, depth + 1)
    return count
