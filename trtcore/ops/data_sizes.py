"""Ops that find a size in data. docs/data-sizes.md says how engines run them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, DType, Guards, Region, Size, TensorType, resolve
from trtcore.ir.data_dims import found_size
from trtcore.ir.trimming import Trimming
from trtcore.ops.control import If
from trtcore.ops.rules import DataMovement, need, replace_axis


@dataclass(frozen=True)
class CountUp(DataMovement):
    """0, 1, ..., n - 1 for a 0-d int64 n, which must be from 0 to `most`. `count` names the dim of one more than n.

    `most` is "proved" if no n can lie outside, "stated" by the source, or "assumed" from `BuildOptions.max_data_size`.
    """

    name = "count_up"
    count: str
    most: Size | None
    basis: str = "stated"

    @property
    def finds(self) -> tuple[str, ...]:
        return (self.count,)

    @property
    def problem(self) -> str:
        advice = "; raise BuildOptions.max_data_size" * (self.basis == "assumed")
        return "a size from data is negative" + ("" if self.most is None else f" or above {self.most}{advice}")

    def infer(self, guards: Guards, count: TensorType) -> TensorType:
        need(count == TensorType(DType.INT64, ()), "the count must be a 0-d int64")
        need(self.basis in ("proved", "stated", "assumed"), f"there is no basis {self.basis!r}")
        return TensorType(DType.INT64, (found_size(self.count, self.most),))

    def evaluate(self, count: Array) -> Array:
        if count < 0 or (self.most is not None and count > resolve(self.most, {})):
            raise IndexError(self.problem)
        return np.arange(int(count))


@dataclass(frozen=True)
class RaggedIf(If):
    """An `if` whose branches give other sizes. `axes` has the result, the axis and a name for the dim of each."""

    name = "ragged_if"
    axes: tuple[tuple[int, int, str], ...]

    @property
    def finds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, _, name in self.axes))

    def branch_types(self, regions: Sequence[Region]) -> list[list[TensorType]]:
        first, second = types = super().branch_types(regions)
        for place, axis, name in self.axes:
            need(all(place < len(side) and axis < side[place].rank for side in types), "an axis does not exist")
            size = found_size(name, first[place].shape[axis], second[place].shape[axis])
            for side in types:
                side[place] = side[place].with_shape(replace_axis(side[place].shape, axis, size))
        return types


@dataclass(frozen=True)
class Trim(DataMovement):
    """Reads an engine's counts, its last operand, and cuts the others to their true sizes. It finds the dims named."""

    name = "trim"
    trimming: Trimming
    names: tuple[str, ...]

    @property
    def finds(self) -> tuple[str, ...]:
        return self.names

    def infer(self, guards: Guards, *operands: TensorType) -> Sequence[TensorType]:
        counts = TensorType(DType.INT64, (len(self.trimming.sizes) + 1,))
        wanted = [(each.dtype, each.rank) for each in (*self.trimming.types, counts)]
        fits = [(each.dtype, each.rank) for each in operands] == wanted and operands[-1] == counts
        need(fits, "it takes a padded tensor for each result, and the counts")
        return self.trimming.types

    def evaluate(self, *operands: Array) -> list[Array]:
        return self.trimming.trimmed(operands)
