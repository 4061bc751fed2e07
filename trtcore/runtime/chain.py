"""Engines that run one after another on one stream, and the buffers between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtcore.ir import Interface, TensorType
from trtcore.storage.plan import Plan


@dataclass(frozen=True)
class Link:
    """An engine, and the numbers of the buffers that it reads and writes."""

    plan: Plan
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Chain:
    """What one executor runs, and one CUDA graph replays. Most models are a chain of one engine.

    Its buffers are numbered in order: the inputs, the outputs, and then the `inner` ones.
    """

    interface: Interface
    links: tuple[Link, ...]
    inner: tuple[TensorType, ...] = ()

    @classmethod
    def of(cls, plan: Plan) -> Chain:
        inputs, outputs = len(plan.interface.inputs), len(plan.interface.outputs)
        return cls(plan.interface, (Link(plan, tuple(range(inputs)), tuple(range(inputs, inputs + outputs))),))

    @property
    def plans(self) -> list[Plan]:
        return [link.plan for link in self.links]

    @functools.cached_property
    def plan_bytes(self) -> int:
        return sum(len(plan.data) for plan in self.plans)

    @property
    def branches_on_data(self) -> bool:
        return any(plan.branches_on_data for plan in self.plans)

    @property
    def in_place(self) -> tuple[tuple[int, int], ...]:
        """See `Plan`. Only an engine that is a whole model has any."""
        return self.links[0].plan.in_place if len(self.links) == 1 else ()

    def with_plans(self, plans: Sequence[Plan], dims: Mapping[str, int] | None = None) -> Chain:
        """The same wiring. With `dims`, the plans are static ones for those sizes."""
        if len(self.links) == 1:
            return Chain.of(plans[0])
        links = tuple(dataclasses.replace(link, plan=plan) for link, plan in zip(self.links, plans, strict=True))
        if dims is None:
            return dataclasses.replace(self, links=links)
        inputs, outputs, inner = (
            tuple(tensor.with_shape(tensor.shape_at(dims)) for tensor in tensors)
            for tensors in (self.interface.inputs, self.interface.outputs, self.inner)
        )
        return Chain(Interface(self.interface.signature, inputs, outputs, ()), links, inner)
