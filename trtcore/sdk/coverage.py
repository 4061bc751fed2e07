"""Where in the ranges of their dims some conditions on sizes hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from trtcore.ir import Array, Dim, dims_in
from trtcore.ir.dims import resolve_all
from trtcore.ir.guards import Guard

_MOST_POINTS = 1 << 20


class Coverage:
    """A grid over the dims that the guards depend on. It leaves out 0, and unless `is_exact`, some large sizes."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        guards = list(guards)
        dims = dims_in(*(size for each in guards for size in (each.left, each.right)))
        counts = {dim: (dim.highest - _least(dim)) / dim.multiple_of + 1 for dim in dims}
        room = _MOST_POINTS
        for place, dim in enumerate(sorted(dims, key=counts.__getitem__)):
            counts[dim] = int(min(counts[dim], max(room ** (1 / (len(dims) - place)), 2)))
            room //= int(counts[dim])
        sizes = {dim: _least(dim) + dim.multiple_of * np.arange(int(counts[dim])) for dim in dims}
        grid = dict(zip((dim.name for dim in dims), np.ix_(*sizes.values()), strict=True))
        holds: Array = np.ones([len(each) for each in sizes.values()], bool)
        for each in guards:
            margin = resolve_all(each.right - each.left, grid)
            holds &= {"==": margin == 0, "!=": margin != 0, "<=": margin >= 0}[each.relation]
        idle = [axis for axis in range(len(dims)) if (holds == holds.take([0], axis)).all()]
        self.is_exact = all(sizes[dim][-1] == dim.highest for dim in dims)
        self._sizes = {dim: sizes[dim] for axis, dim in enumerate(dims) if axis not in idle}
        self._holds = np.asarray(holds[tuple(0 if axis in idle else slice(None) for axis in range(len(dims)))])

    @property
    def kept_count(self) -> int:
        return int(self._holds.sum())

    @property
    def lost_count(self) -> int:
        return int(self._holds.size) - self.kept_count

    def lost(self, count: int, near: Mapping[str, int] | None = None) -> list[dict[str, int]]:
        """Some of the sizes at which a guard fails: the smallest, or those nearest to `near`."""
        places = np.argwhere(~self._holds)
        if near is None:
            distances = (places + 1).prod(1)
        else:
            middle = [np.searchsorted(sizes, near[dim.name]) for dim, sizes in self._sizes.items()]
            distances = np.abs(places - middle).sum(1)
        return [
            {dim.name: int(sizes[at]) for (dim, sizes), at in zip(self._sizes.items(), place, strict=True)}
            for place in places[np.argsort(distances, kind="stable")[:count]]
        ]

    def narrowed(self) -> list[Dim]:
        """The dims that are lost at an end of their range, each with the range that is left."""
        found = []
        for axis, (dim, sizes) in enumerate(self._sizes.items()):
            kept = sizes[self._holds.any(tuple(each for each in range(self._holds.ndim) if each != axis))]
            if len(kept) and (kept[0], kept[-1]) != (sizes[0], sizes[-1]):
                highest = dim.max if kept[-1] == sizes[-1] else int(kept[-1])
                found.append(dataclasses.replace(dim, min=int(kept[0]), opt=None, max=highest))
        return found


def _least(dim: Dim) -> int:
    return max(dim.lowest, dim.multiple_of)
