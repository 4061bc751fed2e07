"""The arguments of one call, as tensors and all else."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from trtcore.sdk import ConversionError, Tree, flatten_tensors

Shapes = tuple[tuple[int, ...], ...]

# A generator is often passed along unused. A method that draws from it is refused as random.
_LEAVES = torch.Tensor, torch.dtype, torch.device, enum.Enum, torch.Generator
_MOST_CALLS_KEPT = 8
_CALLS_KEPT_OF_ANY_SHAPE = 3
_MOST_SHAPES_KEPT = 1024


def is_tensor(item: object) -> bool:
    return isinstance(item, torch.Tensor)


@dataclass(frozen=True)
class Call:
    tree: Tree  # a dict by parameter name
    by_position: tuple[str, ...]
    tensors: list[torch.Tensor]
    others: Mapping[int, Any]  # the leaves that are no tensors, by their place among all

    @classmethod
    def of(cls, positions: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """It raises a ConversionError for arguments that no engine can take."""
        names = (*positions[: len(args)], *(f"args_{index}" for index in range(len(args) - len(positions))))
        named = {**dict(zip(names, args, strict=True)), **kwargs}
        if len(named) < len(args) + len(kwargs):
            raise ConversionError("an argument is given twice")
        ordered = {name: named[name] for name in positions if name in named} | named
        leaves, tree = flatten_tensors(ordered, lambda each: isinstance(each, _LEAVES))
        tensors = list(filter(is_tensor, leaves))
        if _has_objects(tree):
            raise ConversionError("it is given an object with a state of its own, such as a cache")
        if not tensors:
            raise ConversionError("it is given no tensor")
        for each in tensors:
            is_plain = type(each) in (torch.Tensor, torch.nn.Parameter) and each.layout is torch.strided
            if not is_plain or each.is_nested or not (each.is_cuda or each.is_cpu):
                raise ConversionError("it is given a tensor that is not plain and dense, on a CPU or a GPU")
        return cls(tree, names, tensors, {place: each for place, each in enumerate(leaves) if not is_tensor(each)})

    @functools.cached_property
    def kind(self) -> str:
        """All but the sizes and the values of the tensors. One engine serves one kind."""
        return _described(self.tree, self._leaves(self.tensors))

    @functools.cached_property
    def shapes(self) -> Shapes:
        return tuple(tuple(each.shape) for each in self.tensors)

    @property
    def paths(self) -> list[tuple[str | int, ...]]:
        """Of the tensors."""
        return [path for place, path in enumerate(self.tree.leaf_paths()) if place not in self.others]

    @property
    def names(self) -> list[str]:
        return [".".join(map(str, path)) for path in self.paths]

    def arguments(self, tensors: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The (args, kwargs), in new containers and with these tensors."""
        kwargs = self.tree.build(self._leaves(tensors))
        return [kwargs.pop(name) for name in self.by_position], kwargs

    def copy(self) -> Call:
        others = {at: x.clone_state() if isinstance(x, torch.Generator) else x for at, x in self.others.items()}
        with torch.inference_mode(False):
            return replace(self, tensors=[each.detach().clone() for each in self.tensors], others=others)

    def _leaves(self, tensors: Iterable[Any]) -> Iterator[Any]:
        remaining = iter(tensors)
        return (self.others[place] if place in self.others else next(remaining) for place in itertools.count())


def _has_objects(tree: Tree) -> bool:
    return tree.kind == "object" or any(map(_has_objects, tree.children))


def _described(tree: Tree, leaves: Iterator[Any]) -> str:
    if tree.kind == "tensor":
        if is_tensor(leaf := next(leaves)):
            return f"<{leaf.dtype}, {leaf.dim()} axes, {leaf.device}>"
        return "a generator" if isinstance(leaf, torch.Generator) else repr(leaf)
    if tree.kind == "frozen":
        return repr(tree.value)
    entries = (f"{key!r}: {_described(child, leaves)}" for key, child in zip(tree.keys, tree.children, strict=True))
    return f"{tree.value or tree.kind}({', '.join(entries)})"


@dataclass
class Samples:
    """Of the calls of one kind: a few whole, and the shapes of all."""

    calls: list[Call] = field(default_factory=list)
    shapes: dict[Shapes, None] = field(default_factory=dict)

    def add(self, call: Call) -> None:
        is_new = call.shapes not in self.shapes
        if len(self.calls) < (_MOST_CALLS_KEPT if is_new else _CALLS_KEPT_OF_ANY_SHAPE):
            self.calls.append(call.copy())
        if len(self.shapes) < _MOST_SHAPES_KEPT:
            self.shapes[call.shapes] = None
