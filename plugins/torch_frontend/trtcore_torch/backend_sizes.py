"""The sizes that dynamo made symbolic in a graph, as dims."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from trtcore.sdk import Dim, Size, SizeSymbols
from trtcore_torch.ranges import with_room
from trtcore_torch.sizes import expression_of

_LEAST_MAX_OF_ONE_DIM, _LEAST_MAX = 256, 16  # one dim alone is often a count of tokens, which grows fast


class SymbolicSizes:
    """`sources` has, for each integer argument that is also the size of an axis, that argument's place and axis."""

    def __init__(self, graph: fx.GraphModule) -> None:
        examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
        self._axes = {
            (place, axis): expression
            for place, each in enumerate(examples)
            for axis, size in enumerate(each.shape if isinstance(each, torch.Tensor) else ())
            if not getattr(expression := expression_of(size), "is_number", True)
        }
        first = {expression: axis for axis, expression in reversed(self._axes.items())}
        self.sources: dict[int, tuple[int, int]] = {
            place: first[each.node.expr]
            for place, each in enumerate(examples)
            if isinstance(each, torch.SymInt) and each.node.expr in first
        }

    def outline(self, place: int, shape: Sequence[int]) -> tuple[int | None, ...]:
        """A shape without its symbolic sizes."""
        return tuple(None if (place, axis) in self._axes else size for axis, size in enumerate(shape))

    def dims(self, arguments: Sequence[Any]) -> dict[str, Dim]:
        """Ranges around this call's sizes. Sizes of 0 and 1 get graphs of their own from dynamo."""
        sizes = set(self._values(arguments).values())
        factor, least = (4, _LEAST_MAX_OF_ONE_DIM) if len(sizes) == 1 else (2, _LEAST_MAX)
        return {f"size_{x}": Dim(f"size_{x}", min(x, 2), max=max(with_room(x, factor), least)) for x in sizes}

    def marks(self, arguments: Sequence[Any], dims: Mapping[str, Dim], place: int) -> dict[int, Size]:
        """Symbols that are equal in this call are one dim, as the lengths of a cache's many tensors are."""
        symbols = SizeSymbols({name: dims[f"size_{x}"].size for name, x in self._values(arguments).items()})
        return {axis: symbols.size_of(each) for (at, axis), each in self._axes.items() if at == place}

    def _values(self, arguments: Sequence[Any]) -> dict[str, int]:
        symbols = SizeSymbols()
        for (place, axis), expression in self._axes.items():
            symbols.learn(expression, arguments[place].shape[axis])
        return {name: size for name, size in symbols.items() if isinstance(size, int)}
