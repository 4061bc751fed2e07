"""The ATen ops that a call runs in torch, with the flow of tensors between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary


@dataclass(frozen=True, eq=False)
class Slot:
    """Stands for a tensor, which it does not keep alive, unless that is `stored`: neither given nor computed."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    varies: bool  # with the call's tensors
    maker: Step | None = None
    stored: torch.Tensor | None = None


@dataclass(frozen=True, eq=False)
class Step:
    op: Any
    arguments: list[Any]  # with a slot for each tensor
    keywords: dict[str, Any]
    operands: list[Slot]
    results: list[Slot]

    @property
    def name(self) -> str:
        """The same for each overload, and for the form in place."""
        return str(self.op.overloadpacket.__name__).rstrip("_")


class Trace(TorchDispatchMode):
    def __init__(self, given: Iterable[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self.is_paused = False
        self._slots = WeakIdKeyDictionary()
        self.given = [self._new(each, True) for each in given]

    def slot(self, tensor: torch.Tensor) -> Slot:
        known: Slot | None = self._slots.get(tensor)
        return known or self._new(tensor, False, stored=tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return func(*args, **kwargs)
        operands = list(map(self.slot, _tensors_in([*args, *kwargs.values()])))
        keywords = {name: self._with_slots(each) for name, each in kwargs.items()}
        step = Step(func, self._with_slots(args), keywords, operands, [])
        result, varies = func(*args, **kwargs), any(each.varies for each in operands)
        step.results.extend(self._new(each, varies, step) for each in _tensors_in([result]))
        self.steps.append(step)
        return result

    def _with_slots(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(self._with_slots, item))
        return self.slot(item) if isinstance(item, torch.Tensor) else item

    def _new(
        self, tensor: torch.Tensor, varies: bool, maker: Step | None = None, stored: torch.Tensor | None = None
    ) -> Slot:
        slot = self._slots[tensor] = Slot(tuple(tensor.shape), tensor.stride(), tensor.dtype, varies, maker, stored)
        return slot


def _tensors_in(items: Iterable[Any]) -> Iterator[torch.Tensor]:
    for each in items:
        if isinstance(each, torch.Tensor):
            yield each
        elif isinstance(each, list | tuple):
            yield from _tensors_in(each)
