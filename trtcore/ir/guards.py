"""Conditions on sizes that could not be proved at conversion, and are checked once per new shape."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from trtcore.errors import GraphError
from trtcore.ir.data_dims import depends_on_data
from trtcore.ir.dims import Size, bounds, resolve
from trtcore.ir.types import Location, TensorType

Relation = Literal["==", "!=", "<="]
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


@dataclass(frozen=True)
class Guard:
    left: Size
    relation: Relation
    right: Size
    reason: str

    def holds(self, dims: Mapping[str, int]) -> bool:
        return bool(_RELATIONS[self.relation](resolve(self.left, dims), resolve(self.right, dims)))

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right} ({self.reason})"


class Guards:
    """What type rules state their needs to. A need is proved, refuted with an error, or kept as a guard."""

    def __init__(self) -> None:
        self.location = Location()
        self._open: dict[tuple[Size, Relation], Guard] = {}

    @property
    def unproved(self) -> tuple[Guard, ...]:
        return tuple(self._open.values())

    def keep(self, guard: Guard) -> None:
        self._open.setdefault((guard.right - guard.left, guard.relation), guard)

    @contextlib.contextmanager
    def in_region(self) -> Iterator[None]:
        """What its ops need of a size from data holds only if it runs, so is checked then and not kept here."""
        known = len(self._open)
        yield
        for key, guard in list(itertools.islice(self._open.items(), known, None)):
            if guard.relation != "!=" and depends_on_data(guard.left, guard.right):
                del self._open[key]

    def require(self, left: Size, relation: Relation, right: Size, reason: str) -> None:
        low, high = (0, 0) if left == right else bounds(right - left)
        same, apart = low == high == 0, low > 0 or high < 0
        proved, refuted = {"==": (same, apart), "!=": (apart, same), "<=": (low >= 0, high < 0)}[relation]
        if refuted:
            raise GraphError(f"{reason}, but {left} {relation} {right} is false")
        if not proved:
            self.keep(Guard(left, relation, right, f"{self.location}: {reason}" if self.location.op else reason))

    def equal(self, a: Size, b: Size, reason: str) -> Size:
        """Require two sizes to be equal, and give the one that is known better."""
        self.require(a, "==", b, reason)
        return b if isinstance(b, int) else a

    def same_type(self, a: TensorType, b: TensorType, reason: str) -> TensorType:
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise GraphError(f"{reason}, but they are {a} and {b}")
        return a.with_shape(self.equal(x, y, reason) for x, y in zip(a.shape, b.shape, strict=True))
