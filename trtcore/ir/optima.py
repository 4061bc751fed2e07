"""Finds values for dims that satisfy a model's guards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trtcore.ir.dims import Dim, SymbolicSize, dims_in, interval
from trtcore.ir.guards import Guard

Box = dict[Dim, tuple[int, int]]  # the least and the most of each dim, in steps of its `multiple_of`

_MOST_BOXES = 5000
_WIDEST_RANGE = 1 << 20


def nearest_allowed(
    wanted: Mapping[Dim, int], guards: Sequence[Guard], fixed: Sequence[Dim] = ()
) -> dict[str, int] | None:
    """Values near the wanted ones at which all guards hold, or None if the search finds none.

    Those in `fixed` do not move, and of the others the later ones move first. None moves to 0.
    """
    steps = {dim: value // dim.multiple_of for dim, value in wanted.items()}
    pending = [{dim: (at, at) if dim in fixed else _range_around(dim, at) for dim, at in steps.items()}]
    for _ in range(_MOST_BOXES):
        if not pending:
            break
        box = pending.pop()
        point = {dim: min(max(steps[dim], low), high) for dim, (low, high) in box.items()}
        values = {dim.name: at * dim.multiple_of for dim, at in point.items()}
        broken = [guard for guard in guards if not guard.holds(values)]
        if not broken:
            return values
        if not any(_is_refuted(guard, box) for guard in broken):
            pending += _halves(box, point, dims_in(broken[0].left, broken[0].right))
    return None


def rules_out_zero(dim: Dim, guards: Sequence[Guard]) -> bool:
    """Whether some guard is sure to fail wherever the dim is 0."""
    return any(dim in dims_in(guard.left, guard.right) and _is_refuted(guard, {dim: (0, 0)}) for guard in guards)


def _range_around(dim: Dim, at: int) -> tuple[int, int]:
    lowest, highest = dim.lowest // dim.multiple_of, int(min(dim.highest / dim.multiple_of, at + _WIDEST_RANGE))
    return min(max(lowest, 1), at), highest


def _halves(box: Box, point: Mapping[Dim, int], culprits: Sequence[Dim]) -> list[Box]:
    """The box cut across the first culprit that can still move. The half with the point is last."""
    for dim, (low, high) in box.items():
        if low < high and dim in culprits:
            middle = (low + high) // 2
            halves = [box | {dim: (low, middle)}, box | {dim: (middle + 1, high)}]
            return halves if point[dim] > middle else halves[::-1]
    return []


def _is_refuted(guard: Guard, box: Box) -> bool:
    margin = guard.right - guard.left
    low, high = interval(margin.formula if isinstance(margin, SymbolicSize) else margin, box)
    return {"==": low > 0 or high < 0, "!=": low == high == 0, "<=": high < 0}[guard.relation]
