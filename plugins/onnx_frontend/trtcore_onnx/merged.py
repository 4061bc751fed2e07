"""Two models under one `If` on an input, as optimum merges a decoder's first step and its later ones.

Each needs its own relation between the input shapes, such as a mask as long as the new tokens, or as those and the
past. An engine must have valid shapes in both. So each branch gets the inputs cut or padded to what it needs, and a
call is refused if that changes anything in the branch that it takes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtcore.sdk import Builder, Guards, Size, Value, size_max

Branch = Callable[..., list[Any]]  # takes `inputs=`, which stand in for the model's own


def with_fitted_inputs(
    b: Builder, condition: Value, branches: Sequence[Branch], inputs: Mapping[str, Value]
) -> tuple[Value, list[Branch]]:
    """The condition and the two branches to convert in place of the given ones."""
    needs = [_needs(b, each, inputs) for each in branches]
    own = [{old: new for old, new in ours.items() if theirs.get(old) != new} for ours, theirs in (needs, needs[::-1])]
    if not any(own):
        return condition, list(branches)
    gaps = (sum(size_max(old - new, new - old) for old, new in each.items()) for each in own)
    gap = b.as_size(b.cast(b.where(b.reshape(condition, ()), *map(b.tensor, gaps)), "int64"))
    listed = [" and ".join(f"{old} == {new}" for old, new in each.items()) or "nothing" for each in own]
    b.guards.equal(gap, 0, f"the shapes must have {listed[0]} if the condition is true, and {listed[1]} if not")

    def fitted(branch: Branch, sizes: Mapping[Size, Size]) -> list[Any]:
        padded = {name: b.pad(x, [(0, sizes.get(size, size) - size) for size in x.shape]) for name, x in inputs.items()}
        return branch(inputs=padded)

    # Only a size that is read is checked.
    checked = b.logical_and(condition, b.equal(gap, 0))
    return checked, [functools.partial(fitted, *each) for each in zip(branches, own, strict=True)]


def _needs(b: Builder, branch: Branch, inputs: Mapping[str, Value]) -> dict[Size, Size]:
    """What the branch needs sizes of the inputs to equal. Of two such sizes, the rarer or else the later one yields."""

    def trial() -> list[Value]:
        branch()
        return []

    outer, b.guards = b.guards, Guards()
    try:
        b.region([], trial)
        guards = b.guards.unproved
    finally:
        b.guards = outer
    sizes: list[Size] = [size for x in inputs.values() for size in x.shape if not isinstance(size, int)]
    needs: dict[Size, Size] = {}
    for guard in guards:
        sides = [side for side in (guard.left, guard.right) if side in sizes]
        if guard.relation == "==" and sides:
            old = min(sides, key=lambda size: (sizes.count(size), -sizes.index(size)))
            needs.setdefault(old, guard.left + guard.right - old)
    return needs
