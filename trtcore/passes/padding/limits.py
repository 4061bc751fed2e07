"""The bounds of sizes from data, in terms of the sizes that are known when an engine starts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection

from trtcore import ops
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Dim, Graph, Guard, Node, Shape, Size, bounds, dims_in, product, size_max, size_min
from trtcore.ir.dims import Formula, from_formula

Range = tuple[Size, Size]

_MOST_DIMS_SPLIT = 3  # a proof tries each of them as 0, and as more


def found_dims(node: Node) -> list[Dim]:
    return [dim for dim in dims_in(*(x for y in node.results for x in y.shape)) if dim.name in node.op.finds]


def finders_in(graph: Graph) -> dict[Dim, Node]:
    """In the order in which they are found."""

    def inner_first(nodes: list[Node]) -> list[Node]:
        return [each for x in nodes for each in (*inner_first([y for r in x.regions for y in r.nodes]), x)]

    return {dim: node for node in inner_first(graph.nodes) if node.op.finds for dim in found_dims(node)}


class Limits:
    """Of the dims that a graph finds, but for the `exact` ones, which count as known."""

    def __init__(self, graph: Graph, exact: Collection[Dim] = ()) -> None:
        self.most = {dim: _most(dim, node) for dim, node in finders_in(graph).items() if dim not in exact}
        self._capacities: dict[Size, Size] = {}

    def padded_dims(self, *sizes: Size) -> list[Dim]:
        return [dim for dim in dims_in(*sizes) if dim in self.most]

    def is_padded(self, *sizes: Size) -> bool:
        return bool(self.padded_dims(*sizes))

    def capacity(self, size: Size) -> Size:
        """What an axis of this size is padded to. It is never empty, so that there is always an element to read."""
        if size not in self._capacities:
            self._capacities[size] = size_max(self._highest(size), 1) if self.is_padded(size) else size
        return self._capacities[size]

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.capacity, shape))

    def proves(self, guard: Guard) -> bool:
        if guard.relation == "!=":
            return False
        margins = [guard.right - guard.left, *[guard.left - guard.right] * (guard.relation == "==")]
        dims = self.padded_dims(margins[0])[:_MOST_DIMS_SPLIT]
        cases = [dict(zip(dims, empty, strict=True)) for empty in itertools.product((False, True), repeat=len(dims))]
        try:
            return all(bounds(self._extreme(margin, 0, case))[0] >= 0 for margin in margins for case in cases)
        except UnsupportedFormError:
            return False

    def _highest(self, size: Size) -> Size:
        """Where all is static, trying every value gives less than intervals do."""
        high = self._extreme(size, 1, {})
        return min(high, int(bounds(size)[1])) if isinstance(high, int) else high

    def _extreme(self, size: Size, end: int, is_empty: dict[Dim, bool]) -> Size:
        """A later dim's limit may depend on an earlier dim, so they are taken out from the last one back."""
        for dim, most in reversed(self.most.items()):
            if not isinstance(size, int) and dim in dims_in(size):
                counts = {None: (0, most), True: (0, 0), False: (1, most)}[is_empty.get(dim)]
                size = _range(size.formula, dim, (counts[0] + 1, counts[1] + 1))[end]
        return size


def _most(dim: Dim, node: Node) -> Size:
    op, size = node.op, dim.size - 1
    if isinstance(op, ops.CountUp) and op.most is not None:
        return op.most
    if isinstance(op, ops.NonZero):
        return product(node.operands[0].shape)
    if isinstance(op, ops.RaggedIf):
        place, axis = next((place, axis) for place, axis, name in op.axes if name == dim.name)
        return size_max(*(region.results[place].shape[axis] for region in node.regions))
    if isinstance(op, ops.Trim):
        pairs = (
            pair
            for x, y in zip(node.operands, node.results, strict=False)
            for pair in zip(x.shape, y.shape, strict=True)
        )
        return next(padded for padded, true in pairs if true == size)
    raise UnsupportedFormError(f"the size that {node} finds has no upper limit")


def _range(formula: Formula, dim: Dim, limits: Range) -> Range:
    if formula == dim:
        return limits
    if not isinstance(formula, tuple) or dim not in dims_in(size := from_formula(formula)):
        return from_formula(formula), from_formula(formula)
    operator, *operands = formula
    ranges = [_range(each, dim, limits) for each in operands]
    if operator == "//" and bounds(ranges[1][0])[0] <= 0:
        raise UnsupportedFormError(f"the size {size} is divided by one from data, which may be 0")
    return functools.reduce(functools.partial(_combined, operator), ranges)


def _combined(operator: str, a: Range, b: Range) -> Range:
    if operator == "+":
        return a[0] + b[0], a[1] + b[1]
    if operator in ("min", "max"):
        pick = size_min if operator == "min" else size_max
        return pick(a[0], b[0]), pick(a[1], b[1])
    corners = list(dict.fromkeys(x * y if operator == "*" else x // y for x in a for y in b))
    return functools.reduce(size_min, corners), functools.reduce(size_max, corners)
